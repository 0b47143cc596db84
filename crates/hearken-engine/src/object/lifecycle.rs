//! What is known of one object between its turns.

use std::collections::VecDeque;

use hearken_registry::{Call, Outcome, Tracker};
use hearken_watch::RawObject;
use jiff::Timestamp;

use super::{Invocation, pace::Pace};
use crate::model::{Edits, EventType, Failure, Verify};

/// Raw events that may wait for one object. Past this the newest replaces the one before it.
pub(crate) const MOST_EVENTS: usize = 64;

/// It is about one uid. An object that takes the name waits until this one is forgotten.
#[derive(Clone)]
pub(crate) struct Lifecycle {
    /// The newest version known, whether from the watch or from our own reads and writes.
    pub(crate) object: RawObject,
    pub(crate) memory: Memory,
}

/// All but the object itself, which the scheduler packs.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub(super) tracker: Tracker,
    pub(super) presence: Presence,
    /// The watch has said that it has the object, and will say when that ends.
    pub(super) watched: bool,
    pub(super) verify: Option<Verify>,
    pub(super) pace: Pace,
    /// Boxed, since an idle object has none, and there are many of those.
    pub(super) pending: Option<Box<Pending>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Presence {
    /// A read must tell whether it exists.
    #[default]
    Unknown,
    /// A filtered watch has said `DELETED`, so a read must tell whether it has only left.
    Dropped,
    Exists,
    Gone,
    /// Its kind is not served. It may well still exist, so nothing is called for its deletion.
    Unserved,
}

#[derive(Clone, Default)]
pub(super) struct Pending {
    pub(super) outbox: Option<Outbox>,
    pub(super) events: VecDeque<QueuedEvent>,
    /// What the watch showed as it lost the object, until a read has told why.
    pub(super) last_seen: Option<RawObject>,
    pub(super) daemons: Vec<Daemon>,
    /// Turns in a row that a failed request or a filter has ended.
    pub(super) setbacks: u32,
    /// The end of the server's last `Retry-After`, and the answer that had it.
    pub(super) throttled: Option<(Timestamp, Failure)>,
    /// The lasting troubles that have been reported, by the reason of their Event.
    pub(super) told: Vec<(&'static str, String)>,
}

/// A call that has ended, kept until its edits are written so that it need not run again.
#[derive(Clone)]
pub(super) struct Outbox {
    pub(super) invocation: Invocation,
    pub(super) outcome: Outcome,
    pub(super) edits: Edits,
}

#[derive(Clone)]
pub(super) struct QueuedEvent {
    pub(super) event: EventType,
    pub(super) object: RawObject,
    /// The position of the first handler that has yet to hear of it.
    pub(super) next_handler: usize,
}

/// A daemon that is wanted. It stays on the list after it returns, so that it is not restarted.
#[derive(Clone)]
pub(super) struct Daemon {
    /// Its present or next attempt.
    pub(super) call: Call,
    pub(super) phase: DaemonPhase,
}

#[derive(Clone)]
pub(super) enum DaemonPhase {
    /// It starts then, after this outcome if it has run before.
    Due(Timestamp, Option<Outcome>),
    Running(Timestamp),
    /// It has given up so, and its hook has yet to start.
    HookDue(Outcome),
    Hook(Outcome),
    /// Until the object has another fingerprint than that of the call.
    GaveUp(Outcome),
    Finished,
}

impl Daemon {
    pub(super) fn is_running(&self) -> bool {
        matches!(self.phase, DaemonPhase::Running(_))
    }
}

impl Lifecycle {
    /// An object of which nothing is known yet, not even that it exists.
    pub(crate) fn new(object: RawObject) -> Self {
        Self { object, memory: Memory::default() }
    }
}

impl Memory {
    pub(crate) fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    /// Whether nothing can be read or written of it any more.
    pub(crate) fn is_gone(&self) -> bool {
        matches!(self.presence, Presence::Gone | Presence::Unserved)
    }

    /// Whether it may exist where the watch of its kind does not see it.
    pub(crate) fn is_outside(&self) -> bool {
        !self.watched && !self.is_gone()
    }

    /// Whether a version from the watch can be ignored if it is no newer than ours.
    pub(crate) fn is_settled(&self) -> bool {
        self.watched && self.verify.is_none() && self.presence == Presence::Exists
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.watched
    }

    /// Whether a call's result has yet to be written.
    pub(crate) fn has_unrecorded_work(&self) -> bool {
        (self.outbox().is_some() || self.tracker.has_unsaved_results()) && !self.is_gone()
    }

    /// Whether the daemon at this position has a task.
    pub(crate) fn is_daemon_running(&self, handler: usize) -> bool {
        self.daemons().iter().any(|daemon| daemon.call.handler == handler && daemon.is_running())
    }

    pub(crate) fn has_running_daemons(&self) -> bool {
        self.daemons().iter().any(Daemon::is_running)
    }

    pub(super) fn outbox(&self) -> Option<&Outbox> {
        self.pending.as_ref()?.outbox.as_ref()
    }

    pub(super) fn daemons(&self) -> &[Daemon] {
        self.pending.as_ref().map_or(&[], |pending| &pending.daemons)
    }

    pub(super) fn has_events(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| !pending.events.is_empty())
    }

    pub(super) fn pending(&mut self) -> &mut Pending {
        self.pending.get_or_insert_default()
    }

    /// Frees what holds nothing.
    pub(super) fn shrink(&mut self) {
        self.pending.take_if(|pending| {
            let Pending { outbox, events, last_seen, daemons, setbacks, throttled, told } =
                &**pending;
            (outbox.is_none() && events.is_empty() && last_seen.is_none() && daemons.is_empty())
                && (*setbacks == 0 && throttled.is_none() && told.is_empty())
        });
    }
}

#[cfg(test)]
impl Memory {
    /// As it is once a call has returned, and before anything is written.
    pub(crate) fn with_unwritten_result() -> Self {
        use hearken_registry::{Cause, Handler, Kind, Object};

        let handler = Handler::new(Kind::named("xs"), Cause::Update, "u", ());
        let object = Object::new(serde_json::json!({ "apiVersion": "v1", "kind": "X" }));
        let call = Call::new(0, &handler, &object, Timestamp::UNIX_EPOCH);
        let invocation = Invocation { call: call.into(), purpose: super::Purpose::Handler };
        let outbox = Some(Outbox { invocation, outcome: Outcome::done(), edits: Edits::default() });
        Self {
            pending: Some(Box::new(Pending { outbox, ..Pending::default() })),
            ..Self::default()
        }
    }
}
