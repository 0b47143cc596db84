//! Runs a feed that many namespaces share: while our rights allow, and taking in those that come.

use std::time::Duration;

use hearken_watch::{Monitor, TroubleKind};
use tokio::time::{Instant, sleep, timeout};

use super::{Runtime, watches::FeedTask};
use crate::{
    cluster::may_watch_everywhere,
    model::BoxError,
    topology::{FEW_NAMESPACES, Role},
};

const TICK: Duration = Duration::from_millis(500);
/// A server that takes longer is in trouble, which only the watch can report.
const REVIEW_DEADLINE: Duration = Duration::from_secs(3);
/// Between two attempts to share. It doubles, since a right that stays away was not meant to be.
const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Calls `watch`, which returns once it is forbidden, whenever we seem to have the right to.
pub(super) async fn while_allowed<Fut>(
    runtime: &Runtime,
    feed: &FeedTask,
    watch: impl Fn() -> Fut,
) -> Result<(), BoxError>
where
    Fut: Future<Output = Result<(), BoxError>>,
{
    let (kind, mut pause) = (feed.kind.label.as_str(), FIRST_PAUSE);
    loop {
        if seems_allowed(runtime, feed).await {
            watch().await?;
        }
        if pause == FIRST_PAUSE {
            tracing::info!(kind, "no right to watch in all namespaces, so each has its own watch");
        }
        runtime.work.replan(|state| {
            *feed.monitor.lock() = None;
            state.topology.disband(&feed.key, feed.serial);
        });
        *feed.told.lock() = None;
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Asking first spares an installation with narrow rights the warning of a forbidden watch.
async fn seems_allowed(runtime: &Runtime, feed: &FeedTask) -> bool {
    let review = may_watch_everywhere(&runtime.connection, &feed.kind.resource);
    match timeout(REVIEW_DEADLINE, review).await {
        Ok(Ok(allowed)) => allowed,
        Ok(Err(failure)) => !failure.is(403),
        Err(_) => true,
    }
}

/// Takes over from the namespaces' own feeds. Completes when the shared watch is forbidden.
pub(super) async fn admit_until_forbidden(runtime: &Runtime, shared: &FeedTask, monitor: &Monitor) {
    loop {
        sleep(TICK).await;
        let status = monitor.status();
        if status.trouble.is_some_and(|trouble| trouble.kind == TroubleKind::Forbidden) {
            return;
        }
        let joiners = runtime.work.lock(|state| {
            let keys = state.topology.joiners(&shared.key, shared.serial);
            Vec::from_iter(keys.iter().filter_map(|key| state.feeds.get(key).cloned()))
        });
        for own in joiners {
            admit(runtime, shared, &own, status.proven_at);
            tokio::task::consume_budget().await;
        }
    }
}

/// Neither feed applies an event meanwhile: one is locked, and the other runs in this task.
fn admit(runtime: &Runtime, shared: &FeedTask, own: &FeedTask, proven_at: Option<Instant>) {
    let Some(mut active) = own.active.try_lock() else { return };
    let agree = match (&*own.told.lock(), &*shared.told.lock(), &own.key.namespace) {
        (Some(own), Some(shared), Some(namespace)) => {
            // They also agree if the shared watch has yet to tell of an object that came and went.
            let is_abreast = own.last_removal <= proven_at;
            own.listed
                && shared.listed
                && is_abreast
                && own.inventory.agrees(&shared.inventory, namespace)
        }
        _ => false,
    };
    if agree
        && runtime.work.replan(|state| state.topology.join(&own.key, own.serial, shared.serial))
    {
        *active = false;
    }
}

impl Runtime {
    /// Whether what a feed says of a namespace counts. If not, it is dropped unread.
    pub(super) fn speaks_for(&self, feed: &FeedTask, namespace: Option<&str>) -> bool {
        !feed.shared || self.work.lock(|state| state.topology.is_member(feed.key.kind, namespace))
    }

    /// Whether a feed may ever be part of a hand-over to a shared one.
    pub(super) fn may_share(&self, feed: &FeedTask) -> bool {
        let fixed = || self.setup.namespaces.fixed(self.client.default_namespace());
        let may_be_many = || fixed().is_none_or(|all| all.len() > FEW_NAMESPACES);
        feed.key.role == Role::Main
            && (feed.shared || (feed.key.namespace.is_some() && may_be_many()))
    }
}
