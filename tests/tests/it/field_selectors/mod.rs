//! `select_field`, on Pods and on a CRD's `selectableFields`.

mod matching;
mod pods;
mod unsupported;

use std::sync::Arc;

use hearken::{Namespaces, Registry};
use hearken_engine::Engine;
use hearken_registry::AnnotationStorage;
use hearken_tests::{Lab, Result};
use kube::api::{ApiResource, DynamicObject, Patch};
use serde_json::{Value, json};

/// What the commands of an operator with these handlers work on.
fn engine(lab: &Lab, handlers: Registry) -> Engine {
    Engine::new("lab.example.com", handlers)
        .namespaces(Namespaces::matching([lab.namespace()]))
        .storage(Arc::new(AnnotationStorage::new("lab.example.com")))
}

/// Each call that `plan` foresees, as a handler that logs would note it.
async fn planned(lab: &Lab, handlers: Registry) -> Result<Vec<String>> {
    let plans =
        engine(lab, handlers).inspect(Some(&lab.client())).await?.plan(&lab.client()).await?;
    let calls = plans.iter().flat_map(|plan| plan.calls.iter().map(move |call| (call, plan)));
    Ok(calls.map(|(call, plan)| format!("{} {}", call.handler, plan.name)).collect())
}

async fn explained(lab: &Lab, handlers: Registry, target: &str) -> Result<String> {
    let (engine, client) = (engine(lab, handlers), lab.client());
    Ok(engine.inspect(Some(&client)).await?.explain(&client, target).await?)
}

/// A Pod that goes as soon as it is deleted, though no kubelet runs. `node` may be empty.
fn pod(name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name },
        "spec": {
            "nodeName": node, "terminationGracePeriodSeconds": 0,
            "containers": [{ "name": "main", "image": "none" }],
        },
    })
}

fn api(lab: &Lab, resource: &ApiResource) -> kube::Api<DynamicObject> {
    kube::Api::namespaced_with(lab.client(), lab.namespace(), resource)
}

async fn patch_status(lab: &Lab, resource: &ApiResource, name: &str, status: Value) -> Result<()> {
    let patch = Patch::Merge(json!({ "status": status }));
    api(lab, resource).patch_status(name, &Default::default(), &patch).await?;
    Ok(())
}

/// Whether the server knows `selectableFields`. The tests also run against one that does not.
async fn has_selectable_fields(lab: &Lab) -> Result<bool> {
    let minor = lab.client().apiserver_version().await?.minor;
    Ok(minor.trim_end_matches('+').parse::<u32>()? >= 31)
}

/// A CRD with a string, an integer and a boolean in its spec, which may be selectable.
fn crd(kind: &str, selectable: bool) -> Value {
    let mut crd = hearken_tests::open_crd(crate::support::GROUP, kind);
    let version = &mut crd["spec"]["versions"][0];
    let fields = json!({
        "color": { "type": "string" }, "size": { "type": "integer" }, "on": { "type": "boolean" },
    });
    version["schema"]["openAPIV3Schema"]["properties"] =
        json!({ "spec": { "type": "object", "properties": fields } });
    if selectable {
        let paths = [".spec.color", ".spec.size", ".spec.on"];
        version["selectableFields"] = json!(paths.map(|path| json!({ "jsonPath": path })));
    }
    crd
}

async fn put_custom(lab: &Lab, kind: &str, name: &str, spec: Value) -> Result<()> {
    let object = DynamicObject::new(name, &crate::support::resource(kind));
    lab.plane().apply(lab.namespace(), &object.data(json!({ "spec": spec }))).await?;
    Ok(())
}
