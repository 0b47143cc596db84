//! Strict schemas, and a list that moves while several managers share it.

use std::sync::Arc;

use hearken::{
    Action, Context, Operator, OperatorContext, Reconcile, Registry, Versions, vault::Source,
};
use hearken_engine::Engine;
use hearken_tests::{Lab, Result, eventually, loopback_webhooks};
use hearken_webhook::Conversions;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, CustomResource, CustomResourceExt as _,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{crd, free_port, private_lab};
use crate::support::{config_maps, run};

const CRD: &str = "gates.lab.example.com";

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "lab.example.com", version = "v1", kind = "Gate", root = "GateV1", namespaced)]
struct GateV1Spec {
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    ports: Vec<Port>,
    #[serde(default)]
    open: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct Port {
    name: String,
    number: i32,
}

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "lab.example.com", version = "v2", kind = "Gate", root = "GateV2", namespaced)]
struct GateV2Spec {
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["id"]))]
    routes: Vec<Route>,
    #[serde(default)]
    public: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct Route {
    id: String,
    port: i32,
}

fn versions() -> Versions<GateV2> {
    let up = |GateV1 { metadata, spec }| {
        let routes = spec.ports.into_iter().map(|it| Route { id: it.name, port: it.number });
        anyhow::Ok(GateV2 {
            metadata,
            spec: GateV2Spec { routes: routes.collect(), public: spec.open },
        })
    };
    let down = |GateV2 { metadata, spec }| {
        let ports = spec.routes.into_iter().map(|it| Port { name: it.id, number: it.port });
        anyhow::Ok(GateV1 {
            metadata,
            spec: GateV1Spec { ports: ports.collect(), open: spec.public },
        })
    };
    Versions::new().version_with(up, down)
}

async fn apply(lab: &Lab, manager: &str, version: &str, spec: Value) -> Result<Value> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("lab.example.com", version, "Gate"));
    let gate = json!({ "apiVersion": kind.api_version, "kind": "Gate", "metadata": { "name": "a" }, "spec": spec });
    let gates = Api::<DynamicObject>::namespaced_with(lab.client(), lab.namespace(), &kind);
    let mut applied = gates.patch("a", &PatchParams::apply(manager), &Patch::Apply(gate)).await?;
    Ok(applied.data["spec"].take())
}

async fn make_child<K>(_: Arc<K>, cx: Context) -> hearken::Result<Action> {
    cx.children("once").create_once("a", || Ok(ConfigMap::default())).await?;
    Ok(Action::await_change())
}

async fn child_refers_to(lab: &Lab, api_version: &str) -> Result<()> {
    eventually(format!("the child's owner is of {api_version}"), || async {
        let child = config_maps(lab).get_opt("a").await?;
        let owners = child.and_then(|child| child.metadata.owner_references).unwrap_or_default();
        Ok(matches!(&owners[..], [only] if only.api_version == api_version).then_some(()))
    })
    .await
}

#[tokio::test]
async fn each_manager_keeps_its_own_items_after_the_old_version_is_gone() -> Result<()> {
    versions().check_round_trips()?;
    let lab = private_lab().without_crd().start().await?;
    lab.plane().install_crd(&GateV1::crd()).await?;
    let ann = json!({ "ports": [{ "name": "http", "number": 80 }], "open": false });
    apply(&lab, "ann", "v1", ann).await?;
    apply(&lab, "bob", "v1", json!({ "ports": [{ "name": "dns", "number": 53 }] })).await?;

    let config = lab.plane().kubeconfig().namespace(lab.namespace()).config().await?;
    let operator =
        || Operator::new("lab.example.com").login(Source::config(config.clone())).standalone();
    let old = operator().on(Reconcile::new("gate", make_child::<GateV1>).owns::<ConfigMap>());
    run(old, child_refers_to(&lab, "lab.example.com/v1")).await?;

    // It names no webhook, so the operator must add its own.
    let conversions = Conversions::from(versions());
    lab.plane().install_crd(conversions.crd()).await?;
    // A startup handler that reads an old object must not wait for a webhook that waits for it.
    let read = |cx: OperatorContext| async move {
        let gates = Api::<GateV2>::all(cx.client()).list(&Default::default()).await?;
        assert_eq!(gates.items[0].spec.routes.len(), 2);
        Ok(())
    };
    let operator = operator()
        .on(Reconcile::new("gate", make_child::<GateV2>).owns::<ConfigMap>())
        .versions(versions())
        .webhooks(loopback_webhooks(free_port()?.parse()?))
        .on_startup("read", read);
    run(operator, async {
        child_refers_to(&lab, "lab.example.com/v2").await?;
        let (client, engine) = (lab.client(), Engine::new("lab.example.com", Registry::new()));
        let inspector = engine.inspect(None).await?;
        inspector.migrate(&client, conversions.crd(), Some(&conversions), drop).await?;
        Ok(())
    })
    .await?;

    let only_v2 =
        json!({ "spec": { "conversion": null, "versions": GateV2::crd().spec.versions } });
    lab.kubectl(&["patch", "crd", CRD, "--type=merge", "-p", &only_v2.to_string()]).await?;
    assert_eq!(crd(&lab, CRD).await?["status"]["storedVersions"], json!(["v2"]));

    // The field has its default, so removing it would not have shown where it went.
    let conflict = eventually("the apply conflicts", || async {
        let outcome = apply(&lab, "eve", "v2", json!({ "public": true })).await;
        Ok(Some(outcome.unwrap_err().to_string()).filter(|error| error.contains("conflict")))
    });
    let conflict = conflict.await?;
    assert!(conflict.contains("\"ann\"") && !conflict.contains("bob"), "{conflict}");
    let left = apply(&lab, "ann", "v2", json!({ "routes": [{ "id": "ssh", "port": 22 }] })).await?;
    let ids = Vec::from_iter(left["routes"].as_array().unwrap().iter().map(|route| &route["id"]));
    assert_eq!(ids, ["dns", "ssh"]);
    let left =
        apply(&lab, "bob", "v2", json!({ "routes": [{ "id": "dns", "port": 5353 }] })).await?;
    assert_eq!(left["routes"][0]["port"], 5353);
    Ok(())
}
