//! When an object is worked on next, and why not now. Health, metrics and explanations read these.

use std::{collections::BTreeMap, time::Duration};

use hearken_registry::Setback;
use jiff::Timestamp;

use super::{Culprit, Key, KindId};

/// How urgent some work is, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// A change that is known to be unhandled.
    Fresh,
    /// What a first list found, and retries and timers that are due.
    Backlog,
    /// Resumes.
    Idle,
}

impl Class {
    pub(crate) const ALL: [Self; 3] = [Self::Fresh, Self::Backlog, Self::Idle];

    pub(crate) fn as_str(self) -> &'static str {
        ["fresh", "backlog", "idle"][self as usize]
    }
}

/// How a turn ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wait {
    pub(crate) next: Next,
    /// Why work that is owed is not being done. Without one, nothing is owed before `next`.
    pub(crate) trouble: Option<Trouble>,
}

/// When the object wants its next turn, unless news of it comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Next {
    /// Never.
    #[default]
    Idle,
    /// As soon as its place in the queue comes.
    Turn(Class),
    At(Timestamp),
    /// Once the caches are whole, and this replica may work.
    Admission(Class),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Trouble {
    pub(crate) reason: Reason,
    pub(crate) detail: String,
    /// For a failed request, what is at fault, unless that is the object itself.
    pub(crate) culprit: Option<Culprit>,
    /// For a handler that is held back, its attempts.
    pub(crate) setback: Option<Box<Setback>>,
}

/// Why an object waits. Where several hold, the latest in this list is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    /// It no longer matches, and keeps the finalizer for a cleanup that it is owed.
    Left,
    /// A handler waits for something.
    Waiting,
    /// Something that it depends on cannot be watched.
    Unwatched,
    /// A handler or a filter has failed, and will be retried.
    Failing,
    /// Its calls keep causing more calls.
    Slowed,
    GaveUp,
    /// It has the annotation, or the whole engine is paused.
    Paused,
    /// Its content or its state cannot be read.
    Parked,
    /// It waits for a cache, for its kind, or for an earlier object of its name.
    Blocked,
    /// A request for it has failed.
    WriteFailing,
}

impl Reason {
    /// The state of an object that has no trouble, and then of those that have.
    pub(crate) const STATES: [&str; 11] = [
        "ok",
        "left",
        "waiting",
        "unwatched",
        "failing",
        "slowed",
        "gave_up",
        "paused",
        "parked",
        "blocked",
        "write_failing",
    ];

    /// Its position in [`STATES`](Self::STATES).
    pub(crate) fn state(self) -> usize {
        match self {
            Self::Left => 1,
            Self::Waiting => 2,
            Self::Unwatched => 3,
            Self::Failing => 4,
            Self::Slowed => 5,
            Self::GaveUp => 6,
            Self::Paused => 7,
            Self::Parked => 8,
            Self::Blocked => 9,
            Self::WriteFailing => 10,
        }
    }

    pub(crate) fn as_str(self) -> &'static str {
        Self::STATES[self.state()]
    }

    pub(crate) fn because(self, detail: impl Into<String>) -> Trouble {
        Trouble { reason: self, detail: detail.into(), culprit: None, setback: None }
    }
}

/// The state of all objects at one moment.
#[derive(Default)]
pub(crate) struct Load {
    pub(crate) objects: usize,
    /// For each kind, how many objects of ours are in each of [`Reason::STATES`].
    pub(crate) states: BTreeMap<KindId, [usize; Reason::STATES.len()]>,
    /// For each class, how many wait for a turn, and for how long the first has.
    pub(crate) queues: [(usize, Duration); 3],
    /// The failing requests that are the operator's trouble, by cause, with that cause.
    pub(crate) failing: Vec<(Late, String)>,
    /// The requests that have gone without an answer for too long.
    pub(crate) unanswered: Option<Late>,
}

/// Objects whose work is late for one cause, and the one that has waited longest.
pub(crate) struct Late {
    pub(crate) objects: usize,
    pub(crate) oldest: Key,
    pub(crate) age: Duration,
}

/// `time + wait`, where a wait past the end of time means never.
pub(crate) fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Zero if `to` comes first.
pub(crate) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}
