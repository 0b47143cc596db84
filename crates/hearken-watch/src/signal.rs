//! A number that only grows, and that tasks can wait on.
//!
//! tokio's `watch` channel would do, but it wakes its receivers in a random order that no seed
//! controls. This wakes them in the order in which they began to wait.

use std::{
    mem,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub(crate) struct Signal {
    value: AtomicU64,
    grew: Notify,
}

impl Signal {
    pub(crate) fn get(&self) -> u64 {
        self.value.load(Ordering::SeqCst)
    }

    pub(crate) fn increment(&self) {
        self.value.fetch_add(1, Ordering::SeqCst);
        self.grew.notify_waiters();
    }

    pub(crate) fn raise_to(&self, value: u64) {
        if self.value.fetch_max(value, Ordering::SeqCst) < value {
            self.grew.notify_waiters();
        }
    }

    /// Waits until the number is above `floor`, and returns it. Cancel-safe.
    pub(crate) async fn above(&self, floor: u64) -> u64 {
        loop {
            // Made before the check, so that a change between the two is not missed.
            let grew = self.grew.notified();
            match self.get() {
                value if value > floor => return value,
                _ => grew.await,
            }
        }
    }
}

/// Follows the changes of a [`Signal`], from the moment that it is made.
pub(crate) struct Listener {
    signal: Arc<Signal>,
    seen: u64,
}

impl Listener {
    pub(crate) fn new(signal: &Arc<Signal>) -> Self {
        Self { signal: Arc::clone(signal), seen: signal.get() }
    }

    /// Waits for a change that has not been seen yet. Cancel-safe.
    pub(crate) async fn changed(&mut self) {
        self.seen = self.signal.above(self.seen).await;
    }

    /// Whether there is a change that had not been seen yet.
    pub(crate) fn take_change(&mut self) -> bool {
        let value = self.signal.get();
        mem::replace(&mut self.seen, value) < value
    }
}
