//! Which object is worked on next, and by whom.
//!
//! The [`Scheduler`] holds every object of a handled kind: what is known of it, the news that no
//! worker has seen, and its place in the queue. A worker [`take`](Scheduler::take)s an object, and
//! then [`put`](Scheduler::put)s it back with the machine's verdict. Nobody else has it meanwhile.
//!
//! It lives under one lock, so it runs none of the user's code, and drops none of the user's
//! values: those go to the caller, as [`Effects`].

mod blocks;
mod entry;
mod inbox;
mod lines;
mod load;
mod news;
mod packer;
mod pause;
mod queue;
mod stalls;
mod stripped;
mod terms;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
pub(crate) use lines::Lines;
use slab::Slab;
pub(crate) use turns::{Turn, Unsorted, Verdict};

use self::{
    entry::{Entry, State},
    packer::Table,
    queue::{Id, Queue},
    stalls::Stalls,
    stripped::Stripped,
};
use crate::{
    model::{Class, Key, KindId, Trouble},
    object::Memory,
};

/// `X` is whatever the caller keeps beside an object between its turns.
pub(crate) struct Scheduler<X> {
    entries: Slab<Entry<X>>,
    ids: BTreeMap<Key, Id>,
    table: Table,
    queue: Queue,
    stalls: Stalls,
    /// The shards that this replica owns.
    terms: BTreeSet<u32>,
    /// Due, but not admitted: as which class, and since when.
    held: BTreeMap<Id, (Class, Timestamp)>,
    paused: bool,
    /// When the last pause ended. Work that it held back is only as late as that.
    resumed: Timestamp,
    /// Why an object's last turn left work undone, and since when that has been so.
    troubles: BTreeMap<Id, (Trouble, Timestamp)>,
    /// Objects that are owed something, and that the watch of their kind does not see.
    outside: BTreeSet<Key>,
    /// When an object of another replica's was last edited.
    edited: BTreeMap<Id, Timestamp>,
    stripped: Stripped,
    /// The kinds that some owner has worked on before, as the marks on their objects show.
    inherited: BTreeSet<KindId>,
    /// What a first list has queued and may show a change, oldest first.
    unsorted: VecDeque<(Key, Timestamp)>,
    /// How many objects each kind has in each shard.
    counts: BTreeMap<(KindId, u32), usize>,
    effects: Effects<X>,
}

/// What the caller must do once it has let go of the lock.
pub(crate) struct Effects<X> {
    /// Objects whose worker has news.
    pub(crate) rung: Vec<Key>,
    /// Objects whose work has ended, with what the caller kept beside them.
    pub(crate) ended: Vec<(Key, Option<Box<X>>)>,
    /// What those had yet to write, which may hold the user's closures.
    pub(crate) discarded: Vec<Memory>,
}

impl<X> Default for Effects<X> {
    fn default() -> Self {
        Self { rung: Vec::new(), ended: Vec::new(), discarded: Vec::new() }
    }
}

impl<X> Scheduler<X> {
    pub(crate) fn new(operator: &str) -> Self {
        Self {
            entries: Slab::new(),
            ids: BTreeMap::new(),
            table: Table::new(operator),
            queue: Queue::default(),
            stalls: Stalls::default(),
            terms: BTreeSet::new(),
            held: BTreeMap::new(),
            paused: false,
            resumed: Timestamp::MIN,
            troubles: BTreeMap::new(),
            outside: BTreeSet::new(),
            edited: BTreeMap::new(),
            stripped: Stripped::new(),
            inherited: BTreeSet::new(),
            unsorted: VecDeque::new(),
            counts: BTreeMap::new(),
            effects: Effects::default(),
        }
    }

    pub(crate) fn take_effects(&mut self) -> Effects<X> {
        std::mem::take(&mut self.effects)
    }

    /// The keys of a kind in `namespace`, or in all, that its watch has, or else that it has not.
    pub(crate) fn keys(&self, kind: KindId, namespace: Option<&str>, watched: bool) -> Vec<Key> {
        let chosen =
            self.within(kind, namespace).filter(|(_, id)| self.entries[*id].watched == watched);
        chosen.map(|(key, _)| key.clone()).collect()
    }

    /// Whether the watch of its kind has an object, if the scheduler has.
    pub(crate) fn is_watched(&self, key: &Key) -> Option<bool> {
        self.ids.get(key).map(|id| self.entries[*id].watched)
    }

    fn within(&self, kind: KindId, namespace: Option<&str>) -> impl Iterator<Item = (&Key, Id)> {
        let from = self.ids.range(Key::first(kind, namespace)..).map(|(key, id)| (key, *id));
        from.take_while(move |(key, _)| key.is_within(kind, namespace))
    }

    fn is_owned(&self, id: Id) -> bool {
        self.terms.contains(&self.entries[id].shard)
    }

    fn insert(&mut self, key: Key, shard: u32) -> Id {
        *self.counts.entry((key.kind, shard)).or_default() += 1;
        let id = self.entries.insert(Entry::new(key.clone(), shard));
        self.ids.insert(key, id);
        id
    }

    /// Removes an entry that holds no object.
    fn remove(&mut self, id: Id) {
        self.withdraw(id);
        self.stalls.remove(id);
        self.edited.remove(&id);
        let entry = self.entries.remove(id);
        self.ids.remove(&entry.key);
        self.counts.entry((entry.key.kind, entry.shard)).and_modify(|count| *count -= 1);
    }

    /// Takes an entry off every list of work.
    fn withdraw(&mut self, id: Id) {
        self.queue.remove(id);
        self.held.remove(&id);
        self.troubles.remove(&id);
        self.outside.remove(&self.entries[id].key);
    }

    /// Gets a turn for an entry, or tells the worker that has it.
    fn request_turn(&mut self, id: Id, class: Class, now: Timestamp) {
        let entry = &mut self.entries[id];
        match (&mut entry.state, self.held.get(&id)) {
            (State::Running { news, .. }, _) => {
                *news = Some(news.map_or(class, |earlier| earlier.min(class)));
                self.effects.rung.push(entry.key.clone());
            }
            (_, Some((held, _))) if *held <= class => {}
            // What held it back may let a more urgent class through.
            _ => {
                self.held.remove(&id);
                self.queue.push(id, class, now);
            }
        }
    }

    /// Closes the gaps that unpacked objects have left, once they are worth it.
    fn compact(&mut self) {
        self.table
            .compact(self.entries.iter_mut().filter_map(|(_, entry)| entry.state.stored_mut()));
    }
}
