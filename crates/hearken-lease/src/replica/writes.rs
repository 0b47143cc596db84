//! Paces the writes to each Lease: one at a time, and never in a hot loop.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::{
    format::{Notes, Record},
    names::Key,
    timings::Timings,
};

/// A write that succeeds only if the Lease is still `base`, or still absent if there is none.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) key: Key,
    pub(crate) op: Op,
    pub(crate) base: Option<Record>,
    pub(crate) notes: Notes,
    pub(crate) sent: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// Take or renew it.
    Hold,
    Release,
    Delete,
}

#[derive(Debug)]
pub(crate) enum Reply {
    /// It was written, and this is the Lease now.
    Done(Option<Record>),
    /// It was not what we thought, and this is the Lease now.
    Conflict(Option<Record>),
    /// It may or may not have been written.
    Failed(Failure),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) verb: &'static str,
    pub(crate) code: Option<u16>,
    pub(crate) cause: String,
}

#[derive(Debug, Default)]
struct Pace {
    in_flight: bool,
    /// The earliest that anything is written, after a failure or a conflict.
    pause: Option<Instant>,
    renew_at: Option<Instant>,
    /// The latest failure, and how many came in a row.
    failed: Option<(Failure, u32)>,
}

#[derive(Debug, Default)]
pub(super) struct Writes(BTreeMap<Key, Pace>);

impl Writes {
    /// Which of the `wanted` writes go out now. Failures of those no longer wanted are forgotten.
    pub(super) fn admit(&mut self, wanted: BTreeMap<Key, Op>, now: Instant) -> Vec<(Key, Op)> {
        self.0.retain(|key, pace| {
            pace.in_flight || wanted.contains_key(key) || pace.pause.is_some_and(|at| now < at)
        });
        let due = |(key, op): &(Key, Op)| {
            let pace = self.0.entry(key.clone()).or_default();
            let not_before = pace.pause.max(pace.renew_at.filter(|_| *op == Op::Hold));
            let go = !pace.in_flight && not_before.is_none_or(|at| at <= now);
            pace.in_flight |= go;
            go
        };
        wanted.into_iter().filter(due).collect()
    }

    pub(super) fn settle(&mut self, write: &Write, reply: &Reply, timings: &Timings, now: Instant) {
        let pace = self.0.entry(write.key.clone()).or_default();
        let failures = pace.failed.take().map_or(0, |(_, count)| count);
        *pace = Pace::default();
        match reply {
            Reply::Done(_) if write.op == Op::Hold => {
                pace.renew_at = Some(write.sent + timings.retry)
            }
            Reply::Done(_) => {}
            Reply::Conflict(_) => pace.pause = Some(now + timings.retry / 10),
            Reply::Failed(failure) => {
                pace.pause = Some(write.sent + timings.retry);
                pace.failed = Some((failure.clone(), failures.saturating_add(1)));
            }
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.0.values().all(|pace| !pace.in_flight)
    }

    /// A refusal, or else a failure that a retry did not cure.
    pub(super) fn failure(&self) -> Option<&Failure> {
        let failed = || self.0.values().filter_map(|pace| pace.failed.as_ref());
        let refused = failed().find(|(failure, _)| failure.code == Some(403));
        refused.or_else(|| failed().find(|(_, count)| *count > 1)).map(|(failure, _)| failure)
    }

    pub(super) fn alarms(&self) -> impl Iterator<Item = Instant> {
        self.0.values().flat_map(|pace| [pace.pause, pace.renew_at]).flatten()
    }
}
