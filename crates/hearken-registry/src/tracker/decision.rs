//! What a tracker is told, and what it answers.

use jiff::Timestamp;
use serde_json::Value;

use crate::{Call, DecodeError, StateError};

/// Where an object stands with the operator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presence {
    /// It exists, and filters decide which handlers apply.
    #[default]
    Served,
    /// It exists, but outside what the operator serves: no handler applies.
    OutOfScope,
    /// It no longer exists; the version given is the last one known.
    Gone,
}

/// What a tracker cannot tell from the object itself.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Situation<'a> {
    /// The time.
    pub now: Timestamp,
    /// Where the object stands.
    pub presence: Presence,
    /// Names what the caller serves, if the object could go [out of that](Presence::OutOfScope) and
    /// return. One that does with the finalizer on is marked with it, to be found after a restart.
    pub scope: Option<&'a str>,
    /// The object's `managedFields` as compact JSON, or nothing. They tell whether somebody other
    /// than the operator has written the stored record, and are read only if that has changed.
    pub managed_fields: &'a str,
}

impl Situation<'_> {
    /// A served object at this time.
    pub fn at(now: Timestamp) -> Self {
        Self { now, presence: Presence::Served, scope: None, managed_fields: "" }
    }
}

/// What an object needs next.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Decision {
    /// A merge patch of state and finalizers, to land before any call is made. It is only right
    /// for the version decided on, so it needs a precondition.
    pub write: Option<Value>,
    /// The calls that are due, in order.
    pub calls: Vec<Call>,
    /// The positions of the daemons that should be running.
    pub daemons: Vec<usize>,
    /// When the next call comes due, if the object does not change.
    pub wake_at: Option<Timestamp>,
    /// Whether the object is paused.
    pub paused: bool,
    /// The worst that holds back a handler which has work to do.
    pub setback: Option<Setback>,
    /// Whether the finalizer stays only for handlers that the object no longer matches.
    pub left: bool,
    /// Whether something would be lost if the caller forgot the object now: it has our finalizer,
    /// or a handler has work to do, now or later.
    pub owes: bool,
    /// Whether this decision has taken the object for a restored backup. Only the first can.
    pub restored: bool,
    /// Whether this decision has found that somebody took the record out of the status. It goes to
    /// the annotation from now on.
    pub dropped_from_status: bool,
}

/// Why a handler has not finished its work. It lasts until an attempt succeeds, or an edit comes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setback {
    /// The handler's position in its set.
    pub handler: usize,
    /// How bad it is.
    pub kind: SetbackKind,
    /// Its last error, or what it waits for.
    pub message: String,
    /// When its first attempt at this version began.
    pub since: Option<Timestamp>,
    /// When it is tried again, unless it has given up.
    pub retry_at: Option<Timestamp>,
}

/// The ways to be held back, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SetbackKind {
    /// It waits for something, and nothing is wrong.
    Waiting,
    /// It has failed, and will be retried.
    Failing,
    /// It has given up.
    GaveUp,
}

/// Why nothing can be done for an object until it is changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Parked {
    /// Its stored state cannot be used.
    #[error(transparent)]
    State(#[from] StateError),
    /// It does not fit a handler's type.
    #[error(transparent)]
    Undecodable(#[from] DecodeError),
}
