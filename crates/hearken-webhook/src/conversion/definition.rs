//! The field `spec.conversion` of a CRD. No I/O.

use hearken_registry::Conversions;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::ApiResource;
use serde_json::{Value, json};

use crate::{address::Place, api::Object};

pub(crate) fn object(name: &str) -> Object {
    let resource = ApiResource::erase::<CustomResourceDefinition>(&());
    Object { resource, namespace: None, name: name.into() }
}

/// The whole CRD, with no `caBundle`: applying it again then leaves the replicas' bundle alone.
pub(crate) fn crd(conversions: &Conversions, address: &Place, namespace: &str) -> Value {
    let mut crd = json!(conversions.crd());
    if versions(&crd).len() > 1 {
        crd["spec"]["conversion"] = conversion(address, namespace);
    }
    crd
}

pub(super) fn conversion(address: &Place, namespace: &str) -> Value {
    json!({ "strategy": "Webhook", "webhook": {
        "clientConfig": address.client_config(namespace, ""),
        "conversionReviewVersions": ["v1"],
    }})
}

pub(super) fn versions(crd: &Value) -> &[Value] {
    crd["spec"]["versions"].as_array().map_or(&[], Vec::as_slice)
}

/// Null if the CRD has none.
pub(super) fn webhook(crd: &Value) -> &Value {
    &crd["spec"]["conversion"]["webhook"]
}

/// Whether the API server calls this address, under any path. `None` stands for any namespace.
pub(super) fn calls(crd: &Value, address: &Place, namespace: Option<&str>) -> bool {
    let config = &webhook(crd)["clientConfig"];
    match address {
        Place::Service(name) => {
            config["service"]["name"] == *name
                && namespace.is_none_or(|namespace| config["service"]["namespace"] == namespace)
        }
        Place::Url(url) => {
            let path =
                config["url"].as_str().and_then(|it| it.strip_prefix(url.trim_end_matches('/')));
            path.is_some_and(|path| path.is_empty() || path.starts_with('/'))
        }
    }
}
