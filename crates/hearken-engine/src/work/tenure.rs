//! One period of owning one shard.

use std::sync::Arc;

use kube_client::Client;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Handle, Shared, StopReason,
    cluster::{Fence, Gate},
    context::{Access, Signal},
    core::Core,
    name::Name,
};

/// Says which replica may work on what. The engine learns of changes through its
/// [`Handle`](crate::Handle), and asks here at the moment that it acts.
pub trait Ownership: Send + Sync {
    /// The shard that an object belongs to.
    fn shard_of(&self, namespace: Option<&str>, name: &str) -> u32;

    /// Whether this replica owns the shard right now. It must not block.
    fn holds(&self, shard: u32) -> bool;

    /// The name of the replica that owns the shard, if it is known. It is only for explanations.
    fn holder(&self, _shard: u32) -> Option<String> {
        None
    }
}

pub(crate) struct Tenure {
    pub(crate) epoch: u64,
    pub(crate) access: Arc<Access>,
    pub(crate) gate: Gate,
    /// Raised when no more work should start.
    pub(super) closing: Signal,
    /// Cancelled when all work must end at once.
    pub(super) lost: CancellationToken,
    pub(super) work: TaskTracker,
    holds: Fence,
}

impl Tenure {
    /// Whether a call may start. After a pause of the process, the clock knows before any task.
    pub(super) fn is_open(&self) -> bool {
        self.closing.reason().is_none() && (self.holds)()
    }

    /// Completes once all work has ended.
    pub(crate) async fn close(&self, reason: StopReason) {
        self.closing.raise(reason);
        self.work.close();
        self.work.wait().await;
    }
}

pub(crate) fn acquire(core: &Core, shard: u32) {
    let lost = CancellationToken::new();
    let (ownership, ended) = (core.ownership.clone(), lost.clone());
    let holds: Fence = Arc::new(move || {
        !ended.is_cancelled() && ownership.as_ref().is_none_or(|o| o.holds(shard))
    });
    let fenced = core.ownership.as_ref().map(|_| core.gate.fenced(Arc::clone(&holds)));
    let client = fenced.as_ref().map_or_else(|| core.client.clone(), Gate::client);
    let mut epoch = 0;
    core.plan.epoch.send_modify(|last| {
        *last += 1;
        epoch = *last;
    });
    let tenure = Tenure {
        epoch,
        access: Arc::new(Access { client, derived: Shared::default() }),
        gate: fenced.unwrap_or_else(|| core.gate.clone()),
        closing: Signal::default(),
        lost,
        work: TaskTracker::new(),
        holds,
    };
    core.board.acquire(shard, tenure);
    // For those who wait for the tenure itself.
    core.plan.epoch.send_modify(|_| {});
}

impl Handle {
    /// Runs `work` each time that this replica comes to own a shard, with a client that can write
    /// only meanwhile, and cancels it when that ends. Completes only with an error of `work`.
    #[doc(hidden)]
    pub async fn while_owning<E, Fut>(&self, shard: u32, work: impl Fn(Client) -> Fut) -> E
    where
        Fut: Future<Output = Result<(), E>>,
    {
        let mut acquisitions = self.0.plan.epoch.subscribe();
        loop {
            let open =
                self.0.board.tenure(shard).filter(|tenure| tenure.closing.reason().is_none());
            let Some(tenure) = open else {
                let _sender_outlives_us = acquisitions.changed().await;
                continue;
            };
            let _drain_waits = tenure.work.token();
            tokio::select! {
                biased;
                _ = tenure.closing.wait() => {}
                () = tenure.lost.cancelled() => {}
                Err(error) = work(tenure.access.client.clone()) => return error,
            }
        }
    }
}

impl Core {
    pub(crate) fn shard_of(&self, name: &Name) -> u32 {
        self.ownership
            .as_ref()
            .map_or(0, |ownership| ownership.shard_of(name.namespace(), name.name()))
    }
}
