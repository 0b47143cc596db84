//! The engine, as one call sees it.

use std::sync::{Arc, OnceLock};

use futures::{FutureExt as _, future::BoxFuture};
use hearken_registry::{Call, Cause};
use jiff::Timestamp;
use kube_client::Client;
use kube_core::ApiResource;

use super::{
    clusters::Visits,
    related::{Declared, Relatives, Tracker},
    site::Site,
};
use crate::{
    cache::{Shared, Values},
    deps::RelationId,
    handler::{Context, Host, Link, Related, Relation, UNDECLARED_CLUSTERS},
    model::{ClusterSecret, EventLevel, Inventory, Name, Redactor, Result, guard},
};

pub(super) struct CallHost {
    site: Arc<Site>,
    call: Arc<Call>,
    redactor: Redactor,
    /// The reconciler's relations, if the call is its own or its cleanup's.
    links: Vec<Link>,
    /// What it depends on that has woken it, if anything has.
    pub(super) woken_by: Option<Arc<str>>,
    /// Most calls have no children and read nothing.
    relatives: OnceLock<Relatives>,
    visits: Visits,
}

impl CallHost {
    pub(super) fn new(site: &Arc<Site>, call: &Arc<Call>, redactor: Redactor) -> Self {
        let Site { runtime, kind, key, .. } = &**site;
        let reconciler = kind.served.set.iter().position(|handler| {
            is_level_triggered(call)
                && handler.id == call.id()
                && !(handler.action.relations.is_empty() && handler.action.channels.is_empty())
        });
        let mut woken_by = None;
        let links = reconciler.map(|reconciler| {
            let why = if call.is_scheduled() { "its schedule" } else { "the object itself" };
            runtime.work.lock(|state| {
                woken_by = state.deps.call_begins(
                    &(key.clone(), reconciler),
                    why,
                    !call.steps().is_empty(),
                );
                let links = state.catalog.links.iter();
                links
                    .filter(|it| it.dependent.id == key.kind && it.handler == reconciler)
                    .cloned()
                    .collect()
            })
        });
        let (site, call) = (Arc::clone(site), Arc::clone(call));
        Self {
            site,
            call,
            redactor,
            links: links.unwrap_or_default(),
            woken_by,
            relatives: OnceLock::new(),
            visits: Visits::default(),
        }
    }

    /// Notes what the object refers to, before the call can read any of it.
    pub(super) fn note_references(&self) -> Result<()> {
        for link in &self.links {
            let Relation::Refers(references) = &*link.relation else { continue };
            let names = guard(|| references(&self.call.object)).flatten()?;
            let keys = names.into_iter().map(|name| link.source.key(name));
            let Site { runtime, key, .. } = &*self.site;
            runtime.work.lock(|state| state.deps.refers(key, RelationId(link.id), keys));
        }
        Ok(())
    }

    /// Ends the call, with this result of the handler's.
    pub(super) async fn finish<T>(&self, cx: &Context, result: Result<T>) -> Result<T> {
        let result = self.visits.finish(cx, result, !self.links.is_empty());
        let inventory = || self.call.object.annotation(&Inventory::key(self.operator()));
        let has_inventory = is_level_triggered(&self.call) && inventory().is_some();
        match self.relatives.get().is_some() || !self.links.is_empty() || has_inventory {
            true => self.relatives().finish(cx, result).await,
            false => result,
        }
    }

    fn relatives(&self) -> &Relatives {
        self.relatives.get_or_init(|| {
            let (kind, call) = (&self.site.kind.served, &self.call);
            let types = |is_wanted: fn(&Relation) -> bool| {
                let links = self.links.iter().filter(|link| is_wanted(&link.relation));
                links.map(|link| link.source.as_type()).collect()
            };
            let declared = is_level_triggered(call).then(|| Declared {
                owns: types(|relation| matches!(relation, Relation::Owns)),
                reads: types(|relation| matches!(relation, Relation::Reads)),
                has_cleanup: kind
                    .set
                    .iter()
                    .any(|it| it.cause == Cause::Cleanup && it.id == call.id()),
                writes: kind.set.writes(),
            });
            let client = Arc::new(self.site.term.connection.clone());
            Relatives::new(client, &kind.operator, call, self.redactor.clone(), declared)
                .tracked_by(Tracker::new(&self.site, call, self.links.clone()))
        })
    }
}

fn is_level_triggered(call: &Call) -> bool {
    matches!(call.cause, Cause::Reconcile | Cause::Cleanup)
}

impl Host for CallHost {
    fn operator(&self) -> &str {
        &self.site.runtime.setup.name
    }

    fn shared(&self) -> &Shared {
        &self.site.runtime.shared
    }

    fn client(&self) -> Client {
        self.site.term.client.clone()
    }

    fn per_term(&self) -> &Values {
        &self.site.term.values
    }

    fn now(&self) -> Timestamp {
        self.site.runtime.clock.now()
    }

    fn post(&self, level: EventLevel, reason: &str, message: &str) {
        self.site.runtime.reporter.recorder.post(
            &self.site.term.client,
            &self.call.object,
            level,
            reason,
            message,
        );
    }

    fn adopted(&self, resource: &ApiResource, name: Name) {
        let Site { runtime, key, .. } = &*self.site;
        let owns = |link: &&Link| matches!(*link.relation, Relation::Owns);
        if let Some(link) =
            self.links.iter().filter(owns).find(|it| it.source.resource == *resource)
        {
            let child = link.source.key(name);
            runtime.work.lock(|state| state.deps.writes(key, RelationId(link.id), child));
        }
    }

    fn related(&self) -> &dyn Related {
        self.relatives()
    }

    fn cluster(&self, secret: ClusterSecret) -> BoxFuture<'_, Result<Client>> {
        async move {
            let Self { site, call, links, visits, .. } = self;
            if !site.kind.served.set[call.handler].action.uses_clusters {
                return Err(UNDECLARED_CLUSTERS.into());
            }
            let tracked = links.first().map(|it| ((site.key.clone(), it.handler), self.related()));
            let client = visits.client(site, call, tracked, self.redactor.clone(), secret).await;
            client.map_err(|error| visits.postpone(error, !links.is_empty()))
        }
        .boxed()
    }
}
