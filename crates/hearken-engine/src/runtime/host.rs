//! One object in one term: what its calls and its daemons need of the engine.

use std::sync::Arc;

use futures::{FutureExt as _, future::BoxFuture};
use hearken_registry::{Call, Cause, Object};
use hearken_watch::RawObject;
use jiff::Timestamp;
use kube_client::Client;
use kube_core::ApiResource;
use serde_json::Value;

use super::{
    Runtime,
    children::{Children, Known},
    state::Kind,
    term::Term,
};
use crate::{
    cache::{Shared, Values},
    cluster::Api,
    deps::RelationId,
    handler::{Host, Link, Relation},
    model::{EventLevel, Key, Name, Redactor, Reply, Request, Result, Version, guard},
    report::About,
};

pub(super) struct Site {
    pub(super) runtime: Arc<Runtime>,
    pub(super) term: Arc<Term>,
    pub(super) kind: Arc<Kind>,
    pub(super) key: Key,
}

impl Site {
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

    /// Notes a version that we wrote, and has the watch look out for it.
    pub(super) fn landed(&self, Version { raw, object }: &Version) {
        let is_watched = self.kind.served.selector.accepts(object) == Ok(true);
        let task = self.runtime.work.lock(|state| {
            state.scheduler.wrote(&self.key, self.runtime.clock.now());
            is_watched.then_some(())?;
            let (key, _) = state.topology.covering(self.key.kind, raw.namespace())?;
            let task = Arc::clone(state.feeds.get(key)?);
            state.topology.feed_mut(&task.key, task.serial)?.count_write();
            Some(task)
        });
        let monitor = task.and_then(|task| task.monitor.lock().clone());
        monitor.inspect(|monitor| monitor.expect(raw.uid(), raw.resource_version()));
    }
}

/// The engine, as one call sees it.
pub(super) struct CallHost {
    site: Arc<Site>,
    object: Object,
    /// The position of the reconciler whose relations the call has, if it is that or its cleanup.
    reconciler: Option<usize>,
    is_cleanup: bool,
    children: Children,
}

impl CallHost {
    pub(super) fn new(site: &Arc<Site>, call: &Call, redactor: Redactor) -> Self {
        let kind = &site.kind.served;
        let related = matches!(call.cause, Cause::Reconcile | Cause::Cleanup);
        let reconciler = kind.set.iter().position(|handler| {
            related && handler.id == call.id() && !handler.action.relations.is_empty()
        });
        Self {
            children: Children::new(site.term.client.clone(), &kind.operator, call, redactor),
            site: Arc::clone(site),
            object: call.object.clone(),
            reconciler,
            is_cleanup: call.cause == Cause::Cleanup,
        }
    }

    /// Shows `each` the relations of the call.
    fn for_links<T>(&self, each: impl FnMut(&Link) -> Option<T>) -> Vec<T> {
        let Some(reconciler) = self.reconciler else { return Vec::new() };
        let catalog = self.site.runtime.work.lock(|state| Arc::clone(&state.catalog));
        let links = catalog
            .links
            .iter()
            .filter(|it| it.dependent.id == self.site.key.kind && it.handler == reconciler);
        links.filter_map(each).collect()
    }

    /// Notes what the object refers to, before the call can read any of it.
    pub(super) fn note_references(&self) -> Result<()> {
        let noted = self.for_links(|link| {
            let Relation::Refers(references) = &*link.relation else { return None };
            Some(guard(|| references(&self.object)).flatten().map(|names| {
                let keys = names.into_iter().map(|name| link.source.key(name));
                self.site
                    .runtime
                    .work
                    .lock(|state| state.deps.refers(&self.site.key, RelationId(link.id), keys));
            }))
        });
        noted.into_iter().collect()
    }

    /// The relation through which the call owns a kind, and that kind's key for a name.
    fn owning<T>(&self, resource: &ApiResource, then: impl Fn(&Link) -> T) -> Option<T> {
        let owns = |link: &Link| {
            matches!(*link.relation, Relation::Owns) && link.source.resource == *resource
        };
        self.for_links(|link| owns(link).then(|| then(link))).pop()
    }

    /// What the watches have shown of the object's children, if the handler owns their kind. Any
    /// that they have yet to show will wake the reconciler again. A cleanup may have no next call.
    fn known_children(&self, resource: &ApiResource) -> Option<Known> {
        let Site { runtime, key, .. } = &*self.site;
        let known = |link: &Link| {
            runtime.work.lock(|state| Known {
                names: state.deps.children(key, self.object.uid(), RelationId(link.id)),
                complete: state.topology.covering(link.source.id, key.name.namespace()).is_some(),
            })
        };
        self.owning(resource, known).filter(|_| !self.is_cleanup)
    }

    pub(super) async fn prune(&self) -> Result<()> {
        self.children.prune(|resource| self.known_children(resource)).await
    }

    pub(super) fn has_children(&self) -> bool {
        self.children.has_sets()
    }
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
            &self.object,
            level,
            reason,
            message,
        );
    }

    fn adopted(&self, resource: &ApiResource, name: Name) {
        let Site { runtime, key, .. } = &*self.site;
        self.owning(resource, |link| {
            let child = link.source.key(name.clone());
            runtime.work.lock(|state| state.deps.writes(key, RelationId(link.id), child));
        });
    }

    fn apply(
        &self,
        resource: ApiResource,
        namespaced: bool,
        children: Vec<(Name, Value)>,
    ) -> BoxFuture<'_, Result<Vec<RawObject>>> {
        let known = self.known_children(&resource).map(|known| known.names).unwrap_or_default();
        // Noted afterwards too: a list that ends during the write takes the first note away.
        let written =
            move |resource: &ApiResource, name: &Name| self.adopted(resource, name.clone());
        self.children.apply(resource, namespaced, children, known, written).boxed()
    }
}
