//! The promises that a run can break.

use std::fmt;

/// A promise that was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which promise.
    pub rule: Rule,
    /// How.
    pub text: String,
}

/// What the oracle holds the operator to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// An object that is new, or begins to match, gets its create.
    Create,
    /// Update and field handlers end on the final value.
    Update,
    /// An object that stops matching gets its leave.
    Leave,
    /// An object that was handled before is resumed by each new owner.
    Resume,
    /// A reconciler's last call saw the final object, and the final state of what it reads.
    Reconcile,
    /// The children are those that the reconciler wants.
    Children,
    /// A stage is written only after the one before it was ready, and goes before that one does.
    Stages,
    /// A child is pruned only by a call that succeeded, reached its set and left it out.
    Prune,
    /// A child that is generated once is never replaced.
    Generated,
    /// No object is written that is somebody else's.
    Stranger,
    /// No apply is sent for a child that has neither changed nor drifted.
    Skip,
    /// Timers tick, and daemons run exactly while they should.
    Recurring,
    /// Each owner's raw event handlers hear of every object, and of its end.
    RawEvent,
    /// No object goes, or loses the finalizer, while a cleanup is owed.
    Cleanup,
    /// The finalizer and the state are there while they are needed, and no longer.
    Finalizer,
    /// No object has two calls at once.
    Overlap,
    /// No call or step repeats without a documented cause.
    Repeat,
    /// A call fits its handler, and is told the truth about the past.
    Arguments,
    /// New work has a new idempotency key, and a repeat has the same.
    Key,
    /// A typed status replaces what its handler wrote, and nothing else.
    Status,
    /// No Secret's value is in an Event, an annotation or an explanation.
    Secret,
    /// What waits is in the metrics, the Events and the explanation.
    Report,
    /// Calls and requests stop when changes stop.
    Rest,
    /// Once the faults are over, every shard is held and every replica is ready.
    Ready,
    /// None of the engine's tasks fails.
    Tasks,
    /// The operator asks only for what the model has.
    Model,
}

impl Rule {
    pub(crate) fn broken(self, text: String) -> Violation {
        Violation { rule: self, text }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.text)
    }
}
