//! A handler with its types erased.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use kube_core::{ApiResource, Selector, SelectorExt as _};
use serde_json::Value;

use super::request::{Posted, Request, Surroundings};
use crate::{Denial, FailurePolicy, Mutation, Operation, SideEffects, phase::Phase};

pub(crate) type Call =
    Arc<dyn Fn(Arc<Request>) -> BoxFuture<'static, Result<Mutation, Denial>> + Send + Sync>;

/// Which requests a handler wants, and how the API server is to call it.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) id: String,
    pub(crate) phase: Phase,
    pub(crate) resource: ApiResource,
    /// The kind that the handler's type decodes, unless it takes any.
    pub(crate) kind: Option<String>,
    pub(crate) operations: Vec<Operation>,
    pub(crate) subresources: Vec<String>,
    pub(crate) labels: Selector,
    pub(crate) namespaces: Selector,
    pub(crate) conditions: Vec<(String, String)>,
    pub(crate) failure_policy: FailurePolicy,
    pub(crate) side_effects: SideEffects,
    pub(crate) timeout: Duration,
    pub(crate) reinvoke: bool,
}

impl Spec {
    pub(crate) fn path(&self) -> String {
        format!("/{}/{}", self.phase.verb(), self.id)
    }

    /// The configuration selects requests too, but it may be another version's, or hand-written.
    fn selects(&self, request: &Request) -> bool {
        let subresource = request.subresource.as_deref().unwrap_or_default();
        let labelled = |object: &Value| {
            let labels =
                hearken_json::from_value(&object["metadata"]["labels"]).unwrap_or_default();
            !object.is_null() && self.labels.matches(&labels)
        };
        self.operations.contains(&request.operation)
            && self.subresources.iter().any(|name| name == "*" || name == subresource)
            // Either object, as in the API server: taking a label off must not evade a handler.
            && (self.labels.selects_all() || labelled(&request.new) || labelled(&request.old))
    }
}

#[derive(Clone)]
pub(crate) struct Hook {
    pub(crate) spec: Spec,
    pub(crate) call: Call,
}

impl Hook {
    /// Allows the request, with a patch that may be empty, or denies it.
    pub(crate) async fn judge(
        &self,
        posted: Posted,
        around: Surroundings,
    ) -> Result<json_patch::Patch, Denial> {
        let Spec { resource, kind, .. } = &self.spec;
        let (sent, sent_kind) = (posted.resource.clone(), posted.kind.kind.clone());
        let fits = |ours: &str, theirs: &str| ours == "*" || ours == theirs;
        if !(fits(&resource.group, &sent.group)
            && fits(&resource.version, &sent.version)
            && fits(&resource.plural, &sent.resource))
        {
            return Err(Denial::internal(format!(
                "the handler takes {} of {}, but its webhook configuration sent it {} of {}/{}",
                resource.plural, resource.api_version, sent.resource, sent.group, sent.version
            )));
        }
        let request = Arc::new(Request::parse(posted, around)?);
        if !self.spec.selects(&request) {
            return Ok(json_patch::Patch::default());
        }
        if let Some(kind) = kind.as_ref().filter(|kind| **kind != sent_kind) {
            return Err(Denial::internal(format!(
                "the handler takes a {kind}, but this subresource carries a {sent_kind}; \
                 register it with `subresource_of` or `dynamic`"
            )));
        }
        let mutation = (self.call)(Arc::clone(&request)).await?;
        // A deletion has nothing to patch, and the API server fails one that comes back patched.
        if self.spec.phase == Phase::Validating || request.new.is_null() {
            return Ok(json_patch::Patch::default());
        }
        Ok(json_patch::diff(&request.new, &mutation.apply(&request.new)?))
    }
}
