//! What an operator shares with its handlers.

use std::{any::type_name, fmt, sync::Arc};

use super::{Lookup, Store, Values, Watchable};
use crate::model::{Error, Result};

/// An operator's state, stores and indexes, found by type. Clones share them.
#[derive(Clone, Default)]
pub struct Shared(pub(crate) Values);

impl Shared {
    /// Provides a value, in place of any other of its type.
    pub fn insert<T: Send + Sync + 'static>(&self, value: T) {
        self.0.insert("", value);
    }

    /// See [`Context::state`](crate::Context::state).
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        self.0.get("").ok_or_else(|| missing(type_name::<T>(), "provide one with `state`"))
    }

    /// See [`Context::store`](crate::Context::store).
    pub fn store<K: Watchable>(&self) -> Result<Store<K>> {
        let store = self.0.get("").ok_or_else(|| {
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
        self.0.get(id).ok_or_else(remedy).map(Arc::unwrap_or_clone)
    }
}

/// It is retried, because the fault is the program's: the next build must get to do the work.
fn missing(what: impl fmt::Display, remedy: &str) -> Error {
    format!("the operator has no {what}: {remedy}").into()
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").finish_non_exhaustive()
    }
}
