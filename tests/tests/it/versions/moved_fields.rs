//! Strict schemas, and a list that moves while several managers share it. Migrations meet a CRD
//! that changes, a webhook that is down, and a version that is gone.

use std::{cell::Cell, collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use hearken::{
    Action, Context, Operator, OperatorContext, Reconcile, Registry, Versions, vault::Source,
};
use hearken_engine::{Engine, Migration};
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
use tokio::sync::Notify;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    notes: Option<Notes>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    notes: Option<Notes>,
}

type Notes = BTreeMap<String, BTreeMap<String, bool>>;

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct Route {
    id: String,
    port: i32,
}

fn versions() -> Versions<GateV2> {
    versions_refusing(None)
}

/// The Gate of this name does not convert to v1.
fn versions_refusing(name: Option<&'static str>) -> Versions<GateV2> {
    let up = |GateV1 { metadata, spec }| {
        let routes = spec.ports.into_iter().map(|it| Route { id: it.name, port: it.number });
        anyhow::Ok(GateV2 {
            metadata,
            spec: GateV2Spec { routes: routes.collect(), public: spec.open, notes: spec.notes },
        })
    };
    let down = move |GateV2 { metadata, spec }| {
        anyhow::ensure!(name.is_none() || metadata.name.as_deref() != name, "it does not fit");
        let ports = spec.routes.into_iter().map(|it| Port { name: it.id, number: it.port });
        anyhow::Ok(GateV1 {
            metadata,
            spec: GateV1Spec { ports: ports.collect(), open: spec.public, notes: spec.notes },
        })
    };
    Versions::new().version_with(up, down)
}

fn gates(lab: &Lab, namespace: &str, version: &str) -> Api<DynamicObject> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("lab.example.com", version, "Gate"));
    Api::namespaced_with(lab.client(), namespace, &kind)
}

async fn apply(lab: &Lab, manager: &str, version: &str, spec: Value) -> Result<Value> {
    apply_to(lab, (lab.namespace(), "a"), manager, version, spec).await
}

async fn apply_to(
    lab: &Lab,
    (namespace, name): (&str, &str),
    manager: &str,
    version: &str,
    spec: Value,
) -> Result<Value> {
    let gate = json!({ "apiVersion": format!("lab.example.com/{version}"), "kind": "Gate",
                       "metadata": { "name": name }, "spec": spec });
    let gates = gates(lab, namespace, version);
    let mut applied = gates.patch(name, &PatchParams::apply(manager), &Patch::Apply(gate)).await?;
    Ok(applied.data["spec"].take())
}

/// Each entry of a Gate's managed fields, as its manager, its version and its part of the spec.
async fn managed(lab: &Lab, namespace: &str, name: &str) -> Result<Value> {
    let entries = gates(lab, namespace, "v2").get(name).await?.metadata.managed_fields;
    let entries = entries.into_iter().flatten();
    Ok(entries
        .map(|it| json!([it.manager, it.api_version, json!(it.fields_v1)["f:spec"]]))
        .collect())
}

async fn migrate(lab: &Lab, versions: Versions<GateV2>, each: impl FnMut(Migration)) -> Result<()> {
    let (conversions, engine) =
        (Conversions::from(versions), Engine::new("lab.example.com", Registry::new()));
    let inspector = engine.inspect(None).await?;
    inspector.migrate(&lab.client(), conversions.crd(), Some(&conversions), each).await?;
    Ok(())
}

/// Holds a migration after it has listed the Gates, while the cluster stores v1 for a moment.
async fn migrate_across_a_repair(lab: &Lab, namespace: &str, spec: Value) -> Result<()> {
    let store_v1 = async |yes: bool| {
        let patch = json!([{ "op": "replace", "path": "/spec/versions/0/storage", "value": !yes },
                           { "op": "replace", "path": "/spec/versions/1/storage", "value": yes }]);
        lab.kubectl(&["patch", "crd", CRD, "--type=json", "-p", &patch.to_string()]).await
    };
    let (has_listed, restarts) = (Notify::new(), Cell::new(0));
    let mut migration = pin!(migrate(lab, versions(), |news| match news {
        Migration::Restarted => restarts.set(restarts.get() + 1),
        _ => has_listed.notify_one(),
    }));
    tokio::select! {
        ended = &mut migration => anyhow::bail!("the migration ended too soon: {ended:?}"),
        () = has_listed.notified() => {}
    }
    store_v1(true).await?;
    // Nothing shows when the API server has noticed.
    tokio::time::sleep(Duration::from_secs(1)).await;
    apply_to(lab, (namespace, "repaired"), "ann", "v1", spec).await?;
    store_v1(false).await?;
    migration.await?;
    assert_eq!(restarts.get(), 1);
    Ok(())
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
    // The operator does not serve this namespace, so only a migration writes to its Gates.
    let far = &lab.plane().namespace("far").await?;
    let spec = json!({ "ports": [{ "name": "a", "number": 1 }] });
    run(operator, async {
        child_refers_to(&lab, "lab.example.com/v2").await?;
        migrate_across_a_repair(&lab, far, spec.clone()).await?;
        // These are stored as v2, with entries of v1.
        for name in ["late", "refused"] {
            apply_to(&lab, (far, name), "ann", "v1", spec.clone()).await?;
        }
        let mut huge = spec.clone();
        huge["notes"]["k".repeat(20_000)] = (0..2_000).map(|at| (at.to_string(), true)).collect();
        // An apply is read as YAML, which allows no such key.
        let huge = json!({ "apiVersion": "lab.example.com/v1", "kind": "Gate",
                           "metadata": { "name": "huge" }, "spec": huge });
        gates(&lab, far, "v1").create(&Default::default(), &serde_json::from_value(huge)?).await?;
        Ok(())
    })
    .await?;

    // From here on no webhook answers, so nothing that is stored as v1 could be read.
    assert!(gates(&lab, far, "v1").get("late").await.is_err());
    let moved = json!([["ann", "lab.example.com/v2",
                        { "f:routes": { r#"k:{"id":"a"}"#: { ".": {}, "f:id": {}, "f:port": {} } } }]]);
    assert_eq!(managed(&lab, far, "repaired").await?, moved);
    let (unmoved, mut failures) = (managed(&lab, far, "refused").await?, Vec::new());
    assert_eq!(unmoved[0][1], "lab.example.com/v1");
    let outcome = migrate(&lab, versions_refusing(Some("refused")), |news| {
        if let Migration::Failed(error) = news {
            failures.push(error.to_string());
        }
    });
    assert!(outcome.await.unwrap_err().to_string().starts_with("2 object(s)"));
    failures.sort();
    assert!(failures[0].contains("/huge: ") && failures[0].contains("32 MiB"), "{failures:?}");
    assert!(failures[1].contains("/refused from v2 to v1"), "{failures:?}");
    assert_eq!(managed(&lab, far, "late").await?, moved);
    assert_eq!(managed(&lab, far, "refused").await?, unmoved);
    gates(&lab, far, "v2").delete("huge", &Default::default()).await?;

    let only_v2 =
        json!({ "spec": { "conversion": null, "versions": GateV2::crd().spec.versions } });
    lab.kubectl(&["patch", "crd", CRD, "--type=merge", "-p", &only_v2.to_string()]).await?;
    assert_eq!(crd(&lab, CRD).await?["status"]["storedVersions"], json!(["v2"]));
    // For one Gate that was too early.
    migrate(&lab, versions(), drop).await?;
    assert_eq!(managed(&lab, far, "refused").await?, moved);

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
