//! Taking in what the watches and the relations say.

use std::sync::Arc;

use hearken_watch::RawObject;
use jiff::Timestamp;

use super::{
    Scheduler,
    entry::{Arrival, State},
    queue::Id,
};
use crate::{
    model::{Class, Key, KindId, Notice, Traits, Verify},
    object::{Input, is_edit, may_look_changed},
};

/// This many objects may wait for a worker unpacked. They are about to be taken.
const FEW_UNPACKED: usize = 64;

impl<X> Scheduler<X> {
    /// Files what a watch has said. `class` is `Backlog` for a first list.
    pub(crate) fn deliver(
        &mut self,
        (key, shard): (Key, u32),
        notice: Notice,
        class: Class,
        traits: Traits<'_>,
        now: Timestamp,
    ) {
        let owned = self.terms.contains(&shard);
        self.follow_loss(&key, traits, &notice, now);
        let id = match (self.ids.get(&key), &notice) {
            (Some(id), _) => *id,
            (None, Notice::Version { .. }) => self.insert(key, shard),
            (None, _) if owned && notice.subject().is_some() => self.insert(key, shard),
            (None, _) => return,
        };
        let entry = &mut self.entries[id];
        let was_watched = entry.watched;
        match notice {
            Notice::Outside(_) if was_watched => return,
            Notice::Outside(_) => {}
            Notice::Version { .. } => entry.watched = true,
            Notice::Missing { .. } => entry.watched = false,
        }
        if traits.hears_events && owned {
            entry.inbox().note_event(&notice, was_watched);
        }
        match (&entry.state, notice) {
            (State::Handled(..) | State::Running { .. }, notice) => {
                self.deliver_to_handled(id, notice, class, now)
            }
            (_, Notice::Version { raw, listed }) => {
                self.replace_unhandled(id, (raw, listed), class, traits, now)
            }
            (_, notice) => self.lose_unhandled(id, notice, class, now),
        }
        self.compact();
    }

    fn deliver_to_handled(&mut self, id: Id, notice: Notice, class: Class, now: Timestamp) {
        self.entries[id].inbox().file(notice);
        self.drop_echo(id);
        if self.entries[id].inbox.is_some() {
            self.request_turn(id, class, now);
        }
    }

    /// A version that we wrote or read ourselves is no news.
    pub(super) fn drop_echo(&mut self, id: Id) {
        let entry = &mut self.entries[id];
        if let (State::Handled(object, memory, _), Some(inbox)) = (&entry.state, &mut entry.inbox)
            && memory.is_settled()
            && inbox.verify.is_none()
        {
            inbox
                .notice
                .take_if(|it| matches!(it, Notice::Version { raw, .. } if object.has_passed(raw)));
        }
        entry.inbox.take_if(|inbox| inbox.is_empty());
    }

    /// The newest version of an object that no worker has seen simply replaces the last.
    fn replace_unhandled(
        &mut self,
        id: Id,
        (raw, listed): (RawObject, bool),
        class: Class,
        traits: Traits<'_>,
        now: Timestamp,
    ) {
        let (owned, entry) = (self.is_owned(id), &mut self.entries[id]);
        let arrival = match entry.state {
            State::Unhandled(_, Arrival::Inherited) => Arrival::Inherited,
            _ if !owned => Arrival::Inherited,
            _ if listed => Arrival::Listed,
            _ => Arrival::Watched,
        };
        entry.inbox.iter_mut().for_each(|inbox| inbox.notice = None);
        entry.inbox.take_if(|inbox| inbox.is_empty());
        entry.suspect = may_look_changed(&raw);
        entry.unmarked = !traits.marks(&raw).any();
        let (kind, is_marked, earlier) = (entry.key.kind, !entry.unmarked, entry.state.take());
        if !owned && class == Class::Fresh {
            let place = (entry.key.clone(), entry.shard);
            let earlier = earlier.object().and_then(|object| self.table.peek(kind, object));
            if earlier.as_ref().is_none_or(|earlier| is_edit(earlier, &raw)) {
                self.edited.insert(id, now);
            }
            // A list may have skipped versions.
            if let Some(earlier) = earlier.filter(|_| !listed) {
                self.note_marks(place, traits, (earlier, &raw));
            }
        }
        if is_marked && self.inherited.insert(kind) {
            self.suspect_unmarked(kind, now);
        }
        if let State::Unhandled(object, _) = earlier {
            self.table.discard(object);
        }
        let pack = !self.is_next(owned.then_some(class));
        self.entries[id].state = State::Unhandled(self.table.put(kind, raw, pack, false), arrival);
        match class {
            _ if !owned => {}
            Class::Fresh => self.request_turn(id, class, now),
            _ => self.queue_listed(id, now),
        }
    }

