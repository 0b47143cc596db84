//! Handlers that keep objects at hand for the others.

use std::sync::Arc;

use hearken_registry::Cause;
use serde::Serialize;

use super::{Body, Handler, cause};
use crate::cache::{IndexSink, Lookup, Store, StoreSink, Watchable};

/// Fills a [`Store`] with the objects that match, before any handler runs. Handlers find it with
/// [`Context::store`](crate::Context::store).
///
/// `Cache::<PartialObjectMeta<K>>` watches and keeps metadata only.
pub type Cache<K> = Handler<K, cause::Cache>;

impl<K: Watchable> Cache<K> {
    /// Fills a new store.
    #[expect(clippy::new_without_default, reason = "handlers are made with `new`")]
    pub fn new() -> Self {
        Self::filling(&Store::new())
    }

    /// Fills a store that other code, such as a webhook or a mapper, holds too.
    pub fn filling(store: &Store<K>) -> Self {
        Self::with_sink(StoreSink::new(store.clone()))
    }

    /// Keeps only what `trim` leaves of each object, to save memory or to drop what is secret.
    pub fn trimmed(store: &Store<K>, trim: impl Fn(&mut K) + Send + Sync + 'static) -> Self
    where
        K: Serialize,
    {
        Self::with_sink(StoreSink::trimming(store.clone(), trim))
    }

    fn with_sink(sink: StoreSink<K>) -> Self {
        // Stores are found by type, so two of one type collide, as their ids then do.
        let id = std::any::type_name::<K>().replace(' ', "");
        Self::with_body(Cause::Index, id, Body::Sink(Arc::new(sink)))
    }
}

/// Fills a [`Lookup`] with keys and values drawn from the objects that match, before any handler
/// runs. Handlers find it with [`Context::index`](crate::Context::index).
pub type Index<K> = Handler<K, cause::Index>;

impl<K: Watchable> Index<K> {
    /// An index with this id. `entries` gives one object's keys and values, and must not block.
    pub fn new<Key, Value, I>(
        id: impl Into<String>,
        entries: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self
    where
        Key: Ord + Clone + Send + Sync + 'static,
        Value: Clone + Send + Sync + 'static,
        I: IntoIterator<Item = (Key, Value)>,
    {
        Self::filling(id, &Lookup::new(), entries)
    }

    /// An index that fills a lookup which other code holds too.
    pub fn filling<Key, Value, I>(
        id: impl Into<String>,
        lookup: &Lookup<Key, Value>,
        entries: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Self
    where
        Key: Ord + Clone + Send + Sync + 'static,
        Value: Clone + Send + Sync + 'static,
        I: IntoIterator<Item = (Key, Value)>,
    {
        let sink = IndexSink::new(lookup.clone(), move |object| {
            Ok(entries(&*object.decode::<K>()?).into_iter().collect())
        });
        Self::with_body(Cause::Index, id, Body::Sink(Arc::new(sink)))
    }
}
