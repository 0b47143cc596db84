//! Values found by their type.

use std::{
    any::{Any, TypeId, type_name},
    fmt,
    sync::Arc,
};

use parking_lot::RwLock;

use crate::{Error, Lookup, Result, Store, Watchable};

type Item = (TypeId, Box<str>, Arc<dyn Any + Send + Sync>);

/// An operator's state, stores and indexes, found by type. Clones share them.
#[derive(Clone, Default)]
pub struct Shared(Arc<RwLock<Vec<Item>>>);

impl Shared {
    /// Provides a value, in place of any other of its type.
    pub fn insert<T: Send + Sync + 'static>(&self, value: T) {
        self.insert_named("", value);
    }

    /// See [`Context::state`](crate::Context::state).
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        self.get("").ok_or_else(|| missing(type_name::<T>(), "provide one with `state`"))
    }

    /// See [`Context::store`](crate::Context::store).
    pub fn store<K: Watchable>(&self) -> Result<Store<K>> {
        let store = self.get("").ok_or_else(|| {
            missing(format_args!("store of {}", type_name::<K>()), "register a `Cache`")
        });
        store.map(Arc::unwrap_or_clone)
    }

    /// See [`Context::index`](crate::Context::index).
    pub fn index<Key, Value>(&self, id: &str) -> Result<Lookup<Key, Value>>
    where
        Key: Send + Sync + 'static,
        Value: Send + Sync + 'static,
    {
        let (key, value) = (type_name::<Key>(), type_name::<Value>());
        let remedy = || {
            missing(
                format_args!("index {id:?} from {key} to {value}"),
                "register an `Index` with this id and these types",
            )
        };
        self.get(id).ok_or_else(remedy).map(Arc::unwrap_or_clone)
    }

    pub(crate) fn insert_named<T: Send + Sync + 'static>(&self, name: &str, value: T) {
        let mut items = self.0.write();
        items.retain(|item| !is::<T>(item, name));
        items.push((TypeId::of::<T>(), name.into(), Arc::new(value)));
    }

    /// `make` runs outside the lock, since it is the user's code. If two race, one value wins.
    pub(crate) fn get_or_insert_with<T: Send + Sync + 'static>(
        &self,
        name: &str,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        self.get(name).unwrap_or_else(|| {
            let made = Arc::new(make());
            let mut items = self.0.write();
            find(&items, name).unwrap_or_else(|| {
                items.push((TypeId::of::<T>(), name.into(), made.clone()));
                made
            })
        })
    }

    /// Whether dropping it would lose nothing.
    pub(crate) fn is_unused(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && self.0.read().is_empty()
    }

    fn get<T: Send + Sync + 'static>(&self, name: &str) -> Option<Arc<T>> {
        find(&self.0.read(), name)
    }
}

/// It is retried, because the fault is the program's: the next build must get to do the work.
fn missing(what: impl fmt::Display, remedy: &str) -> Error {
    format!("the operator has no {what}: {remedy}").into()
}

fn is<T: 'static>(item: &Item, name: &str) -> bool {
    item.0 == TypeId::of::<T>() && *item.1 == *name
}

fn find<T: Send + Sync + 'static>(items: &[Item], name: &str) -> Option<Arc<T>> {
    Arc::clone(&items.iter().find(|item| is::<T>(item, name))?.2).downcast().ok()
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}
