//! Handing an object to a worker, and taking it back.

use std::time::Duration;

use hearken_watch::RawObject;
use jiff::Timestamp;

use super::{
    Scheduler,
    entry::{Arrival, State},
    queue::Id,
};
use crate::{
    model::{Class, Key, Next, Notice, Reason, Trouble, Wait, elapsed},
    object::{Input, Lifecycle},
};

/// A first list that is worked off sooner than this is not worth sorting.
const SORT_AFTER: Duration = Duration::from_secs(1);

/// An object that a worker has.
pub(crate) struct Turn<X> {
    pub(crate) key: Key,
    pub(crate) shard: u32,
    pub(crate) class: Class,
    /// Since when it had waited in the queue.
    pub(crate) since: Timestamp,
    pub(crate) life: Lifecycle,
    pub(crate) extras: Option<Box<X>>,
}

/// An object that a first list has queued, and that may show a change.
pub(crate) struct Unsorted {
    pub(crate) key: Key,
    pub(crate) raw: RawObject,
    /// Some owner has worked on its kind before.
    pub(crate) had_owner: bool,
    pub(crate) since: Timestamp,
}

/// How a turn ended.
pub(crate) enum Verdict {
    Wait(Wait),
    Forget,
}

impl<X> Scheduler<X> {
    /// The next object that may be worked on, or else when to look again. `admits` is asked with
    /// an object's key, shard and class. `hears` says whether a kind has raw event handlers.
    pub(crate) fn take(
        &mut self,
        admits: impl Fn(&Key, u32, Class) -> bool,
        hears: impl Fn(&Key) -> bool,
        now: Timestamp,
    ) -> Result<Turn<X>, Option<Timestamp>> {
        while let Some(id) = self.stalls.pop(now) {
            self.request_turn(id, Class::Backlog, now);
        }
        while let Some((id, class, since)) = self.queue.pop(now) {
            let entry = &self.entries[id];
            let is_paused = self.paused && entry.state.waits_in_pause();
            if is_paused {
                // A request that failed before the pause is not late during it.
                self.stalls.remove(id);
            }
            if is_paused || !admits(&entry.key, entry.shard, class) {
                self.held.insert(id, (class, since));
                continue;
            }
            let heard = hears(&entry.key);
            let Some((life, extras)) = self.open(id, heard) else {
                self.remove(id);
                continue;
            };
            let entry = &self.entries[id];
            let (key, shard) = (entry.key.clone(), entry.shard);
            self.stalls.open(id, if class == Class::Fresh { since } else { now }, now);
            self.compact();
            return Ok(Turn { key, shard, class, since, life, extras });
        }
        Err(self.next_due())
    }

