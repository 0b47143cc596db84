//! What the webhooks review, and so what they block while they are down.

use std::collections::BTreeMap;

use hearken_testkit::Permission;
use hearken_webhook::{Address, Denial, Files, Scope, Validate, Webhooks};
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    core::Expression,
};
use serde_json::{Value, json};

use crate::support::{NOBODY, Replica, Scene, dial, eventually, exchange, post, review, trusting};

const NAME: &str = "kubernetes.io/metadata.name";

fn deny_everything() -> Validate<DynamicObject> {
    let any = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("*", "*", ""), "*");
    Validate::dynamic(any, "deny", |_| async { Err(Denial::new("reviewed")) })
}

/// Whether the replica denies a review that is sent to it whatever its configuration says.
async fn denies(scene: &Scene, replica: &Replica, namespace: &str) -> bool {
    let mut body: Value =
        serde_json::from_str(&review(json!({ "metadata": { "labels": { &scene.name: "" } } })))
            .unwrap();
    body["request"]["namespace"] = namespace.into();
    let config = trusting(&scene.bundle().await).with_no_client_auth();
    let stream = dial(replica.server.local_addr(), config).await.unwrap();
    let answer = exchange(stream, &post("/validate/deny", &body.to_string())).await;
    assert!(answer.contains("200 OK"), "{answer}");
    answer.contains("reviewed")
}

async fn label(scene: &Scene, namespace: &str, labels: Value) {
    let metadata = json!({ "name": namespace, "labels": labels });
    let object = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
    scene.plane.apply("", &object).await.unwrap();
}

/// Only objects with this label reach the handler, which keeps it away from other tests.
fn marked(scene: &Scene, name: &str) -> Value {
    json!({ "metadata": { "name": name, "labels": { &scene.name: "" } } })
}

fn scoped(scene: &Scene, scope: Scope, handler: Option<Expression>) -> Webhooks {
    let deny = deny_everything().labels(Expression::Exists(scene.name.clone()));
    scene.webhooks().scope(scope).on(handler.into_iter().fold(deny, Validate::namespace_labels))
}

#[tokio::test]
async fn only_the_scope_is_reviewed_and_only_the_scope_is_blocked() {
    let scene = Scene::new().await;
    let (ns, team) =
        (&scene.namespace, |value: &str| Expression::Equal("team".into(), value.into()));
    let (a, b, system) = (&*format!("{ns}-a"), &*format!("{ns}-b"), "kube-system");
    label(&scene, a, json!({ "team": "a" })).await;
    label(&scene, b, json!({ "team": "b" })).await;
    let all = [a, b, "default", system, "kube-node-lease"];
    let named = Expression::In(NAME.into(), [system.to_owned(), a.to_owned()].into());

    for (scope, handler, expected) in [
        (Scope::all(), None, &[a, b, "default"][..]),
        (Scope::matching([a]), None, &[a]),
        (Scope::all(), Some(named), &[a, system]),
        (Scope::matching([format!("{ns}-?")]), None, &[a, b]),
        (Scope::matching([format!("*,!{ns}*,*-b"), system.into()]), None, &[b, "default", system]),
        (Scope::matching([format!("!{b}")]), None, &[a, "default"]),
        (Scope::labelled(Expression::NotEqual("team".into(), "a".into())), None, &[b, "default"]),
        (Scope::labelled(team("a")), None, &[a]),
        (Scope::client_default(), None, &["default"]),
    ] {
        let replica = scene.start(scoped(&scene, scope.clone(), handler.clone())).await;
        // The handler's own labels are left to the API server.
        for namespace in all.into_iter().filter(|_| handler.is_none()) {
            let served = expected.contains(&namespace);
            assert_eq!(denies(&scene, &replica, namespace).await, served, "{scope}: {namespace}");
        }
        replica.stop().await;
        eventually(async || {
            let mut blocked = Vec::new();
            for namespace in all {
                let path = format!("/api/v1/namespaces/{namespace}/configmaps");
                blocked.extend(scene.blocks(&path, marked(&scene, "a")).await.then_some(namespace));
            }
            blocked == expected
        })
        .await;
    }

    // Both must hold, though they have one key.
    scene.start(scoped(&scene, Scope::labelled(team("a")), Some(team("b")))).await.stop().await;
    let selector = &scene.configuration().await["webhooks"][0]["namespaceSelector"];
    let values = |index: usize| &selector["matchExpressions"][index]["values"][0];
    assert_eq!([values(1), values(2)], ["a", "b"]);
}

#[tokio::test]
async fn a_namespace_is_in_scope_from_its_creation_and_other_cluster_scoped_objects_always_are() {
    let scene = Scene::new().await;
    let (ours, theirs) = (format!("{}-new", scene.namespace), format!("new-{}", scene.namespace));
    let glob = Scope::matching([format!("{}-*", scene.namespace)]);
    scene.start(scoped(&scene, glob, None)).await.stop().await;

    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    eventually(async || scene.blocks(roles, marked(&scene, "a")).await).await;
    assert!(scene.blocks("/api/v1/namespaces", marked(&scene, &ours)).await);
    assert!(!scene.blocks("/api/v1/namespaces", marked(&scene, &theirs)).await);
    label(&scene, &ours, json!({})).await;
    let maps = format!("/api/v1/namespaces/{ours}/configmaps");
    assert!(scene.blocks(&maps, marked(&scene, "a")).await);

    let labelled = Scope::labelled(Expression::Exists("served".into()));
    let replica = scene.start(scoped(&scene, labelled, None)).await;
    assert!(!denies(&scene, &replica, &ours).await);
    label(&scene, &ours, json!({ "served": "" })).await;
    assert!(denies(&scene, &replica, &ours).await);
}

