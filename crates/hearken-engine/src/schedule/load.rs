//! What the scheduler can say of its objects, for health, metrics and explanations.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{Scheduler, entry::State, stalls::Stall};
use crate::{
    model::{Class, Culprit, Key, KindId, Late, Load, Notice, Reason, Trouble, elapsed},
    object::Lifecycle,
};

/// Where one object stands. It is a copy, so that explaining holds no lock and changes nothing.
#[derive(Default)]
pub(crate) struct Standing {
    pub(crate) running: bool,
    /// For how long it has been due without being admitted.
    pub(crate) held: Option<Duration>,
    /// As what it is queued, and for how long it has been.
    pub(crate) queued: Option<(Class, Duration)>,
    /// Why its last turn left work undone, and for how long that has been so.
    pub(crate) trouble: Option<(Trouble, Duration)>,
    /// What is known of it, and the news that it has yet to take in, unless a worker has it.
    pub(crate) life: Option<(Lifecycle, Option<Notice>)>,
}

impl<X> Scheduler<X> {
    /// Work is late once it is as old as `limit`.
    pub(crate) fn load(&self, limit: Duration, now: Timestamp) -> Load {
        let mut states = BTreeMap::<KindId, [usize; Reason::STATES.len()]>::new();
        for ((kind, shard), count) in &self.counts {
            states.entry(*kind).or_default()[0] +=
                if self.terms.contains(shard) { *count } else { 0 };
        }
        let troubled = self.troubles.iter().map(|(id, (trouble, _))| (id, trouble.reason));
        let blocked = self.held.keys().filter(|id| !self.troubles.contains_key(id));
        let obstacle = if self.paused { Reason::Paused } else { Reason::Blocked };
        for (id, reason) in troubled.chain(blocked.map(|id| (id, obstacle))) {
            let counts = states.entry(self.entries[*id].key.kind).or_default();
            counts[0] = counts[0].saturating_sub(1);
            counts[reason.state()] += 1;
        }

        let mut queues = Class::ALL.map(|class| self.queue.waiting(class, now));
        for (class, since) in self.held.values() {
            let (count, longest) = &mut queues[*class as usize];
            (*count, *longest) = (*count + 1, elapsed(*since, now).max(*longest));
        }
        let unpaused = if self.paused { Duration::ZERO } else { elapsed(self.resumed, now) };
        let queues = queues.map(|(count, longest)| (count, longest.min(unpaused)));

        let late = |Stall { objects, oldest, age }| Late {
            objects,
            oldest: self.entries[oldest].key.clone(),
            age,
        };
        let failing = self.stalls.failures(limit, now).into_iter().filter_map(|stall| {
            let (trouble, _) = self.troubles.get(&stall.oldest)?;
            Some((late(stall), trouble.detail.clone()))
        });
        let unanswered = self.stalls.unanswered(limit, now).map(late);
        Load { objects: self.entries.len(), states, queues, failing: failing.collect(), unanswered }
    }

    pub(crate) fn standing(&mut self, key: &Key, now: Timestamp) -> Standing {
        let Some(&id) = self.ids.get(key) else { return Standing::default() };
        let entry = &self.entries[id];
        let life = match &entry.state {
            State::Handled(object, memory, _) if !memory.is_gone() => {
                self.table.peek(key.kind, object).map(|object| {
                    let notice = entry.inbox.as_ref().and_then(|inbox| inbox.notice.clone());
                    (Lifecycle { object, memory: memory.clone() }, notice)
                })
            }
            _ => None,
        };
        Standing {
            running: matches!(entry.state, State::Running { .. }),
            held: self.held.get(&id).map(|(_, since)| elapsed(*since, now)),
            queued: self.queue.place(id).map(|(class, since)| (class, elapsed(since, now))),
            trouble: self
                .troubles
                .get(&id)
                .map(|(trouble, since)| (trouble.clone(), elapsed(*since, now))),
            life,
        }
    }

    /// The objects in these shards whose results have yet to be written, or that a worker has.
    pub(crate) fn unrecorded(&self, in_shards: impl Fn(u32) -> bool) -> Vec<Key> {
        let unrecorded = self.entries.iter().filter(|(_, entry)| {
            let is_running = matches!(entry.state, State::Running { .. });
            in_shards(entry.shard) && (is_running || entry.state.is_unrecorded())
        });
        unrecorded.map(|(_, entry)| entry.key.clone()).collect()
    }

    /// The objects that are owed something where the watch of their kind does not see them.
    pub(crate) fn outside(&self) -> &BTreeSet<Key> {
        &self.outside
    }

    /// Whether the last request for this object was forbidden.
    pub(crate) fn is_forbidden(&self, key: &Key) -> bool {
        let trouble = self.ids.get(key).and_then(|id| self.troubles.get(id));
        trouble.is_some_and(|(it, _)| matches!(it.culprit, Some(Culprit::Rights(_))))
    }
}
