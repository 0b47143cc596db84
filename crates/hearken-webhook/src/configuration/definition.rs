//! The entries of a webhook configuration.
//!
//! Every default is spelled out as the API server stores it, so that any difference is drift.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::{Expression, Selector};
use serde_json::{Value, json};

use super::exemptions;
use crate::{FailurePolicy, SideEffects, Webhooks, handler::Spec, phase::Phase, site::Site};

pub(crate) fn webhooks(webhooks: &Webhooks, phase: Phase, site: &Site) -> Vec<Value> {
    let specs = webhooks.hooks.iter().map(|hook| &hook.spec).filter(|spec| spec.phase == phase);
    specs.map(|spec| entry(webhooks, spec, site)).collect()
}

fn entry(webhooks: &Webhooks, spec: &Spec, site: &Site) -> Value {
    let mut entry = json!({
        "name": format!("{}.{}", spec.id, webhooks.name),
        "clientConfig": webhooks.address.client_config(&site.namespace, &spec.path()),
        "rules": [{
            "apiGroups": [spec.resource.group],
            "apiVersions": [spec.resource.version],
            "resources": resources(spec),
            "operations": spec.operations,
            "scope": "*",
        }],
        "objectSelector": selector(spec.labels.clone()),
        "namespaceSelector": selector(site.scope.selector(&spec.namespaces)),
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
    let ours = [
        ("hearken-webhook/served", site.scope.condition()),
        ("hearken-webhook/not-needed-to-start", exemptions::condition(webhooks, site, spec)),
    ];
    let ours = ours.into_iter().filter_map(|(name, cel)| Some((name.to_owned(), cel?)));
    let conditions = ours.chain(spec.conditions.iter().cloned());
    let conditions =
        Vec::from_iter(conditions.map(|(name, cel)| json!({ "name": name, "expression": cel })));
    if !conditions.is_empty() {
        entry["matchConditions"] = conditions.into();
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

/// With expressions alone: `matchLabels` is a map, which would keep one of two values for a key.
fn selector(selector: Selector) -> LabelSelector {
    let expressions = selector.into_iter().map(|expression| match expression {
        Expression::Equal(key, value) => Expression::In(key, [value].into()),
        other => other,
    });
    Selector::from_iter(expressions).into()
}
