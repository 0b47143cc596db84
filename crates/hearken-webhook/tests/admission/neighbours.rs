//! Others that write to a configuration, or want its name.

use hearken_webhook::{Address, Files, Scope};
use kube::{
    api::{Patch, PatchParams},
    core::Expression,
};
use serde_json::{Value, json};

use crate::support::{NOBODY, Replica, Scene, eventually};

/// What AKS adds to every `namespaceSelector`, under the field manager `admissionsenforcer`.
fn of_aks() -> [Value; 2] {
    [
        json!({ "key": "control-plane", "operator": "NotIn", "values": ["true"] }),
        json!({ "key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"] }),
    ]
}

fn expressions(entry: &mut Value) -> &mut Vec<Value> {
    entry["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap()
}

async fn entry(scene: &Scene) -> Value {
    scene.configuration().await["webhooks"][0].take()
}

/// Changes the first entry as another party would, and returns it.
async fn change(scene: &Scene, manager: &str, change: impl FnOnce(&mut Value)) -> Value {
    let mut changed = entry(scene).await;
    change(&mut changed);
    let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({ "webhooks": [changed] }));
    scene.configurations().patch(&scene.name, &params, &patch).await.unwrap();
    changed
}

#[tokio::test]
async fn what_others_add_stays_while_our_own_fields_are_repaired_and_removed() {
    let scene = Scene::new().await;
    let balancer = scene.plane.balancer().await.unwrap();
    let client = scene.plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    let only_reads = async || {
        balancer.take_requests();
        eventually(async || balancer.requests().len() >= 16).await;
        assert!(balancer.requests().iter().all(|request| request.method() == "GET"));
    };
    // As with cert-manager: the files are mounted, and the CA is injected.
    let dir = scene.plane.scratch_dir().unwrap();
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(dir.join("crt"), pair.cert.pem()).unwrap();
    std::fs::write(dir.join("key"), pair.signing_key.serialize_pem()).unwrap();
    let files = Files::new(dir.join("crt"), dir.join("key"));
    // The address is the same for each replica, and never called.
    let webhooks = scene.webhooks().certificates(files).address(Address::service("hooks"));
    let start = async |guard| {
        let replica =
            Replica::spawn(webhooks.clone().on(guard).bind().await.unwrap(), client.clone());
        replica.ready().await;
        replica
    };

    // One of ours has the key of one of theirs.
    let guard =
        scene.guard("guard").namespace_labels(Expression::DoesNotExist("control-plane".into()));
    let replica = start(guard.match_condition("always", "true")).await;
    change(&scene, "admissionsenforcer", |entry| drop(expressions(entry).splice(0..0, of_aks())))
        .await;
    let mut shared = change(&scene, "cainjector", |entry| {
        entry["clientConfig"]["caBundle"] = "aW5qZWN0ZWQ=".into();
        entry["objectSelector"]["matchLabels"] = json!({ "theirs": "yes" });
        let theirs = json!({ "name": "theirs", "expression": "true" });
        entry["matchConditions"].as_array_mut().unwrap().insert(0, theirs);
    })
    .await;
    only_reads().await;
    assert_eq!(entry(&scene).await, shared);

    change(&scene, "kubectl-edit", |entry| {
        entry["failurePolicy"] = "Ignore".into();
        entry["matchConditions"][2]["expression"] = "false".into();
        expressions(entry)[3]["values"] = json!(["elsewhere"]);
    })
    .await;
    // What is repaired goes to the end of its list.
    expressions(&mut shared).swap(3, 4);
    eventually(async || entry(&scene).await == shared).await;

    replica.stop().await;
    let _replica = start(scene.guard("guard")).await;
    expressions(&mut shared).remove(3);
    shared["matchConditions"].as_array_mut().unwrap().pop();
    assert_eq!(entry(&scene).await, shared);
    only_reads().await;
}

#[tokio::test]
async fn a_configuration_from_before_scopes_is_narrowed_in_place() {
    let scene = Scene::new().await;
    // As commit 00dac6a wrote it, for a handler that left a namespace out by hand.
    let by_hand =
        json!({ "key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["ops"] });
    let earlier = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": scene.name, "labels": { "theirs": "yes" },
                      "annotations": { "hearken-webhook/revision": "0123456789abcdef" } },
        "webhooks": [{
            "name": format!("guard.{}", scene.name), "clientConfig": { "url": NOBODY },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"],
                        "operations": ["CREATE", "UPDATE"], "scope": "*" }],
            "objectSelector": { "matchLabels": { &scene.name: "" } },
            "namespaceSelector": { "matchExpressions": [by_hand] },
            "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }],
    });
    scene.plane.apply("", &earlier).await.unwrap();

    let webhooks = scene.webhooks().scope(Scope::matching([&scene.namespace]));
    let _replica = scene.start(webhooks.on(scene.guard("guard"))).await;
    scene.guarded().await;
    assert!(!expressions(&mut entry(&scene).await).contains(&by_hand));
    assert_eq!(scene.configuration().await["metadata"]["labels"]["theirs"], "yes");
}

#[tokio::test]
async fn two_installations_keep_a_configuration_each() {
    let (first, mut second) = (Scene::new().await, Scene::new().await);
    second.name.clone_from(&first.name);
    let webhooks = |scene: &Scene| {
        scene.webhooks().scope(Scope::matching([&scene.namespace])).on(scene.guard("guard"))
    };
    let (a, b) = tokio::join!(first.start(webhooks(&first)), second.start(webhooks(&second)));
    first.guarded().await;
    second.guarded().await;

    // An administrator knows what one serves, but not where it is installed.
    for (scene, replica, other) in [(&first, a, Some(&second)), (&second, b, None)] {
        replica.stop().await;
        let admins = webhooks(scene).namespace("default");
        assert_eq!(admins.uninstall(&scene.client, false).await.unwrap().len(), 1);
        eventually(async || scene.try_map("bad").await.is_ok()).await;
        if let Some(other) = other {
            other.guarded().await;
        }
    }
}

#[tokio::test]
async fn an_installation_that_moves_takes_its_configuration_along() {
    let scene = Scene::new().await;
    let webhooks = scene.webhooks().scope(Scope::matching([&scene.namespace]));
    let webhooks = webhooks.on(scene.guard("guard"));
    scene.start(webhooks.clone()).await.stop().await;

    let elsewhere = scene.plane.namespace("moved").await.unwrap();
    let _replica = scene.start(webhooks.namespace(elsewhere)).await;
    eventually(async || scene.try_map("fine").await.is_ok()).await;
    scene.guarded().await;
}
