//! The identities of the objects that have been yielded, from which differences are computed.

use std::{
    borrow::Borrow,
    cell::Cell,
    collections::HashSet,
    hash::{Hash, Hasher},
};

use crate::{
    Event, RawObject,
    object::{Identity, Layout},
};

/// Lists are compared by mark and sweep, so that they need no second table.
#[derive(Default)]
pub(crate) struct Table {
    entries: HashSet<Entry>,
    round: u32,
}

/// 24 bytes and one allocation. Equal to another when namespace and name are.
struct Entry {
    text: Box<str>,
    layout: Layout,
    round: Cell<u32>,
}

impl Table {
    /// Starts a comparison with a list: from here on, objects are unmarked until they are met.
    pub(crate) fn begin_round(&mut self) {
        self.round = self.round.wrapping_add(1);
    }

    pub(crate) fn get(&self, key: &str) -> Option<Identity<'_>> {
        self.entries.get(key).map(Entry::identity)
    }

    /// Marks the object that is held under this key, and returns it.
    pub(crate) fn mark(&self, key: &str) -> Option<Identity<'_>> {
        let entry = self.entries.get(key)?;
        entry.round.set(self.round);
        Some(entry.identity())
    }

    pub(crate) fn unmarked(&self) -> impl Iterator<Item = Identity<'_>> {
        self.entries.iter().filter(|entry| entry.round.get() != self.round).map(Entry::identity)
    }

    /// Records an object, marks it if it is listed, and emits whatever is news.
    pub(crate) fn apply(&mut self, object: RawObject, listed: bool, mut emit: impl FnMut(Event)) {
        let Identity { text, layout } = object.identity();
        let held = self.entries.take(object.identity().key());
        let round = match &held {
            _ if listed => self.round,
            Some(held) => held.round.get(),
            None => self.round.wrapping_sub(1),
        };
        if let Some(held) = held.as_ref().filter(|held| held.identity().uid() != object.uid()) {
            emit(held.vanished());
        }
        // A new allocation for each version would leave a hole in the heap, and make another stay.
        let mut own = held.map(|held| String::from(held.text)).unwrap_or_default();
        // Without a version there is no telling that it is unchanged.
        let unchanged = own == text && !object.resource_version().is_empty();
        own.clear();
        own.reserve_exact(text.len());
        own.push_str(text);
        self.entries.insert(Entry { text: own.into(), layout, round: Cell::new(round) });
        if !unchanged {
            emit(Event::Applied { object, listed });
        }
    }

    pub(crate) fn delete(&mut self, object: RawObject, mut emit: impl FnMut(Event)) {
        if let Some(held) = self.entries.take(object.identity().key())
            && held.identity().uid() != object.uid()
        {
            emit(held.vanished());
        }
        emit(Event::Deleted { object });
        self.shrink();
    }

    /// Ends a complete list: what it did not mark has vanished.
    pub(crate) fn sweep(&mut self, emit: impl FnMut(Event)) {
        let missing = self.entries.extract_if(|entry| entry.round.get() != self.round);
        // The set's own order differs from run to run.
        let mut missing: Vec<_> = missing.collect();
        missing.sort_unstable_by(|a, b| a.identity().key().cmp(b.identity().key()));
        missing.into_iter().map(|entry| entry.vanished()).for_each(emit);
        self.shrink();
    }

    /// After a rollback, a version that we hold may have been given again to other content.
    pub(crate) fn forget_versions(&mut self) {
        let forget =
            |entry: Entry| Entry { text: entry.text[..entry.layout.uid.into()].into(), ..entry };
        self.entries = self.entries.drain().map(forget).collect();
    }

    fn shrink(&mut self) {
        if self.entries.capacity() > 64 + 8 * self.entries.len() {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }
}

impl Entry {
    fn identity(&self) -> Identity<'_> {
        Identity { text: &self.text, layout: self.layout }
    }

    fn vanished(&self) -> Event {
        let identity = self.identity();
        Event::vanished(identity.namespace(), identity.name(), identity.uid())
    }
}

impl Borrow<str> for Entry {
    fn borrow(&self) -> &str {
        self.identity().key()
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().key().hash(state);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.identity().key() == other.identity().key()
    }
}

impl Eq for Entry {}
