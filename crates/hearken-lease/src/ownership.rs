//! What the rest of the process may ask about its shards.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Trouble, clock::Clock, hash, suspension::Suspension};

/// Answers, from any thread, whether this replica may work on an object. Clones share their state.
#[derive(Clone, Debug)]
pub struct Ownership(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    epoch: Instant,
    /// For each shard, the nanoseconds after `epoch` at which work must end.
    deadlines: Box<[AtomicU64]>,
    suspension: Suspension,
    status: Mutex<Status>,
}

/// A replica at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// The name under which this process holds Leases.
    pub identity: String,
    /// The shards that it holds, those being drained included.
    pub held: Vec<u32>,
    /// The live replicas, sorted. With one shard standbys write nothing, so only the leader is known.
    pub members: Vec<String>,
    /// Who holds each shard, as far as this replica has seen.
    pub holders: Vec<Option<String>>,
    /// The process that it stands by for, because that has asked to
    /// [take over](crate::ElectorBuilder::take_over).
    pub taken_over_by: Option<String>,
    /// How often this replica has gained or lost a shard.
    pub transitions: u64,
    /// Whether it is running and has read the Leases.
    pub synced: bool,
    /// Why it cannot do its part, if it cannot.
    pub trouble: Option<Trouble>,
}

impl Status {
    /// Whether it works, or would if a shard came its way. A standby is ready.
    pub fn is_ready(&self) -> bool {
        self.synced && self.trouble.is_none()
    }
}

impl Ownership {
    pub(crate) fn new(identity: String, shards: u32, clock: Clock) -> Self {
        Self(Arc::new(Shared {
            epoch: Instant::now(),
            deadlines: (0..shards).map(|_| AtomicU64::new(0)).collect(),
            suspension: Suspension::new(clock),
            status: Mutex::new(Status { identity, ..Status::default() }),
        }))
    }

    /// The number of shards.
    pub fn shards(&self) -> u32 {
        self.0.deadlines.len() as u32
    }

    /// The shard of an object. It is the same in every process and release.
    pub fn shard_of(&self, namespace: Option<&str>, name: &str) -> u32 {
        hash::shard_of(namespace, name, self.shards())
    }

    /// Whether this replica may work on `shard` at this instant. It stays true during a drain.
    ///
    /// It reads the clock and takes no lock. So a process that was paused past its Lease, or whose
    /// machine has slept, gets `false` at once, before [`Worker::lost`](crate::Worker::lost) is called.
    pub fn holds(&self, shard: u32) -> bool {
        !self.0.suspension.is_unnoticed()
            && self.0.deadlines.get(shard as usize).is_some_and(|deadline| {
                let deadline = deadline.load(Ordering::Acquire);
                self.nanos(Instant::now()) < deadline
            })
    }

    /// A snapshot, for probes and metrics.
    pub fn status(&self) -> Status {
        let held = (0..self.shards()).filter(|&shard| self.holds(shard)).collect();
        Status { held, ..self.0.status.lock().clone() }
    }

    pub(crate) fn set_deadlines(&self, deadlines: impl Iterator<Item = Option<Instant>>) {
        for (slot, deadline) in self.0.deadlines.iter().zip(deadlines) {
            slot.store(deadline.map_or(0, |at| self.nanos(at)), Ordering::Release);
        }
    }

    /// Whether the machine has slept since the last call. If so, nothing is held any more.
    pub(crate) fn has_slept(&self) -> bool {
        let mut slept = false;
        self.0.suspension.notice(|| {
            self.set_deadlines(std::iter::repeat(None));
            slept = true;
        });
        slept
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        change(&mut self.0.status.lock())
    }

    fn nanos(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.0.epoch).as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_shard_lapses_with_no_task_running() {
        let (ownership, term) =
            (Ownership::new("me".into(), 2, Clock::System), Duration::from_secs(10));
        ownership.set_deadlines([None, Some(Instant::now() + term)].into_iter());
        assert_eq!([0, 1, 2].map(|shard| ownership.holds(shard)), [false, true, false]);
        tokio::time::advance(term).await;
        assert!(!ownership.holds(1) && ownership.status().held.is_empty());
    }

    #[test]
    fn a_shard_lapses_when_the_machine_has_slept() {
        let ownership = Ownership::new("me".into(), 1, Clock::System);
        let hold = || {
            ownership.set_deadlines([Some(Instant::now() + Duration::from_secs(600))].into_iter())
        };
        hold();
        assert!(!ownership.has_slept() && ownership.holds(0));
        ownership.0.suspension.imitate(60_000);
        assert!(!ownership.holds(0));
        assert!(ownership.has_slept() && !ownership.holds(0));
        hold();
        assert!(!ownership.has_slept() && ownership.holds(0));
    }
}
