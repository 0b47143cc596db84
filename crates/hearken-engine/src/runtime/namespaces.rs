//! Keeps the topology's namespaces up to date, and says when one that was asked for is not there.

use std::{collections::BTreeSet, sync::Arc};

use futures::StreamExt as _;
use hearken_watch::Event;
use k8s_openapi::api::core::v1::Namespace;
use kube_core::ApiResource;

use super::{Runtime, state::State};
use crate::{
    cluster::{Api, send},
    model::BoxError,
};

/// The log names this many.
const MOST_NAMED: usize = 50;

/// A terminating namespace is served until it is gone, since its objects still need their
/// finalizers released.
pub(super) async fn follow(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    let (scope, work) = (&runtime.setup.namespaces, &runtime.work);
    if let Some(fixed) = scope.fixed(runtime.client.default_namespace()) {
        work.replan(|state| state.topology.set_namespaces(fixed.clone()));
        runtime.synced().await;
        for name in scope.literal().into_iter().flatten() {
            runtime.check_exists(name).await;
        }
        return std::future::pending().await;
    }
    let watch = runtime.watches.watch(ApiResource::erase::<Namespace>(&())).metadata_only();
    let (mut events, monitor) = watch.labels(scope.selector().unwrap_or_default()).start();
    work.lock(|state| state.scope = Some(monitor));

    let (mut served, mut synced, mut unmatched) = (BTreeSet::new(), false, Vec::new());
    while let Some(event) = events.next().await {
        let changed = match event {
            Event::Applied { object, .. } => {
                scope.includes(object.name()) && served.insert(object.name().to_owned())
            }
            Event::Deleted { object, .. } => served.remove(object.name()),
            Event::Vanished { name, .. } => served.remove(&name),
            Event::Synced => !std::mem::replace(&mut synced, true),
            _ => false,
        };
        if !(changed && synced) {
            continue;
        }
        work.replan(|state| {
            state.topology.set_namespaces(served.iter().cloned().map(Some).collect())
        });
        let namespaces =
            Vec::from_iter(served.iter().take(MOST_NAMED).map(String::as_str)).join(" ");
        tracing::info!(count = served.len(), namespaces, "serving namespaces");
        let known = std::mem::replace(&mut unmatched, scope.unmatched(&served));
        for pattern in unmatched.iter().filter(|pattern| !known.contains(pattern)) {
            tracing::warn!(pattern, "no namespace matches; any that comes to match will be served");
        }
    }
    Err("the stream of namespaces ended".into())
}

impl Runtime {
    /// Completes once every watch has delivered a whole list, or is excused.
    pub(crate) async fn synced(&self) {
        let is_found = |state: &State| state.discovery.values().all(Option::is_none);
        self.work
            .until(|state| (is_found(state) && state.topology.is_synced()).then_some(()))
            .await;
    }

    /// The API server lists a namespace that does not exist as an empty one.
    async fn check_exists(&self, namespace: &str) {
        let mut feeds = self.work.lock(|state| Vec::from_iter(state.feeds.values().cloned()));
        feeds.retain(|feed| feed.shared || feed.key.namespace.as_deref() == Some(namespace));
        let is_empty = !feeds.iter().any(|feed| feed.has_any(namespace));
        let Some(kind) = feeds.first().filter(|_| is_empty).map(|feed| &feed.kind) else { return };
        // A right to list that is not cluster-wide comes from a RoleBinding, in a namespace that exists.
        if !Api::new(&self.connection, &kind.resource).may_list(None).await {
            return;
        }
        let Ok(request) =
            http::Request::get(format!("/api/v1/namespaces/{namespace}")).body(Vec::new())
        else {
            return;
        };
        match send(&self.connection, request).await {
            Err(failure) if failure.is(404) => {
                tracing::warn!(
                    namespace,
                    "this namespace does not exist; it will be served if it is created"
                );
            }
            Err(failure) if failure.is(403) => {
                tracing::warn!(
                    namespace,
                    "nothing is found in this namespace, and it may not exist: check its name"
                );
            }
            _ => {}
        }
    }
}
