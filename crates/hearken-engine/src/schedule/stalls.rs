//! Work that waits for the API server: how old it is, whose trouble that is, and when to retry.
//!
//! Objects whose requests fail for one cause share a [line](Lines) of retries.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{lines::Lines, queue::Id};
use crate::model::{Culprit, KindId, elapsed};

/// A trouble that may be an object's own is the operator's once it strikes this many.
const MANY: usize = 10;
/// Until a worker has waited this long, late work is the queue's doing and not the server's.
const SLOW_ANSWER: Duration = Duration::from_secs(1);

type Cause = (KindId, Culprit);

#[derive(Default)]
pub(super) struct Stalls {
    /// The objects that a worker has, outside calls: since when the work is owed, and since when
    /// the worker has been at it.
    open: BTreeMap<Id, (Timestamp, Timestamp)>,
    failed: BTreeMap<Id, Failed>,
    lines: Lines<Cause, Id>,
    /// When a write of each kind last landed.
    landed: BTreeMap<KindId, Timestamp>,
}

struct Failed {
    cause: Cause,
    owed: Timestamp,
    first_failure: Timestamp,
}

/// Objects that wait for one cause, and the one that has waited longest.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Stall {
    pub(super) objects: usize,
    pub(super) oldest: Id,
    pub(super) age: Duration,
}

impl Stall {
    fn of(waiting: impl Iterator<Item = (Id, Timestamp)>, now: Timestamp) -> Option<Self> {
        let mut objects = 0;
        let (oldest, owed) = waiting.inspect(|_| objects += 1).min_by_key(|(_, owed)| *owed)?;
        Some(Self { objects, oldest, age: elapsed(owed, now) })
    }
}

impl Stalls {
    /// A worker sets about work that has been owed since then.
    pub(super) fn open(&mut self, id: Id, owed: Timestamp, now: Timestamp) {
        self.lines.leave(&id);
        self.open.insert(id, (owed, now));
    }

    /// The worker waits for the user's code now, and not for the server.
    pub(super) fn suspend(&mut self, id: Id) {
        self.open.remove(&id);
    }

    pub(super) fn landed(&mut self, kind: KindId, now: Timestamp) {
        self.landed.insert(kind, now);
    }

    /// A turn has ended in a failed request, which it would like to retry at `due`.
    pub(super) fn failed(&mut self, id: Id, cause: Cause, due: Timestamp, now: Timestamp) {
        let owed = self.open.get(&id).map_or(now, |(owed, _)| *owed);
        let (owed, first_failure) = self.take(id).map_or((owed, now), |earlier| {
            (earlier.owed, if earlier.cause == cause { earlier.first_failure } else { now })
        });
        self.lines.join(id, cause.clone(), due, now);
        self.failed.insert(id, Failed { cause, owed, first_failure });
    }

    /// An object has got through. Gives the others that should now be tried at once.
    pub(super) fn passed(&mut self, id: Id) -> Vec<Id> {
        self.take(id).map(|failed| self.lines.release(&failed.cause)).unwrap_or_default()
    }

    pub(super) fn has_failed(&self, id: Id) -> bool {
        self.failed.contains_key(&id)
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.take(id);
    }

    fn take(&mut self, id: Id) -> Option<Failed> {
        self.lines.leave(&id);
        self.open.remove(&id);
        self.failed.remove(&id)
    }

    /// An object whose retry has come.
    pub(super) fn pop(&mut self, now: Timestamp) -> Option<Id> {
        self.lines.pop(now)
    }

    pub(super) fn next_try(&self) -> Option<Timestamp> {
        self.lines.next_try()
    }

    /// The work that is older than `limit` while its first request has had no answer.
    pub(super) fn unanswered(&self, limit: Duration, now: Timestamp) -> Option<Stall> {
        let slow = self.open.iter().filter(|(id, (_, began))| {
            elapsed(*began, now) >= SLOW_ANSWER.min(limit) && !self.failed.contains_key(id)
        });
        Stall::of(slow.map(|(id, (owed, _))| (*id, *owed)), now).filter(|it| it.age >= limit)
    }

