//! A typed view of cached objects.

use std::{collections::BTreeMap, fmt, marker::PhantomData, sync::Arc};

use futures::{Stream, StreamExt as _, stream};
use hearken_registry::Object;
use hearken_watch::RawObject;
use parking_lot::RwLock;
use serde::Serialize;
use tokio::sync::watch;

use super::{Sink, Values, Watchable};
use crate::model::{Name, Redactor, Result, decode};

/// The objects of one type, as a [`Cache`](crate::Cache) last saw them. Clones share them.
///
/// They are kept as compact JSON and decoded for each read. For frequent reads of a few fields,
/// an [`Index`](crate::Index) is cheaper.
pub struct Store<K> {
    objects: Arc<RwLock<BTreeMap<Name, RawObject>>>,
    changed: watch::Sender<()>,
    kind: PhantomData<fn() -> K>,
}

impl<K: Watchable> Store<K> {
    /// An empty store, for a [`Cache`](crate::Cache) to fill.
    pub fn new() -> Self {
        Self { objects: Arc::default(), changed: watch::Sender::new(()), kind: PhantomData }
    }

    /// A store that holds these objects, for tests.
    ///
    /// # Errors
    /// An object has no name, or cannot be serialized.
    pub fn of(objects: impl IntoIterator<Item = K>) -> Result<Self>
    where
        K: Serialize,
    {
        let store = Self::new();
        for object in objects {
            let raw = RawObject::from_resource(&object)?;
            store.objects.write().insert(Name::of(&raw), raw);
        }
        Ok(store)
    }

    /// One object. The namespace is `None` for cluster-scoped kinds.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<K> {
        let raw = self.objects.read().get(&Name::new(namespace, name)).cloned();
        read(&raw?)
    }

    /// All objects, ordered by namespace and name.
    pub fn list(&self) -> Vec<K> {
        self.list_within(None)
    }

    /// The objects in one namespace, ordered by name.
    pub fn list_in(&self, namespace: &str) -> Vec<K> {
        self.list_within(Some(namespace))
    }

    /// How many objects there are.
    pub fn len(&self) -> usize {
        self.objects.read().len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Yields at once, and then whenever the store has changed since the last item. It suits
    /// work that rests on all the objects together, such as writing one file from them.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Unpin + use<K> {
        let mut receiver = self.changed.subscribe();
        receiver.mark_changed();
        stream::unfold(receiver, |mut receiver| async move {
            receiver.changed().await.ok().map(|()| ((), receiver))
        })
        .boxed()
    }

    fn list_within(&self, namespace: Option<&str>) -> Vec<K> {
        let raws: Vec<_> = (self.objects.read().range(Name::new(namespace, "")..))
            .take_while(|(name, _)| name.is_within(namespace))
            .map(|(_, raw)| raw.clone())
            .collect();
        // Only objects that decode are let in, so nothing is dropped here.
        raws.iter().filter_map(read).collect()
    }
}

/// Whoever reads a Secret may go on to quote it.
fn read<K: Watchable>(raw: &RawObject) -> Option<K> {
    // The type comes last in the compact JSON.
    if raw.json().ends_with(r#""apiVersion":"v1","kind":"Secret"}"#) {
        Redactor::learn_in_call(|| raw.decode().unwrap_or_default());
    }
    decode(raw).ok()
}

impl<K: Watchable> Default for Store<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self {
            objects: Arc::clone(&self.objects),
            changed: self.changed.clone(),
            kind: PhantomData,
        }
    }
}

impl<K> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.objects.read().keys()).finish()
    }
}

type Admit = dyn Fn(&RawObject) -> Result<RawObject> + Send + Sync;

pub(crate) struct StoreSink<K> {
    store: Store<K>,
    admit: Box<Admit>,
}

impl<K: Watchable> StoreSink<K> {
    pub(crate) fn new(store: Store<K>) -> Self {
        Self { store, admit: Box::new(|raw| Ok(decode::<K>(raw).map(|_| raw.clone())?)) }
    }

    pub(crate) fn trimming(store: Store<K>, trim: impl Fn(&mut K) + Send + Sync + 'static) -> Self
    where
        K: Serialize,
    {
        let admit = move |raw: &RawObject| {
            let mut object = decode::<K>(raw)?;
            trim(&mut object);
            Ok(RawObject::from_resource(&object)?)
        };
        Self { store, admit: Box::new(admit) }
    }
}

impl<K: Watchable> Sink for StoreSink<K> {
    fn apply(&self, name: &Name, raw: &RawObject, _: &Object) -> Result<()> {
        let kept = (self.admit)(raw)?;
        self.store.objects.write().insert(name.clone(), kept.with_managed_fields(""));
        self.store.changed.send_replace(());
        Ok(())
    }

    fn remove(&self, name: &Name) {
        if self.store.objects.write().remove(name).is_some() {
            self.store.changed.send_replace(());
        }
    }

    fn names(&self) -> Vec<Name> {
        self.store.objects.read().keys().cloned().collect()
    }

    fn publish(&self, _: &str, shared: &Values) {
        shared.insert("", self.store.clone());
    }
}
