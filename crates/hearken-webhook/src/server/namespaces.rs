//! Whether a review is for a namespace that is served.
//!
//! The configuration says so too, but it may be another version's, or hand-written.

use std::collections::{BTreeMap, HashMap};

use kube_client::Client;
use kube_core::{SelectorExt as _, params::ListParams};
use parking_lot::Mutex;
use tokio::time::{Duration, Instant, timeout};

use crate::{
    Scope,
    api::Object,
    handler::{Posted, Spec},
};

/// How long a namespace that had the scope's labels is taken to have them still.
const REMEMBERED: Duration = Duration::from_secs(60);

pub(super) struct Namespaces {
    scope: Scope,
    client: Client,
    /// When each was last seen to be served. That one is not served is never remembered: it may
    /// have been labelled since, and its objects would then get past the handlers.
    served: Mutex<HashMap<String, Instant>>,
}

impl Namespaces {
    pub(super) fn new(scope: Scope, client: Client) -> Self {
        Self { scope, client, served: Mutex::default() }
    }

    pub(super) async fn serve(&self, spec: &Spec, review: &Posted) -> bool {
        let Some(namespace) = review.namespace() else { return true };
        if !self.scope.includes(namespace, &spec.namespaces) {
            return false;
        }
        let Some(selector) = self.scope.labels() else { return true };
        if review.resource.group.is_empty() && review.resource.resource == "namespaces" {
            return review.labels().is_none_or(|labels| selector.matches(&labels));
        }
        if self.served.lock().get(namespace).is_some_and(|seen| seen.elapsed() < REMEMBERED) {
            return true;
        }
        // Without an answer the API server is believed, and the handler keeps most of its time.
        let Ok(Some(labels)) = timeout(spec.timeout / 4, self.labels_of(namespace)).await else {
            return true;
        };
        let is_served = selector.matches(&labels);
        if is_served {
            let mut served = self.served.lock();
            served.retain(|_, seen| seen.elapsed() < REMEMBERED);
            served.insert(namespace.to_owned(), Instant::now());
        }
        is_served
    }

    /// With a list, which an operator that follows labels has the right to anyway.
    async fn labels_of(&self, namespace: &str) -> Option<BTreeMap<String, String>> {
        let only = ListParams::default().fields(&format!("metadata.name={namespace}"));
        let found = Object::namespaces().list(&self.client, &only).await;
        let found = found
            .inspect_err(|cause| tracing::debug!(%cause, "cannot read a namespace's labels"))
            .ok()?;
        let found = found.iter().find(|it| it["metadata"]["name"] == namespace)?;
        hearken_json::from_value(&found["metadata"]["labels"]).ok()
    }
}
