//! Keeps the catalog of kinds in step with what the cluster serves.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    Runtime,
    state::{Catalog, Kind},
};
use crate::{
    cluster::Discovery,
    handler::Callback,
    model::{BoxError, KindId, Verify},
    topology::Resolved,
};

/// Discovery cannot be watched, and following CRDs would take a cluster-wide right. Any account
/// may make a round, which is two requests with empty answers while nothing has changed.
const WHILE_MISSING: Duration = Duration::from_secs(3);
const OTHERWISE: Duration = Duration::from_secs(15);
/// Where discovery is not aggregated, a round takes a request for each version of each group.
const FOR_EACH_REQUEST: Duration = Duration::from_millis(200);

pub(super) async fn discover(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    let (handlers, work) = (runtime.setup.registry.handlers(), &runtime.work);
    let exact =
        handlers.iter().all(|handler| matches!(handler.kind, hearken_registry::Kind::Exact(..)));
    // It holds the kinds' ids, which must outlast a restart of this task.
    let mut resolver = runtime.resolver.lock().await;
    let mut discovery = Discovery::default();
    loop {
        let offers =
            if exact { Ok(Vec::new()) } else { discovery.offers(&runtime.connection).await };
        let mut resolution = resolver.resolve(handlers, offers.as_deref());
        let catalog = work.lock(|state| Arc::clone(&state.catalog));
        if let Some(offers) = offers.as_ref().ok().filter(|_| resolver.is_open(handlers)) {
            resolution.await_discovery(offers, |id| catalog.kinds.contains_key(&id));
        }
        let missing = resolution.problems.values().any(Option::is_some);
        work.lock(|state| state.discovery = resolution.problems);
        // Without a first answer, a kind could start with only some of its handlers.
        if offers.is_ok() {
            runtime.adopt_kinds(&catalog, resolution.kinds, resolution.missing_cache);
        }

        if exact {
            return std::future::pending().await;
        }
        let troubled = || {
            work.lock(|state| {
                state.topology.main_feeds(None).any(|(_, feed)| feed.trouble.is_some())
            })
        };
        let (mut waited, open) = (Duration::ZERO, resolver.is_open(handlers));
        let pause = FOR_EACH_REQUEST * discovery.cost();
        while waited < pause || !(missing || (open && waited >= OTHERWISE) || troubled()) {
            sleep(WHILE_MISSING).await;
            waited += WHILE_MISSING;
        }
    }
}

impl Runtime {
    /// An object keeps its place when its kind changes, so it never has two calls at once.
    fn adopt_kinds(
        &self,
        old: &Catalog,
        kinds: Vec<Resolved<Callback>>,
        missing_cache: Option<String>,
    ) {
        let (mut new, mut changed) = (Catalog::default(), Vec::new());
        for Resolved { id, resource, scope, handlers } in kinds {
            let served = self.setup.serve(id, resource, scope, handlers);
            let is_same = |kind: &&Arc<Kind>| {
                kind.served.resource == served.resource && kind.served.has_same_handlers(&served)
            };
            let kind = old.kinds.get(&id).filter(is_same).cloned().unwrap_or_else(|| {
                changed.push(id);
                Arc::new(Kind { served: Arc::new(served), inline_status: false.into() })
            });
            new.kinds.insert(id, kind);
        }
        new.links = self
            .setup
            .links(&Vec::from_iter(new.kinds.values().map(|kind| Arc::clone(&kind.served))));
        // A relation learns whom its objects name only as they are delivered.
        let relinked = new
            .links
            .iter()
            .filter(|link| changed.contains(&link.dependent.id) && !link.source.given);
        let restarted: Vec<KindId> =
            relinked.map(|link| link.source.id).chain(changed.clone()).collect();

        self.work.replan(|state| {
            let now = self.clock.now();
            for (id, before) in old.kinds.iter().filter(|(id, _)| changed.contains(id)) {
                match new
                    .kinds
                    .get(id)
                    .is_some_and(|kind| kind.served.has_same_handlers(&before.served))
                {
                    true => state.scheduler.verify_all(*id, None, Verify::Outdated, now),
                    false => state.scheduler.reset_kind(*id, now),
                }
            }
            state.topology.set_kinds(
                new.kinds.values().map(|kind| &*kind.served),
                &restarted,
                missing_cache,
            );
            state.catalog = Arc::new(new);
        });
    }
}
