//! The signal that asks a child to finish.

use std::{pin::Pin, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// Tells one run of a child that it should finish. Await it, or call [`wait`](Self::wait).
#[derive(Clone, Debug)]
pub struct Stop(Arc<Signal>);

#[derive(Debug, Default)]
struct Signal {
    deadline: Mutex<Option<Instant>>,
    changed: Notify,
}

impl Stop {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Completes once the stop has been requested. Cancel safe.
    pub async fn wait(&self) {
        self.earlier_than(None).await;
    }

    /// Whether the stop has been requested.
    pub fn is_requested(&self) -> bool {
        self.deadline().is_some()
    }

    /// When the child will be aborted, or `None` until the stop is requested.
    ///
    /// It can move earlier, as when a shutdown overtakes a removal, but never later.
    pub fn deadline(&self) -> Option<Instant> {
        *self.0.deadline.lock()
    }

    pub(crate) fn request(&self, by: Instant) {
        let mut deadline = self.0.deadline.lock();
        *deadline = Some(deadline.map_or(by, |known| known.min(by)));
        drop(deadline);
        self.0.changed.notify_waiters();
    }

    /// Waits for a deadline other than the one that the caller knows.
    pub(crate) async fn earlier_than(&self, known: Option<Instant>) -> Instant {
        loop {
            // Made before the check, so that a request between the two is not missed.
            let changed = self.0.changed.notified();
            match self.deadline() {
                Some(deadline) if Some(deadline) != known => return deadline,
                _ => changed.await,
            }
        }
    }
}

impl IntoFuture for Stop {
    type Output = ();
    type IntoFuture = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.wait().await })
    }
}
