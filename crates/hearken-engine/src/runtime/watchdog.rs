//! Once a second, looks at what changes without an event: troubles, ages, and which further feeds
//! objects have come to need.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use hearken_supervisor::Fatal;
use hearken_watch::TroubleKind;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Runtime, state::State};
use crate::{
    model::{BoxError, Version},
    object::looks_changed,
    report::{Check, lockout, own_checks},
    schedule::Unsorted,
    topology::{FeedKey, FeedTrouble, Role},
};

const TICK: Duration = Duration::from_secs(1);
/// How often a lasting 403 leads to a new login, in case the source now has a better identity.
const RELOGIN: Duration = Duration::from_secs(15);
/// How many objects are unpacked for sorting before the lock is let go.
const SORTED_AT_ONCE: usize = 64;
/// A warning names this many objects.
const MOST_NAMED: usize = 20;

/// Ends the operator once it has been locked out too long.
pub(super) async fn watch_over(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    let (settings, mut alarmed) = (&runtime.setup.settings, HashSet::new());
    let mut last_login: Option<Instant> = None;
    loop {
        sleep(TICK).await;
        runtime.abandon_unreachable();
        runtime.work.replan(|state| {
            note_troubles(state, runtime.clock.now());
            state.scheduler.expire_losses(runtime.clock.now());
            let due = state.denials.due(runtime.clock.now());
            state.retry_denied(due, runtime.clock.now());
            state.topology.set_needs(state.scheduler.outside().iter(), state.deps.demand());
        });

        let snapshot = runtime.snapshot();
        for Check { name, problem } in own_checks(&snapshot, settings) {
            match problem {
                Some(cause) if alarmed.insert(name.clone()) => {
                    tracing::warn!(check = name, cause, "not ready")
                }
                None if alarmed.remove(&name) => tracing::info!(check = name, "in order again"),
                _ => {}
            }
        }
        let forbidden = lockout(&snapshot, settings).map_err(Fatal::new)?;
        if forbidden && last_login.is_none_or(|at| at.elapsed() >= RELOGIN) {
            last_login = Some(Instant::now());
            runtime.watches.sources.on_forbidden.iter().for_each(|hook| hook());
        }
        runtime.sort_backlog().await;
    }
}

/// Tells the topology how each feed is doing.
fn note_troubles(state: &mut State, now: Timestamp) {
    for task in state.feeds.values() {
        // Under the lock, or the end of a list could come between the look and the note.
        let Some((status, feed)) =
            task.status().zip(state.topology.feed_mut(&task.key, task.serial))
        else {
            continue;
        };
        feed.listed &= status.synced;
        let was_forbidden = feed.is_forbidden();
        feed.trouble = status.trouble.map(|trouble| FeedTrouble {
            text: trouble.to_string(),
            forbidden: trouble.kind == TroubleKind::Forbidden,
            excused: trouble.quiet,
        });
        if task.key.role == Role::Demanded && feed.is_forbidden() != was_forbidden {
            let dependencies =
                state.deps.dependencies(task.key.kind, task.key.namespace.as_deref());
            let dependents = dependencies.iter().flat_map(|key| state.deps.dependents(key));
            dependents.for_each(|(key, _)| state.scheduler.poke(&key, now));
        }
    }
}

impl Runtime {
    /// Lets go of the objects in each namespace that is neither served nor open to us any more.
    fn abandon_unreachable(&self) {
        let closed: BTreeSet<String> = self.work.lock(|State { scheduler, topology, .. }| {
            let unserved = scheduler
                .outside()
                .iter()
                .filter(|key| topology.covering(key.kind, key.name.namespace()).is_none());
            let forbidden = unserved.filter(|key| {
                let feed = topology.feeds().get(&FeedKey::new(
                    Role::Leftovers,
                    key.kind,
                    key.name.namespace(),
                ));
                scheduler.is_forbidden(key) || feed.is_some_and(|feed| feed.is_forbidden())
            });
            forbidden.filter_map(|key| key.name.namespace().map(str::to_owned)).collect()
        });
        for namespace in closed {
            let mut left = Vec::new();
            for kind in self.kinds().into_iter().filter(|kind| !kind.given) {
                let abandoned = self
                    .work
                    .change(|state| state.scheduler.abandon(kind.id, &namespace, self.clock.now()));
                let is_marked = |raw| Version::parse(raw).is_ok_and(|it| kind.is_marked(&it));
                let marked = abandoned
                    .into_iter()
                    .filter_map(|(key, raw)| raw.is_none_or(is_marked).then_some(key));
                left.extend(marked.map(|key| format!("{kind}/{}", key.name.name().escape_debug())));
            }
            if !left.is_empty() {
                let (count, objects) = (left.len(), left[..left.len().min(MOST_NAMED)].join(" "));
                tracing::warn!(
                    namespace,
                    count,
                    objects,
                    "this namespace is no longer served and we may not enter it, so these objects keep \
                     our finalizer or state; to remove those, run the command `release -n {namespace}`"
                );
            }
        }
    }

    /// Finds the objects in a slow first list that show a change, so that they go first.
    async fn sort_backlog(&self) {
        loop {
            let now = self.clock.now();
            let (catalog, objects) =
                self.work.lock(|State { catalog, scheduler, topology, .. }| {
                    let is_outpaced = |key: &_| topology.is_outpaced(key);
                    (Arc::clone(catalog), scheduler.unsorted(SORTED_AT_ONCE, is_outpaced, now))
                });
            if objects.is_empty() {
                return;
            }
            for Unsorted { key, raw, had_owner, since } in objects {
                if catalog
                    .kinds
                    .get(&key.kind)
                    .is_some_and(|kind| looks_changed(&kind.served, raw, had_owner, now))
                {
                    self.work.change(|state| state.scheduler.promote(&key, since));
                }
            }
            tokio::task::yield_now().await;
        }
    }
}
