//! The task that holds Leases, and the worker that it directs.

use std::{fmt, sync::Arc};

use hearken_watch::Watch;
use kube_client::Client;

use crate::{ElectorBuilder, Ownership, driver, store::Store};

/// Whatever does the work. For each shard the calls go `acquired`, perhaps `drain`, then `lost`.
///
/// They run in the task that renews the Leases, so none may block.
pub trait Worker: Sync {
    /// Work on `shard` may begin. Another replica may have been writing until a moment ago.
    fn acquired(&self, shard: u32);

    /// Start nothing new on `shard`, and complete once what is under way has finished.
    ///
    /// The shard stays held and renewed meanwhile. The future is dropped at the
    /// [drain timeout](ElectorBuilder::drain_timeout), or if the shard is lost first.
    fn drain(&self, shard: u32) -> impl Future<Output = ()> + Send;

    /// Cancel whatever is left on `shard`, at once. It follows a completed drain too.
    ///
    /// [`Ownership::holds`] is already false.
    fn lost(&self, shard: u32);
}

/// One replica's part in an election. Clones are the same replica.
#[derive(Clone)]
pub struct Elector(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) namespace: String,
    pub(crate) store: Store,
    pub(crate) watch: Watch,
    pub(crate) on_stall: Arc<dyn Fn() + Send + Sync>,
    pub(crate) ownership: Ownership,
    pub(crate) running: tokio::sync::Mutex<()>,
}

impl Elector {
    /// Begins the settings for `operator`, whose replicas meet in the Leases of `namespace`.
    ///
    /// `client` must not be one whose writes are fenced by [`Ownership::holds`].
    pub fn builder(
        client: Client,
        namespace: impl Into<String>,
        operator: impl Into<String>,
    ) -> ElectorBuilder {
        ElectorBuilder::new(client, namespace.into(), operator.into())
    }

    /// Tells what this replica holds. It works before, between and during runs.
    pub fn ownership(&self) -> Ownership {
        self.0.ownership.clone()
    }

    /// Takes part until `stop` completes; then drains its shards, releases them and returns.
    ///
    /// Stopping takes at most the drain timeout plus two thirds of the renew deadline, whatever the
    /// API server does. Failures are retried for ever, and told by [`Ownership::status`].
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
