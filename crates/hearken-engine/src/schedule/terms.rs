//! The beginning and the end of owning a shard, and of the work on an object.

use std::time::Duration;

use hearken_watch::RawObject;
use jiff::Timestamp;

use super::{
    Scheduler,
    entry::{Arrival, State},
    queue::Id,
};
use crate::model::{Class, Key, KindId, Notice, Verify, elapsed};

/// An edit this long before a term begins may have come too late for the last owner. A Lease
/// takes 15 s to run out, and its holder may have been behind.
pub(super) const RECENT: Duration = Duration::from_secs(60);

impl<X> Scheduler<X> {
    /// Queues every object of a shard.
    pub(crate) fn begin_term(&mut self, shard: u32, now: Timestamp) {
        self.end_term(shard, now);
        self.terms.insert(shard);
        self.inherit_losses(shard, now);
        for id in self.in_shard(shard) {
            let edited = self.edited.remove(&id).filter(|at| elapsed(*at, now) <= RECENT);
            match (edited, &self.entries[id].state) {
                (None, State::Unhandled(..)) => self.queue_listed(id, now),
                _ => self.request_turn(id, Class::Fresh, now),
            }
        }
    }

    /// Keeps of a shard's objects what a standby does: the newest version of each.
    pub(crate) fn end_term(&mut self, shard: u32, now: Timestamp) {
        if self.terms.remove(&shard) {
            self.in_shard(shard).into_iter().for_each(|id| self.reset(id, now));
        }
    }

    /// Starts over on every object of a kind, whose handlers are no longer those that were tracked.
    pub(crate) fn reset_kind(&mut self, kind: KindId, now: Timestamp) {
        for id in Vec::from_iter(self.within(kind, None).map(|(_, id)| id)) {
            self.reset(id, now);
        }
    }

    /// Gives up the objects in a namespace that no watch covers, whatever they are owed.
    pub(crate) fn abandon(
        &mut self,
        kind: KindId,
        namespace: &str,
        now: Timestamp,
    ) -> Vec<(Key, Option<RawObject>)> {
        let mut abandoned = Vec::new();
        for id in Vec::from_iter(self.within(kind, Some(namespace)).map(|(_, id)| id)) {
            let entry = &mut self.entries[id];
            let object = entry.state.object().and_then(|object| self.table.peek(kind, object));
            abandoned.push((entry.key.clone(), object));
            (entry.watched, entry.inbox) = (false, None);
            self.reset(id, now);
        }
        abandoned
    }

    fn in_shard(&self, shard: u32) -> Vec<Id> {
        self.ids.values().copied().filter(|id| self.entries[*id].shard == shard).collect()
    }

    /// Drops all that a worker has made of an object.
    fn reset(&mut self, id: Id, now: Timestamp) {
        self.withdraw(id);
        self.stalls.remove(id);
        let entry = &mut self.entries[id];
        entry.inbox.iter_mut().for_each(|inbox| inbox.events.clear());
        let object = match entry.state.take() {
            State::Running { news, loan, .. } => {
                return entry.state = State::Running { news, void: true, loan };
            }
            State::Vacant => None,
            State::Unhandled(object, _) => Some(object),
            State::Handled(object, memory, extras) => {
                self.effects.ended.push((entry.key.clone(), extras));
                self.effects.discarded.push(memory);
                Some(object)
            }
        };
        let last = object.and_then(|object| self.table.take(entry.key.kind, object));
        self.start_afresh(id, last, now);
    }

    /// Goes on with an entry whose object was forgotten, or else was `last` seen so.
    pub(super) fn start_afresh(&mut self, id: Id, last: Option<RawObject>, now: Timestamp) {
        let owned = self.is_owned(id);
        let entry = &mut self.entries[id];
        let notice = entry.inbox.as_mut().and_then(|inbox| inbox.notice.take());
        let (raw, arrival) = match (notice, last) {
            (Some(Notice::Version { raw, .. }), None) if owned => (raw, Arrival::Watched),
            (Some(Notice::Version { raw, .. }), _) => (raw, Arrival::Inherited),
            (Some(notice), _) if owned && notice.subject().is_some() => {
                entry.inbox().notice = Some(notice);
                return self.request_turn(id, Class::Fresh, now);
            }
            (_, Some(raw)) if entry.watched => (raw, Arrival::Inherited),
            _ => return self.remove(id),
        };
        entry.inbox.take_if(|inbox| !owned || inbox.is_empty());
        if owned && arrival == Arrival::Inherited {
            // The watch may be behind the writes of the turn that was cut short.
            entry.inbox().verify = entry.inbox().verify.max(Some(Verify::Outdated));
        }
        entry.state = State::Unhandled(self.table.put(entry.key.kind, raw, !owned, false), arrival);
        if owned {
            self.request_turn(id, Class::Fresh, now);
        }
    }
}
