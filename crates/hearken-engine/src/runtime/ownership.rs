//! Beginning and ending terms, as the owner of the Leases asks.

use std::sync::Arc;

use kube_client::Client;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Runtime, term::Term};
use crate::{
    cache::Values,
    cluster::Fence,
    handler::Signal,
    model::{Name, StopReason},
};

impl Runtime {
    pub(super) fn shard_of(&self, name: &Name) -> u32 {
        self.ownership
            .as_ref()
            .map_or(0, |ownership| ownership.shard_of(name.namespace(), name.name()))
    }

    pub(super) fn term(&self, shard: u32) -> Option<Arc<Term>> {
        self.work.lock(|state| state.terms.get(&shard).cloned())
    }

    pub(crate) fn acquire(&self, shard: u32) {
        self.release(shard);
        let lost = CancellationToken::new();
        let (ownership, ended) = (self.ownership.clone(), lost.clone());
        let holds: Fence = Arc::new(move || {
            !ended.is_cancelled() && ownership.as_ref().is_none_or(|o| o.holds(shard))
        });
        let connection = self.connection.fenced(Arc::clone(&holds));
        let client = connection.client(Some(self.redactor.clone()));
        let (values, closing, work) = (Values::default(), Signal::default(), TaskTracker::new());
        self.work.replan(|state| {
            let epoch = state.topology.next_epoch();
            let term = Term { epoch, connection, client, values, closing, lost, work, holds };
            state.terms.insert(shard, Arc::new(term));
            state.scheduler.begin_term(shard, self.clock.now());
        });
    }

    /// Starts no more work on a shard, and completes once what is running has ended.
    pub(crate) async fn drain(&self, shard: u32, reason: StopReason) {
        if let Some(term) = self.term(shard) {
            term.closing.raise(reason);
            term.work.close();
            term.work.wait().await;
        }
    }

    /// Cancels all work on a shard at once.
    pub(crate) fn release(&self, shard: u32) {
        let Some(term) = self.term(shard) else { return };
        self.name_abandoned(|its| its == shard);
        term.lost.cancel();
        term.work.close();
        self.work.change(|state| {
            state.cancelled.push((shard, term.work.clone()));
            state.cancelled.retain(|(_, work)| !work.is_empty());
            state.terms.remove(&shard);
            state.scheduler.end_term(shard, self.clock.now());
        });
    }

    /// Completes once nothing is left running of the past terms of a shard.
    pub(crate) async fn ended(&self, shard: u32) {
        let cancelled = self.work.lock(|state| state.cancelled.clone());
        for (its, work) in cancelled {
            if its == shard {
                work.wait().await;
            }
        }
    }

    /// Logs the work on these shards that would be lost if it ended now, and so will be repeated.
    pub(super) fn name_abandoned(&self, is_ending: impl Fn(u32) -> bool) {
        let lost = self.work.lock(|state| {
            let unrecorded = state.scheduler.unrecorded(is_ending).into_iter();
            Vec::from_iter(unrecorded.filter_map(|key| {
                let kind = state.catalog.kinds.get(&key.kind)?;
                let writes = || {
                    kind.served
                        .set
                        .writes()
                        .then(|| format!("the writes to {} {}", kind.served, key.name))
                };
                state.describe_call(&key).map(|(call, _)| call).or_else(writes)
            }))
        });
        lost.iter().for_each(|work| tracing::warn!(work, "abandoned, to be done again later"));
    }

    /// Runs `work` in each term of a shard, outside pauses. Completes only with its error.
    pub(crate) async fn while_owning<E, Fut>(&self, shard: u32, work: impl Fn(Client) -> Fut) -> E
    where
        Fut: Future<Output = Result<(), E>>,
    {
        loop {
            let is_open =
                |term: &&Arc<Term>| term.closing.reason().is_none() && !term.lost.is_cancelled();
            let term = self.work.until(|state| {
                state.terms.get(&shard).filter(is_open).filter(|_| state.pause.is_none()).cloned()
            });
            let term = term.await;
            let _drain_waits = term.work.token();
            tokio::select! {
                biased;
                _ = term.closing.wait() => {}
                () = term.lost.cancelled() => {}
                () = self.work.until(|state| state.pause.as_ref().map(drop)) => {}
                Err(error) = work(term.client.clone()) => return error,
            }
        }
    }
}
