//! How a call ended, and what follows from that.

use std::time::Duration;

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It succeeded.
    Done {
        /// When a reconciler wants to run again.
        requeue: Option<Duration>,
    },
    /// It is not finished, and nothing is wrong.
    Waiting {
        /// What it waits for.
        message: String,
        /// When to look again.
        delay: Duration,
    },
    /// It failed, and may succeed later.
    Failed {
        /// The error.
        message: String,
        /// When to retry, in place of the backoff.
        delay: Option<Duration>,
    },
    /// It failed because the operator lacks a right. That is not the handler's fault, so its limit
    /// of attempts does not apply, and a run of these counts as one failure at most.
    Denied {
        /// The error.
        message: String,
        /// When to retry, in place of the backoff.
        delay: Option<Duration>,
    },
    /// It failed, and will until the object changes.
    Permanent {
        /// The error.
        message: String,
    },
}

impl Outcome {
    /// Plain success.
    pub fn done() -> Self {
        Self::Done { requeue: None }
    }

    /// A failure that is retried with backoff.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::Failed { message: message.into(), delay: None }
    }

    /// Whether something is wrong.
    pub fn is_failure(&self) -> bool {
        self.uses_attempt() || matches!(self, Self::Denied { .. })
    }

    /// Whether it counts towards the handler's limit of attempts.
    pub fn uses_attempt(&self) -> bool {
        matches!(self, Self::Failed { .. } | Self::Permanent { .. })
    }

    /// The error, or what the handler waits for.
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::Done { .. } => None,
            Self::Waiting { message, .. }
            | Self::Failed { message, .. }
            | Self::Denied { message, .. }
            | Self::Permanent { message } => Some(message),
        }
    }
}

/// What follows from an [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The handler has finished on this version.
    Done,
    /// It runs again after this long, or as soon as the object is edited.
    RetryIn(Duration),
    /// It does not run again until the object is edited or a retry is requested.
    GiveUp,
}
