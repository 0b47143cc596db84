//! One object in one term: what its worker and its daemons need of the engine.

use std::{sync::Arc, time::Duration};

use hearken_registry::Object;
use tokio::{sync::Notify, time::sleep};

use super::{Runtime, state::Kind, term::Term};
use crate::{
    cluster::Api,
    model::{Key, Reply, Request, Version},
    report::About,
};

/// Work that has turned to another cluster is slow once it has gone on for this long. Until then it
/// keeps its worker, so that a cluster which answers quickly gets no more calls than there are workers.
const SLOW_IF_REMOTE: Duration = Duration::from_millis(100);

pub(super) struct Site {
    pub(super) runtime: Arc<Runtime>,
    pub(super) term: Arc<Term>,
    pub(super) kind: Arc<Kind>,
    pub(super) key: Key,
    /// Tells that the work has turned to another cluster.
    pub(super) went_remote: Notify,
}

impl Site {
    /// Completes when the turn should give up its worker.
    pub(super) async fn becomes_slow(self: Arc<Self>) {
        tokio::select! {
            biased;
            () = sleep(self.runtime.setup.settings.slow_after) => {}
            () = async { self.went_remote.notified().await; sleep(SLOW_IF_REMOTE).await } => {}
        }
    }

    pub(super) fn about<'a>(&'a self, object: &'a Object) -> About<'a> {
        About { kind: &self.kind.served.label, object, client: &self.term.client }
    }

    /// Makes a request about the object, in the API version that its kind now has. The server
    /// may quote what it refuses, so that goes through `redact`.
    pub(super) async fn perform(
        &self,
        request: Request,
        redact: impl FnOnce(&str) -> String,
    ) -> Reply {
        let current =
            self.runtime.work.lock(|state| state.catalog.kinds.get(&self.key.kind).cloned());
        let resource = &current.as_ref().unwrap_or(&self.kind).served.resource;
        let mut reply =
            Api::new(&self.term.connection, resource).perform(&self.key.name, request).await;
        if let Reply::Failed(failure) = &mut reply {
            failure.message = redact(&failure.message);
            tracing::debug!(error = failure.to_string(), "a request failed");
        }
        reply
    }

    /// Notes a version that we wrote, and has the watch look out for it. Says whether a watch should
    /// show it soon.
    pub(super) fn landed(&self, Version { raw, object }: &Version) -> bool {
        let is_watched = self.kind.served.selector.accepts(object) == Ok(true);
        let feed = self.runtime.work.lock(|state| {
            state.scheduler.wrote(&self.key, self.runtime.clock.now());
            is_watched.then_some(())?;
            state.topology.count_work(&self.key);
            let (key, feed) = state.topology.covering(self.key.kind, raw.namespace())?;
            Some((Arc::clone(state.feeds.get(key)?), feed.listed && feed.trouble.is_none()))
        });
        let Some((task, is_following)) = feed else { return false };
        let monitor = task.monitor.lock().clone();
        monitor.inspect(|monitor| monitor.expect(raw.uid(), raw.resource_version()));
        is_following
    }
}