/// Every request in the scene's namespace, to any subresource.
fn overbearing(scene: &Scene) -> Webhooks {
    let deny = deny_everything().subresources(["*"]);
    let deny = deny.match_condition("namespaced", "has(request.namespace)");
    scene.webhooks().scope(Scope::matching([&scene.namespace])).on(deny)
}

/// Applies the configuration with nobody behind it, and waits until the API server calls it.
async fn put_down(scene: &Scene, mut configuration: Value) {
    configuration["webhooks"][0]["clientConfig"] = json!({ "url": NOBODY });
    scene.plane.apply("", &configuration).await.unwrap();
    eventually(async || scene.try_map("a").await.is_err()).await;
}

#[tokio::test]
async fn what_a_replica_needs_to_start_gets_past_webhooks_that_are_down() {
    let scene = Scene::new().await;
    let (ns, labels) = (&scene.namespace, BTreeMap::from([("app".into(), "ours".into())]));
    let pod = |account: &str| {
        json!({ "metadata": { "generateName": "a-", "labels": { "app": account } },
                "spec": { "serviceAccountName": account, "containers": [{ "name": "a", "image": "a" }] } })
    };
    let workload = |account: &str| {
        let spec =
            json!({ "selector": { "matchLabels": { "app": account } }, "template": pod(account) });
        json!({ "metadata": { "name": "a" }, "spec": spec })
    };
    let named = |name: &str| json!({ "metadata": { "name": name } });
    let labelled =
        |key: &str, value: &str| json!({ "metadata": { "name": "a", "labels": { key: value } } });
    let service =
        |name: &str| json!({ "metadata": { "name": name }, "spec": { "clusterIP": "None" } });
    let slice = |service: &str| {
        let mut slice = labelled("kubernetes.io/service-name", service);
        slice["addressType"] = "IPv4".into();
        slice
    };
    let path = |group: &str, plural: &str| match group {
        "" => format!("/api/v1/namespaces/{ns}/{plural}"),
        _ => format!("/apis/{group}/v1/namespaces/{ns}/{plural}"),
    };
    let mut accounts = Vec::new();
    for name in ["ours", "other"] {
        let account = scene.plane.service_account(ns, name).await.unwrap();
        account.grant(ns, [Permission::all()]).await.unwrap();
        let token = account.token().await.unwrap();
        let client = scene.plane.kubeconfig().token(token.expose()).client().await.unwrap();
        accounts.push((
            name,
            Scene { client, plane: scene.plane, namespace: ns.clone(), name: scene.name.clone() },
        ));
        let mut pod = pod(name);
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pod["metadata"]["name"] = format!("{name}-1").into();
        scene.plane.apply(ns, &pod).await.unwrap();
    }
    let webhooks = overbearing(&scene).address(Address::service("hooks"));
    let installation = webhooks.clone().service_account("ours").installation(ns, &labels);
    put_down(&scene, installation.configurations[0].clone()).await;

    for (group, plural, ours, other) in [
        ("", "pods", pod("ours"), pod("other")),
        ("apps", "replicasets", workload("ours"), workload("other")),
        ("apps", "deployments", workload("ours"), workload("other")),
        ("", "secrets", named("tls"), named("other")),
        ("", "configmaps", named("kube-root-ca.crt"), named("other")),
        ("", "services", service("hooks"), service("other")),
        ("discovery.k8s.io", "endpointslices", slice("hooks"), slice("other")),
        ("coordination.k8s.io", "leases", labelled("hearken-operator", "a"), named("other")),
    ] {
        assert!(!scene.blocks(&path(group, plural), ours).await, "our {plural}");
        assert!(scene.blocks(&path(group, plural), other).await, "other {plural}");
    }
    for (name, as_account) in accounts {
        let lease = as_account.blocks(&path("coordination.k8s.io", "leases"), named("a")).await;
        let mut binding = named(&format!("{name}-1"));
        binding["target"] = json!({ "name": "node" });
        let scheduled = scene.blocks(&path("", &format!("pods/{name}-1/binding")), binding).await;
        let token = path("", &format!("serviceaccounts/{name}/token"));
        let mounted = scene.blocks(&token, json!({ "spec": { "audiences": [] } })).await;
        assert_eq!([lease, scheduled, mounted], [name == "other"; 3], "{name}");
    }

    // With no account the Pods are told by their labels, and a mounted certificate by its type.
    let mounted = webhooks.certificates(Files::new("tls.crt", "tls.key"));
    put_down(&scene, mounted.installation(ns, &labels).configurations[0].clone()).await;
    let mut secret = named("any");
    (secret["type"], secret["data"]) =
        ("kubernetes.io/tls".into(), json!({ "tls.crt": "", "tls.key": "" }));
    eventually(async || !scene.blocks(&path("", "secrets"), secret.clone()).await).await;
    assert!(!scene.blocks(&path("", "pods"), pod("ours")).await);
    assert!(scene.blocks(&path("", "pods"), pod("other")).await);
}

#[tokio::test]
async fn a_cold_start_gets_past_an_earlier_configuration_that_blocks_its_secret() {
    let scene = Scene::new().await;
    let webhooks = overbearing(&scene);
    let mut earlier = webhooks.installation("", &BTreeMap::new()).configurations.remove(0);
    earlier["metadata"]["annotations"] = json!({ "hearken-webhook/revision": "0123456789abcdef" });
    earlier["webhooks"][0]["matchConditions"].as_array_mut().unwrap().remove(0);
    put_down(&scene, earlier).await;

    let _replica = scene.start(webhooks).await;
    eventually(async || scene.try_map("a").await.unwrap_err().contains("reviewed")).await;
}
