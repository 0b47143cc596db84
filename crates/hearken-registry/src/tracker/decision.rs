//! What a tracker is told, and what it answers.

use std::fmt;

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
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Situation<'a> {
    /// The time.
    pub now: Timestamp,
    /// Where the object stands.
    pub presence: Presence,
    /// Whether the object with this uid was seen being deleted.
    pub was_deleted: &'a dyn Fn(&str) -> bool,
}

impl Situation<'_> {
    /// A served object at this time, with no deletions seen.
    pub fn at(now: Timestamp) -> Self {
        Self { now, presence: Presence::Served, was_deleted: &|_| false }
    }
}

impl fmt::Debug for Situation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}", self.presence, self.now)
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