    /// Takes the news that an object which no worker has seen is not, or no longer, watched.
    fn lose_unhandled(&mut self, id: Id, notice: Notice, class: Class, now: Timestamp) {
        let entry = &mut self.entries[id];
        if let State::Unhandled(object, _) = entry.state.take() {
            let last = self.table.take(entry.key.kind, object);
            entry.inbox().notice = last.map(|raw| Notice::Version { raw, listed: true });
        }
        entry.inbox().file(notice);
        if self.is_owned(id) { self.request_turn(id, class, now) } else { self.remove(id) }
    }

    /// Whether an object that is due as this class will be taken too soon to be worth packing.
    pub(super) fn is_next(&self, due: Option<Class>) -> bool {
        due.is_some_and(|class| class == Class::Fresh || self.table.unpacked() < FEW_UNPACKED)
    }

    /// Queues an object of which it is not known whether it needs anything. The newest go first,
    /// since whatever was changed while nobody worked has the highest versions.
    pub(super) fn queue_listed(&mut self, id: Id, now: Timestamp) {
        let entry = &self.entries[id];
        if self.held.contains_key(&id) {
            return;
        }
        let version = entry.state.object().and_then(|object| object.version());
        self.queue.push_listed(id, version.unwrap_or_default(), now);
        if entry.suspect || (entry.unmarked && self.inherited.contains(&entry.key.kind)) {
            self.unsorted.push_back((entry.key.clone(), now));
        }
    }

    /// Now that a kind is known to have had an owner, what lacks our marks may be new since then.
    fn suspect_unmarked(&mut self, kind: KindId, now: Timestamp) {
        let queued = self.within(kind, None).filter(|(_, id)| self.queue.place(*id).is_some());
        let unmarked = queued.filter(|(_, id)| self.entries[*id].unmarked);
        let keys = Vec::from_iter(unmarked.map(|(key, _)| (key.clone(), now)));
        self.unsorted.extend(keys);
    }

    /// Makes the reconciler at position `handler` due. It unpacks nothing.
    pub(crate) fn wake(
        &mut self,
        key: &Key,
        handler: usize,
        by: &Arc<str>,
        class: Class,
        now: Timestamp,
    ) {
        let Some(&id) = self.ids.get(key) else { return };
        match self.entries[id].state {
            State::Handled(..) | State::Running { .. } => {
                self.entries[id].inbox().wake(handler, by)
            }
            // Its first turn calls every reconciler anyway.
            _ if class != Class::Fresh || !self.is_owned(id) => return,
            State::Unhandled(..) | State::Vacant => {}
        }
        self.request_turn(id, class, now);
    }

    /// Passes on what became of a task that the work on an object had started.
    pub(crate) fn report(&mut self, key: &Key, input: Input, now: Timestamp) {
        let Some(&id) = self.ids.get(key) else { return };
        if let State::Handled(..) | State::Running { .. } = self.entries[id].state {
            self.entries[id].inbox().reports.push(input);
            self.request_turn(id, Class::Backlog, now);
        }
    }

    /// Gives an object a turn, so that it notices a change around it. That calls no handler.
    pub(crate) fn poke(&mut self, key: &Key, now: Timestamp) {
        if let Some(&id) = self.ids.get(key).filter(|id| self.is_owned(**id)) {
            self.request_turn(id, Class::Backlog, now);
        }
    }

    /// Has an object read before it is next worked on.
    pub(crate) fn verify(&mut self, key: &Key, why: Verify, now: Timestamp) {
        if let Some(&id) = self.ids.get(key).filter(|id| self.is_owned(**id)) {
            let inbox = self.entries[id].inbox();
            inbox.verify = inbox.verify.max(Some(why));
            self.request_turn(id, Class::Backlog, now);
        }
    }

    /// The same for each object of a kind in `namespace`, or in all.
    pub(crate) fn verify_all(
        &mut self,
        kind: KindId,
        namespace: Option<&str>,
        why: Verify,
        now: Timestamp,
    ) {
        for key in Vec::from_iter(self.within(kind, namespace).map(|(key, _)| key.clone())) {
            self.verify(&key, why, now);
        }
    }
}
