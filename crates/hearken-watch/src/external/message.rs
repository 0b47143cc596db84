//! What passes between a stream of the caller's own and its monitor.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{Event, TroubleKind, Verb, monitor::Shared};

/// An item of the stream behind an [`ExternalWatch`](crate::ExternalWatch).
///
/// Each takes effect only after the consumer has taken the events before it, and has polled again.
#[derive(Debug)]
#[non_exhaustive]
pub enum Message {
    /// An event, which is passed on as it is.
    Event(Event),
    /// The stream has yielded everything that happened before the checkpoint was taken. This sets
    /// [`proven_at`](crate::Status::proven_at), and answers the catch-ups asked for until then.
    Current(Checkpoint),
    /// After the checkpoint was taken, the kind was found not to be served. The stream must first
    /// yield its objects as vanished.
    ///
    /// This counts as [`Current`](Self::Current), so repeat it within the bound. It also turns
    /// [`synced`](crate::Status::synced) false and starts a trouble, until the next [`Event::Synced`].
    NotServed(Checkpoint),
    /// The stream is not following the cluster. This starts a trouble, or updates its cause.
    Failing {
        /// The cause.
        kind: TroubleKind,
        /// The request that fails.
        verb: Verb,
        /// More about the cause. It is logged, so it must hold no secret.
        detail: String,
    },
    /// The trouble is over.
    Recovered,
}

impl From<Event> for Message {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

/// A moment that a stream can later prove it has reached, from [`Checkpoints::take`].
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    pub(super) at: Instant,
    /// The highest catch-up ticket that had been handed out by then.
    pub(super) ticket: u64,
}

/// Gives a stream its [`Checkpoint`]s, and tells it when somebody waits for one.
#[derive(Debug)]
pub struct Checkpoints {
    shared: Arc<Shared>,
    /// The ticket of the latest checkpoint.
    covered: u64,
}

impl Checkpoints {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, covered: 0 }
    }

    /// Marks this moment. Take a checkpoint *before* the read that is to prove it.
    pub fn take(&mut self) -> Checkpoint {
        self.covered = self.shared.state.lock().ticket;
        Checkpoint { at: Instant::now(), ticket: self.covered }
    }

    /// Resolves once [`Monitor::catch_up`](crate::Monitor::catch_up) has been called since the
    /// latest checkpoint was taken. Cancel-safe.
    ///
    /// A stream need not use this. A catch-up then waits for the stream's next regular proof.
    pub async fn requested(&mut self) {
        while self.shared.state.lock().ticket == self.covered {
            self.shared.wake.notified().await;
        }
    }
}
