//! The entries of a webhook configuration.
//!
//! Every default is spelled out as the API server stores it, so that any difference is drift.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::Selector;
use serde_json::{Value, json};

use crate::{FailurePolicy, SideEffects, Webhooks, handler::Spec, phase::Phase};

pub(crate) fn webhooks(webhooks: &Webhooks, phase: Phase, namespace: &str) -> Vec<Value> {
    let specs = webhooks.hooks.iter().map(|hook| &hook.spec).filter(|spec| spec.phase == phase);
    specs.map(|spec| entry(webhooks, spec, namespace)).collect()
}

fn entry(webhooks: &Webhooks, spec: &Spec, namespace: &str) -> Value {
    let mut entry = json!({
        "name": format!("{}.{}", spec.id, webhooks.name),
        "clientConfig": webhooks.address.client_config(namespace, &spec.path()),
        "rules": [{
            "apiGroups": [spec.resource.group],
            "apiVersions": [spec.resource.version],
            "resources": resources(spec),
            "operations": spec.operations,
            "scope": "*",
        }],
        "objectSelector": selector(&spec.labels),
        "namespaceSelector": selector(&spec.namespaces),
        "matchPolicy": "Equivalent",
        "failurePolicy": match spec.failure_policy {
            FailurePolicy::Fail => "Fail",
            FailurePolicy::Ignore => "Ignore",
        },
        "sideEffects": match spec.side_effects {
            SideEffects::None => "None",
            SideEffects::NoneOnDryRun => "NoneOnDryRun",
        },
        "timeoutSeconds": spec.timeout.as_secs(),
        "admissionReviewVersions": ["v1"],
    });
    if spec.phase == Phase::Mutating {
        entry["reinvocationPolicy"] = if spec.reinvoke { "IfNeeded" } else { "Never" }.into();
    }
    if !spec.conditions.is_empty() {
        let condition = |(name, cel): &_| json!({ "name": name, "expression": cel });
        entry["matchConditions"] = spec.conditions.iter().map(condition).collect();
    }
    entry
}

fn resources(spec: &Spec) -> Vec<String> {
    let plural = &spec.resource.plural;
    // The API server refuses others beside the wildcard, which matches the main resource too.
    if spec.subresources.iter().any(|name| name == "*") {
        return vec![format!("{plural}/*")];
    }
    let path = |name: &String| format!("{plural}/{name}").trim_end_matches('/').to_owned();
    spec.subresources.iter().map(path).collect()
}

fn selector(selector: &Selector) -> LabelSelector {
    let selector = LabelSelector::from(selector.clone());
    LabelSelector {
        match_expressions: selector.match_expressions.filter(|all| !all.is_empty()),
        match_labels: selector.match_labels.filter(|all| !all.is_empty()),
    }
}
