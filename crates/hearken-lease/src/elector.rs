//! The task that holds Leases.
//!
//! A process that starts after a holder has died waits a whole Lease duration from its own start.

use std::{fmt, sync::Arc};

use crate::{
    Ownership, Worker,
    driver::{self, Inner},
};

/// One replica's part in an election. Clones are the same replica.
#[derive(Clone)]
pub struct Elector(pub(crate) Arc<Inner>);

impl Elector {
    /// Tells what this replica holds. It works before, between and during runs.
    pub fn ownership(&self) -> Ownership {
        self.0.ownership.clone()
    }

    /// Takes part until `stop` completes; then drains its shards, releases them and returns.
    ///
    /// Stopping takes at most one and a half drain timeouts plus two thirds of the renew deadline,
    /// whatever the API server does. Failures are retried for ever, and told by [`Ownership::status`].
    ///
    /// If the future is dropped, the worker loses every shard at once and the Leases are left to
    /// expire. It can be run again afterwards; a second run at the same time waits for the first.
    pub async fn run(&self, worker: &impl Worker, stop: impl IntoFuture) {
        let mut stop = std::pin::pin!(stop.into_future());
        let _running = tokio::select! {
            biased;
            _ = &mut stop => return,
            running = self.0.running.lock() => running,
        };
        driver::run(&self.0, worker, stop).await;
    }
}

impl fmt::Debug for Elector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elector").field("holder", &self.0.store.me).finish_non_exhaustive()
    }
}