    /// The earliest time at which [`take`](Self::take) may have an object to give.
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        if !self.queue.is_empty() {
            return Some(Timestamp::MIN);
        }
        self.queue.next_alarm().into_iter().chain(self.stalls.next_try()).min()
    }

    /// Marks an entry as running, and gives what the worker needs.
    fn open(&mut self, id: Id, heard: bool) -> Option<(Lifecycle, Option<Box<X>>)> {
        let entry = &mut self.entries[id];
        let (life, extras, loan) = match entry.state.take() {
            State::Handled(object, memory, extras) => {
                let (object, loan) = self.table.lend(entry.key.kind, object)?;
                (Lifecycle { object, memory }, extras, loan)
            }
            State::Unhandled(object, arrival) => {
                let (raw, loan) = self.table.lend(entry.key.kind, object)?;
                if heard && arrival == Arrival::Inherited {
                    entry.inbox().announce(&raw);
                }
                let listed = arrival != Arrival::Watched;
                entry.inbox().file(Notice::Version { raw: raw.clone(), listed });
                (Lifecycle::new(raw), None, loan)
            }
            State::Vacant | State::Running { .. } => {
                let raw = entry.inbox.as_ref()?.notice.as_ref()?.subject()?;
                (Lifecycle::new(raw.clone()), None, None)
            }
        };
        entry.state = State::Running { news: None, void: false, loan };
        Some((life, extras))
    }

    /// The news of an object that a worker has.
    pub(crate) fn news(&mut self, key: &Key, life: &Lifecycle) -> Vec<Input> {
        let Some(entry) = self.ids.get(key).map(|id| &mut self.entries[*id]) else {
            return Vec::new();
        };
        let inputs = entry.inbox.as_mut().map(|inbox| inbox.take(life)).unwrap_or_default();
        entry.inbox.take_if(|inbox| inbox.is_empty());
        if let State::Running { news, .. } = &mut entry.state {
            *news = None;
        }
        inputs
    }

    /// What the watch has said of an object since its worker last took the [news](Self::news).
    pub(crate) fn notice(&self, key: &Key) -> Option<&Notice> {
        self.entries[*self.ids.get(key)?].inbox.as_ref()?.notice.as_ref()
    }

    /// Notes that the worker begins to wait for the user's code. However long that takes, the
    /// object's deletion must be noticed.
    pub(crate) fn code_begins(&mut self, key: &Key, life: &Lifecycle) {
        let Some(&id) = self.ids.get(key) else { return };
        self.stalls.suspend(id);
        if life.memory.is_outside() {
            self.outside.insert(key.clone());
        }
    }

    /// Notes that an object has nothing left to write. A failed write may have hidden a lesser
    /// `trouble`, which then shows again.
    pub(crate) fn written(&mut self, key: &Key, trouble: Option<Trouble>, now: Timestamp) {
        let Some(&id) = self.ids.get(key) else { return };
        self.pass(id, now);
        if self.troubles.get(&id).is_some_and(|(it, _)| it.reason == Reason::WriteFailing) {
            self.troubles.remove(&id);
            self.troubles.extend(trouble.map(|trouble| (id, (trouble, now))));
        }
    }

    /// Notes that the worker goes back to waiting for the API server.
    pub(crate) fn code_ends(&mut self, key: &Key, now: Timestamp) {
        self.ids.get(key).inspect(|id| self.stalls.open(**id, now, now));
    }

    /// Notes that a write has landed, so the server takes at least some of this kind.
    pub(crate) fn wrote(&mut self, key: &Key, now: Timestamp) {
        self.stalls.landed(key.kind, now);
    }

    /// An object's requests have got through, so those that failed as it did may get through too.
    fn pass(&mut self, id: Id, now: Timestamp) {
        for released in self.stalls.passed(id) {
            self.request_turn(released, Class::Backlog, now);
        }
    }

    /// Ends a turn.
    pub(crate) fn put(&mut self, turn: Turn<X>, verdict: Verdict, now: Timestamp) {
        let Turn { key, life, extras, .. } = turn;
        let Some(&id) = self.ids.get(&key) else { return };
        let State::Running { news, void, loan } = self.entries[id].state.take() else { return };
        let earlier = self.troubles.remove(&id);
        self.withdraw(id);
        let (Verdict::Wait(Wait { next, trouble }), false) = (&verdict, void) else {
            self.pass(id, now);
            loan.and_then(|loan| self.table.put_back(*loan, None));
            let last = matches!(verdict, Verdict::Wait(_)).then_some(life.object);
            self.effects.ended.push((key, extras));
            self.effects.discarded.push(life.memory);
            return self.start_afresh(id, last, now);
        };

        let culprit = trouble.as_ref().and_then(|trouble| trouble.culprit.clone());
        let entry = &mut self.entries[id];
        let succeeded = life.memory.is_gone() && entry.watched && !life.memory.is_watched();
        let trouble = trouble.clone().map(|trouble| match succeeded {
            true => Reason::Blocked
                .because(format!("an earlier object of this name comes first: {}", trouble.detail)),
            false => trouble,
        });
        if let Some(trouble) = trouble {
            let same = earlier.filter(|(old, _)| old.reason.state() == trouble.reason.state());
            self.troubles.insert(id, (trouble, same.map_or(now, |(_, since)| since)));
        }
        if life.memory.is_outside() {
            self.outside.insert(key.clone());
        }
        let due = match *next {
            Next::Turn(class) => Some(class),
            _ => None,
        };
        let pack = !self.is_next(due);
        let unchanged = loan.and_then(|loan| self.table.put_back(*loan, Some(&life.object)));
        let object = unchanged.unwrap_or_else(|| self.table.put(key.kind, life.object, pack, true));
        let entry = &mut self.entries[id];
        let had_news = entry.inbox.is_some();
        entry.state = State::Handled(object, life.memory, extras);
        self.drop_echo(id);
        let only_echo = had_news && self.entries[id].inbox.is_none();
        if let (Next::At(at), Some(culprit)) = (*next, culprit) {
            self.stalls.failed(id, (key.kind, culprit), at, now);
        } else {
            self.pass(id, now);
            match *next {
                Next::Idle | Next::Turn(_) => {}
                Next::At(at) => self.queue.set_alarm(id, at),
                Next::Admission(class) => _ = self.held.insert(id, (class, now)),
            }
        }
        for class in due.into_iter().chain(news.filter(|_| !only_echo)) {
            self.request_turn(id, class, now);
        }
    }

    /// Lets the held objects through that `admits` now does.
    pub(crate) fn readmit(&mut self, admits: impl Fn(&Key, u32, Class) -> bool) {
        let admitted = self.held.extract_if(.., |id, (class, _)| {
            let entry = &self.entries[*id];
            !(self.paused && entry.state.waits_in_pause())
                && admits(&entry.key, entry.shard, *class)
        });
        let mut admitted = Vec::from_iter(admitted);
        admitted.sort_by_key(|(_, (_, since))| *since);
        for (id, (class, since)) in admitted {
            let since = since.max(self.resumed);
            match (class, &self.entries[id].state) {
                (Class::Backlog, State::Unhandled(..)) => self.queue_listed(id, since),
                _ => self.queue.push(id, class, since),
            }
        }
    }

    /// Up to `most` objects that a first list has kept waiting, and that may show a change. The
    /// caller looks at them, and [promotes](Self::promote) those that do.
    pub(crate) fn unsorted(
        &mut self,
        most: usize,
        is_outpaced: impl Fn(&Key) -> bool,
        now: Timestamp,
    ) -> Vec<Unsorted> {
        let mut found = Vec::new();
        let is_due = |(_, since): &mut (Key, Timestamp)| elapsed(*since, now) >= SORT_AFTER;
        while found.len() < most
            && let Some((key, since)) = self.unsorted.pop_front_if(is_due)
        {
            // One that waits for the rest of its list comes here again when it is let through.
            let id =
                self.ids.get(&key).filter(|id| !(is_outpaced(&key) && self.held.contains_key(id)));
            if let Some(State::Unhandled(object, _)) = id.map(|id| &self.entries[*id].state) {
                let (raw, had_owner) =
                    (self.table.peek(key.kind, object), self.inherited.contains(&key.kind));
                found.extend(raw.map(|raw| Unsorted { key, raw, had_owner, since }));
            }
        }
        if self.unsorted.is_empty() {
            self.unsorted.shrink_to_fit();
        }
        found
    }

    /// Counts an object that no worker has seen as a change that has waited since then.
    pub(crate) fn promote(&mut self, key: &Key, since: Timestamp) {
        let is_waiting = |id: &&Id| matches!(self.entries[**id].state, State::Unhandled(..));
        match self.ids.get(key).filter(is_waiting).filter(|id| self.is_owned(**id)) {
            Some(&id) if self.held.contains_key(&id) => self.request_turn(id, Class::Fresh, since),
            Some(&id) => self.queue.push_missed(id, since),
            None => {}
        }
    }
}
