//! What the machine is told, and what it answers.

use std::{sync::Arc, time::Duration};

use hearken_registry::{Call, FieldPath, Outcome, Parked, Verdict};
use hearken_watch::RawObject;
use jiff::Timestamp;

use crate::model::{
    Edits, Error, EventType, Eviction, Failure, FinishedStep, Notice, Reply, Request, StopReason,
    Verify, Version, Wait,
};

/// Something that has happened.
pub(crate) enum Input {
    /// A watch has news of this object.
    Noticed(Notice),
    /// Another object has its name. `last` is what the watch showed of this one before that.
    Replaced {
        last: Option<RawObject>,
    },
    Verify(Verify),
    /// Before this term, it lost some of our marks between these two versions.
    Stripped {
        marked: RawObject,
        bare: RawObject,
    },
    /// For the raw event handlers. With no object, it is about the last known version.
    Event(EventType, Option<RawObject>),
    /// Something that the reconciler at this position depends on has changed. `by` names it.
    Woken {
        handler: usize,
        by: Arc<str>,
    },
    /// The answer to [`Step::Request`].
    Replied(Reply),
    /// The running call wants its edits written now, and then the step that it has finished.
    Flush {
        edits: Edits,
        step: Option<FinishedStep>,
    },
    /// The running call has ended.
    Returned {
        outcome: Outcome,
        edits: Edits,
    },
    /// A daemon, or its hook, has ended without being told to stop.
    DaemonEnded {
        handler: usize,
        outcome: Outcome,
    },
}

/// How things stand around the object at each step.
#[derive(Default)]
pub(crate) struct Conditions {
    /// Its namespace is no longer served.
    pub(crate) out_of_scope: bool,
    /// Its kind is optional, and the cluster lacks it.
    pub(crate) excused: bool,
    /// No call may start: a cache is not whole, or this replica may not work.
    pub(crate) held: bool,
    /// The engine is paused, which comes with `held`. Daemons stop, and nothing is written but the
    /// results of calls that had begun.
    pub(crate) paused: bool,
    /// Why something that it depends on cannot be watched.
    pub(crate) unwatched: Option<String>,
    /// An edit that has waited this long behind a call is reported.
    pub(crate) patience: Duration,
}

/// The one thing to do next.
pub(crate) enum Step {
    /// Answer with [`Input::Replied`].
    Request(Request),
    /// Start this call, and step again.
    Call(Invocation),
    /// Let the call run. Step again when it flushes or returns, on news, or at `until`.
    Continue { until: Option<Timestamp>, stop: Option<StopReason> },
    /// Answer the call's flush. Edits that may yet be written go back to it.
    Flushed(Result<(), (Error, Edits)>),
    /// Drop the call, which then has no result.
    Cancel(StopReason),
    /// Start a task for this, and step again.
    StartDaemon(Invocation),
    /// Stop the daemons at these positions, and step again once they have ended.
    StopDaemons(Vec<usize>, StopReason),
    /// The turn is over.
    Wait(Wait),
    /// The turn is over, and nothing is owed or will be.
    Forget,
}

#[derive(Clone)]
pub(crate) struct Invocation {
    /// Shared by the machine, the driver and the handler's context.
    pub(crate) call: Arc<Call>,
    pub(crate) purpose: Purpose,
}

#[derive(Clone)]
pub(crate) enum Purpose {
    Handler,
    Event(EventType),
    /// The hook for giving up, after the handler ended so.
    Hook(Outcome),
    /// No code is called: only its conditions are written.
    Announcement,
}

/// Something for the log, the metrics or the Events.
pub(crate) enum Report {
    Concluded {
        call: Arc<Call>,
        outcome: Outcome,
        verdict: Verdict,
    },
    Trouble {
        reason: &'static str,
        message: String,
    },
    /// A write has landed as this version, which the watch should deliver.
    Wrote(Version),
    /// The server dropped this field from a write.
    Pruned(FieldPath),
    /// The state goes to the annotation, though it belongs in the status.
    NotInStatus(Eviction),
    /// The object has left, and keeps the finalizer.
    FinalizerKept,
    /// The object has the annotation that pauses it.
    Paused,
    /// The object was taken for a restored backup.
    Restored,
}

/// Why a turn ends early.
pub(super) enum Halt {
    /// Nothing can be done until the object changes.
    Parked(&'static str, String),
    /// A request failed. What it was for is kept, and tried again.
    Request(Failure),
    /// A filter panicked.
    Filter(Error),
}

impl From<Parked> for Halt {
    fn from(parked: Parked) -> Self {
        let reason = if matches!(parked, Parked::State(_)) { "BadState" } else { "Undecodable" };
        Self::Parked(reason, parked.to_string())
    }
}
