//! Values drawn from objects, filed by key.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use hearken_registry::Object;
use hearken_watch::RawObject;
use parking_lot::{Mutex, RwLock};

use super::{Sink, Values};
use crate::model::{Name, Result};

/// Each key's values, by the object that gave them.
type Entries<Key, Value> = BTreeMap<Key, BTreeMap<Name, Vec<Value>>>;

/// The keys and values that an [`Index`](crate::Index) drew from objects. Clones share them.
pub struct Lookup<Key, Value>(Arc<RwLock<Entries<Key, Value>>>);

impl<Key: Ord + Clone, Value: Clone> Lookup<Key, Value> {
    /// An empty lookup, for an [`Index`](crate::Index) to fill.
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// The values under a key, in the order of their objects' names.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Vec<Value>
    where
        Key: Borrow<Q>,
    {
        let entries = self.0.read();
        entries.get(key).into_iter().flat_map(BTreeMap::values).flatten().cloned().collect()
    }

    /// The keys that have values, in order.
    pub fn keys(&self) -> Vec<Key> {
        self.0.read().keys().cloned().collect()
    }

    /// Swaps one object's entries in a single step, so that readers never see it missing.
    fn replace(&self, name: &Name, old: Vec<Key>, new: impl IntoIterator<Item = (Key, Value)>) {
        let mut entries = self.0.write();
        for key in old {
            let emptied = entries.get_mut(&key).is_some_and(|objects| {
                objects.remove(name);
                objects.is_empty()
            });
            if emptied {
                entries.remove(&key);
            }
        }
        for (key, value) in new {
            entries.entry(key).or_default().entry(name.clone()).or_default().push(value);
        }
    }
}

/// A filled lookup, for tests.
impl<Key: Ord + Clone, Value: Clone> FromIterator<(Key, Value)> for Lookup<Key, Value> {
    fn from_iter<I: IntoIterator<Item = (Key, Value)>>(entries: I) -> Self {
        let lookup = Self::new();
        lookup.replace(&Name::new(None, ""), Vec::new(), entries);
        lookup
    }
}

impl<Key: Ord + Clone, Value: Clone> Default for Lookup<Key, Value> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Key, Value> Clone for Lookup<Key, Value> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<Key, Value> fmt::Debug for Lookup<Key, Value> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lookup with {} keys", self.0.read().len())
    }
}

type Draw<Key, Value> = dyn Fn(&Object) -> Result<Vec<(Key, Value)>> + Send + Sync;

pub(crate) struct IndexSink<Key, Value> {
    lookup: Lookup<Key, Value>,
    draw: Box<Draw<Key, Value>>,
    keys: Mutex<HashMap<Name, Vec<Key>>>,
}

impl<Key, Value> IndexSink<Key, Value> {
    pub(crate) fn new(
        lookup: Lookup<Key, Value>,
        draw: impl Fn(&Object) -> Result<Vec<(Key, Value)>> + Send + Sync + 'static,
    ) -> Self {
        Self { lookup, draw: Box::new(draw), keys: Mutex::default() }
    }
}

impl<Key, Value> Sink for IndexSink<Key, Value>
where
    Key: Ord + Clone + Send + Sync + 'static,
    Value: Clone + Send + Sync + 'static,
{
    fn apply(&self, name: &Name, _: &RawObject, object: &Object) -> Result<()> {
        let new = (self.draw)(object)?;
        let keys = new.iter().map(|(key, _)| key.clone()).collect();
        let old = self.keys.lock().insert(name.clone(), keys);
        self.lookup.replace(name, old.unwrap_or_default(), new);
        Ok(())
    }

    fn remove(&self, name: &Name) {
        let old = self.keys.lock().remove(name);
        self.lookup.replace(name, old.unwrap_or_default(), []);
    }

    fn names(&self) -> Vec<Name> {
        self.keys.lock().keys().cloned().collect()
    }

    fn publish(&self, id: &str, shared: &Values) {
        shared.insert(id, self.lookup.clone());
    }
}