    /// The failures that are the operator's trouble, and that have held work up for `limit`.
    pub(super) fn failures(&self, limit: Duration, now: Timestamp) -> Vec<Stall> {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (id, failed) in &self.failed {
            by_cause.entry(&failed.cause).or_default().push((*id, failed));
        }
        let stalls = by_cause.into_iter().filter_map(|((kind, culprit), struck)| {
            let is_common = struck.len() >= MANY;
            let landed = self.landed.get(kind);
            let is_ours = |failed: &Failed| match culprit {
                Culprit::Rights(_) | Culprit::Server => true,
                Culprit::Unknown => is_common || landed <= Some(&failed.first_failure),
                Culprit::Rule(_) => is_common,
            };
            let ours = struck.iter().filter(|(_, failed)| is_ours(failed));
            let stall = Stall::of(ours.map(|(id, failed)| (*id, failed.owed)), now)?;
            // No wait brings a missing right.
            (stall.age >= limit || matches!(culprit, Culprit::Rights(_))).then_some(stall)
        });
        stalls.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: KindId = KindId(0);
    const LIMIT: Duration = Duration::from_secs(10);

    fn at(ms: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_millis(ms)
    }

    fn webhook(name: &str) -> Culprit {
        Culprit::Rule(Some(name.to_owned()))
    }

    fn struck(culprit: &Culprit, objects: usize, due: u64) -> Stalls {
        let mut stalls = Stalls::default();
        (0..objects).for_each(|id| stalls.failed(id, (KIND, culprit.clone()), at(due), at(0)));
        stalls
    }

    /// How many retries a minute has, if each fails and then asks for this backoff.
    fn retries(objects: usize, backoff: u64) -> usize {
        let (mut stalls, mut retries) = (struck(&Culprit::Server, objects, backoff), 0);
        for now in 1..=60_000 {
            while let Some(id) = stalls.pop(at(now)) {
                stalls.failed(id, (KIND, Culprit::Server), at(now + backoff), at(now));
                retries += 1;
            }
        }
        retries
    }

    #[test]
    fn a_line_is_retried_neither_too_often_nor_too_seldom() {
        assert_eq!([retries(500, 0), retries(1, 1000), retries(50, 300_000)], [600, 60, 30]);
    }

    #[test]
    fn successes_empty_their_own_line_in_a_few_rounds() {
        let mut stalls = struck(&webhook("a"), 500, 300_000);
        stalls.failed(500, (KIND, webhook("b")), at(0), at(0));
        let (mut going, mut rounds) = (vec![7], Vec::new());
        while !going.is_empty() {
            rounds.push(going.len());
            going = going.into_iter().flat_map(|id| stalls.passed(id)).collect();
        }
        assert_eq!(rounds, [1, 2, 4, 8, 16, 32, 64, 128, 245]);
        assert_eq!((stalls.pop(at(100)), stalls.next_try()), (Some(500), None));
    }

    #[test]
    fn whose_trouble_it_is_depends_on_its_cause_and_on_how_many_it_strikes() {
        for (culprit, objects, others_land, alarmed_at) in [
            (Culprit::Rights(None), 1, true, Some(0)),
            (Culprit::Server, 1, true, Some(10)),
            (Culprit::Unknown, 1, false, Some(10)),
            (Culprit::Unknown, MANY - 1, true, None),
            (Culprit::Unknown, MANY, true, Some(10)),
            (webhook("a"), MANY - 1, false, None),
            (webhook("a"), MANY, true, Some(10)),
        ] {
            let mut stalls = struck(&culprit, objects, 0);
            stalls.landed(KIND, at(others_land.into()));
            let alarmed = |second: &u64| !stalls.failures(LIMIT, at(second * 1000)).is_empty();
            assert_eq!((0..60).find(alarmed), alarmed_at, "{objects} with {culprit:?}");
        }
    }

    #[test]
    fn the_age_of_work_runs_through_the_queue_the_request_and_the_retries() {
        let mut stalls = Stalls::default();
        stalls.open(1, at(0), at(6000));
        assert_eq!(stalls.unanswered(LIMIT, at(9000)), None);
        let stall = |seconds| Stall { objects: 1, oldest: 1, age: Duration::from_secs(seconds) };
        assert_eq!(stalls.unanswered(LIMIT, at(10_000)), Some(stall(10)));

        stalls.failed(1, (KIND, Culprit::Server), at(12_000), at(11_000));
        stalls.open(1, at(12_000), at(12_000));
        assert_eq!(stalls.failures(LIMIT, at(30_000)), [stall(30)]);
        assert_eq!(stalls.unanswered(LIMIT, at(30_000)), None);
        stalls.passed(1);
        assert_eq!(stalls.failures(LIMIT, at(30_000)), []);
    }
}
