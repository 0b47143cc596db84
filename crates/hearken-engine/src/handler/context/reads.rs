//! Reads that wake the reader when their answer would change.

use hearken_registry::Kind;
use kube_core::{Selector, discovery::Scope};

use super::Context;
use crate::{
    cache::Watchable,
    model::{Result, Type, decode},
};

fn type_of<K: Watchable<DynamicType = ()>>() -> Result<Type> {
    match Kind::of::<K>() {
        Some(Kind::Exact(resource, scope)) => Ok(Type::new(&resource, scope == Scope::Namespaced)),
        _ => Err("a typed resource has a kind".into()),
    }
}

impl Context {
    /// Reads the `K` of this name in the object's namespace, and wakes the reconciler when that
    /// appears, changes or goes. It comes from a cache, which has this object's own earlier writes.
    ///
    /// - Only the first read of an object may cost a request. The cache keeps no Secret that nobody
    ///   reads.
    /// - After a write through `cx.client()`, that object's reads go to the API server for 30 s.
    /// - A success replaces the reconciler's dependencies with what that call read. A call that
    ///   fails or waits adds to them, since it may have stopped before its later reads.
    /// - For a cluster-scoped object, use `get_in` to read a namespaced kind. `list` then works
    ///   only if the operator serves all namespaces.
    ///
    /// # Errors
    /// The reconciler does not declare [`reads::<K>()`](crate::Handler::reads), a request failed,
    /// or the object does not decode as `K`.
    pub async fn get<K: Watchable<DynamicType = ()>>(&self, name: &str) -> Result<Option<K>> {
        self.read(None, name).await
    }

    /// [`get`](Self::get), in another namespace.
    ///
    /// # Errors
    /// As for `get`.
    pub async fn get_in<K>(&self, namespace: &str, name: &str) -> Result<Option<K>>
    where
        K: Watchable<DynamicType = ()>,
    {
        self.read(Some(namespace), name).await
    }

    /// Reads each `K` in the object's namespace that a label selector matches, ordered by name. It
    /// wakes the reconciler when one of them changes or goes, or another comes to match. For an
    /// object that has no namespace, it reads in all.
    ///
    /// # Errors
    /// As for [`get`](Self::get).
    pub async fn list<K>(&self, selector: impl Into<Selector>) -> Result<Vec<K>>
    where
        K: Watchable<DynamicType = ()>,
    {
        self.select(None, selector.into()).await
    }

    /// [`list`](Self::list), in another namespace.
    ///
    /// # Errors
    /// As for [`get`](Self::get).
    pub async fn list_in<K>(&self, namespace: &str, selector: impl Into<Selector>) -> Result<Vec<K>>
    where
        K: Watchable<DynamicType = ()>,
    {
        self.select(Some(namespace), selector.into()).await
    }

    async fn read<K>(&self, namespace: Option<&str>, name: &str) -> Result<Option<K>>
    where
        K: Watchable<DynamicType = ()>,
    {
        let of = type_of::<K>()?;
        if name.is_empty() || name.contains('/') {
            return Err(
                format!("cannot read {} {name:?}: no object has such a name", of.kind).into()
            );
        }
        let found = self.0.host.related().get(&of, self.place(&of, namespace, name)).await?;
        Ok(found.as_ref().map(decode).transpose()?)
    }

    async fn select<K>(&self, namespace: Option<&str>, selector: Selector) -> Result<Vec<K>>
    where
        K: Watchable<DynamicType = ()>,
    {
        let of = type_of::<K>()?;
        let place = self.place(&of, namespace, "");
        let found = self.0.host.related().list(&of, place, selector).await?;
        found.iter().map(|raw| Ok(decode(raw)?)).collect()
    }
}
