use std::{future::pending, sync::Arc, time::Duration};

use hearken_webhook::{Denial, Mutate, Mutation, Operation, Review, SideEffects, Validate};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        autoscaling::v1::Scale,
        core::v1::{ConfigMap, Pod},
    },
};
use kube::{
    Api,
    api::{ApiResource, DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::{Expression, Request},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{Scene, eventually, map};

type Log = Arc<Mutex<Vec<String>>>;

#[tokio::test]
async fn a_denial_an_error_a_panic_and_a_timeout_each_reach_the_author() {
    async fn moody(review: Review<ConfigMap>) -> Result<(), Denial> {
        match review.name() {
            "denied" => Err(Denial::new("not today").with_code(403)),
            "error" => Ok("x".parse::<u8>().map(drop)?),
            "panic" => panic!("out of {}", review.name()),
            "hang" => pending().await,
            _ => Ok(()),
        }
    }
    let scene = Scene::new().await;
    let moody = Validate::new("moody", moody).namespace_labels(scene.here());
    let _replica = scene.start(scene.webhooks().on(moody).on(scene.guard("guard"))).await;
    scene.guarded().await;

    for (name, message) in [
        ("denied", "denied the request: not today"),
        ("denied", "code: 403"),
        ("error", "denied the request: invalid digit"),
        ("panic", "denied the request: the handler panicked: out of panic"),
    ] {
        let error = scene.try_map(name).await.unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    // On a stalled machine the API server may give up first.
    let timed_out = |error: String| error.contains("the handler did not finish within 9.5s");
    eventually(async || timed_out(scene.try_map("hang").await.unwrap_err())).await;
    scene.try_map("fine").await.unwrap();
}

#[tokio::test]
async fn a_handler_sees_the_whole_request_and_can_warn() {
    async fn note(review: Review<ConfigMap>) -> Result<(), Denial> {
        let value = |map: &ConfigMap| map.data.clone().unwrap_or_default().remove("v");
        let (old, new) = (review.old_object()?.and_then(value), value(review.object()));
        let (operation, dry) = (review.operation(), review.is_dry_run());
        assert!(review.user().groups.iter().flatten().any(|group| group == "system:masters"));
        assert_eq!(review.headers()["content-type"], "application/json");
        review.client()?.apiserver_version().await?;
        review.state::<Log>()?.lock().push(format!("{operation:?} {old:?} {new:?} dry={dry}"));
        review.warn("mind\nthe gap");
        Ok(())
    }
    let (scene, log) = (Scene::new().await, Log::default());
    let note = Validate::new("note", note)
        .namespace_labels(scene.here())
        .labels(Expression::Exists("noted".into()))
        .match_condition("always", "true")
        .when(|review| review.name() != "skipped")
        .operations([Operation::Create, Operation::Update, Operation::Delete])
        .side_effects(SideEffects::NoneOnDryRun);
    let webhooks = scene.webhooks().state(log.clone()).on(note).on(scene.guard("guard"));
    let _replica = scene.start(webhooks).await;
    scene.guarded().await;

    let noted = |name, v| {
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "data": { "v": v },
                "metadata": { "name": name, "labels": { "noted": "" } } })
    };
    let request = Request::new(format!("/api/v1/namespaces/{}/configmaps", scene.namespace));
    let dry = PostParams { dry_run: true, ..PostParams::default() };
    let request = request.create(&dry, noted("a", "0").to_string().into()).unwrap();
    let response = scene.client.send(request.map(Into::into)).await.unwrap();
    assert_eq!(response.headers()["warning"], r#"299 - "mind the gap""#);
    for object in
        [noted("skipped", "9"), json!(map("unlabelled")), noted("a", "1"), noted("a", "2")]
    {
        scene.plane.apply(&scene.namespace, &object).await.unwrap();
    }
    let maps = Api::<ConfigMap>::namespaced(scene.client.clone(), &scene.namespace);
    maps.delete("a", &DeleteParams::default()).await.unwrap();
    let mut seen = log.lock().clone();
    seen.dedup();
    let expected = [
        r#"Create None Some("0") dry=true"#,
        r#"Create None Some("1") dry=false"#,
        r#"Update Some("1") Some("2") dry=false"#,
        r#"Delete Some("2") Some("2") dry=false"#,
    ];
    assert_eq!(seen, expected);
}

/// A type that knows little of a Pod, and has a default that a Pod lacks.
#[derive(Clone, Deserialize, Serialize)]
struct ThinPod {
    metadata: ObjectMeta,
    spec: ThinSpec,
}

#[derive(Clone, Deserialize, Serialize)]
struct ThinSpec {
    containers: Vec<ThinContainer>,
    #[serde(default = "made_up")]
    hostname: String,
}

#[derive(Clone, Deserialize, Serialize)]
struct ThinContainer {
    name: String,
    image: String,
}

fn made_up() -> String {
    "made-up".into()
}

impl k8s_openapi::Resource for ThinPod {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Pod";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "pods";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for ThinPod {
    type Ty = ObjectMeta;
    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[tokio::test]
async fn a_mutation_keeps_unknown_fields_and_adds_no_defaults() {
    async fn inject(review: Review<ThinPod>) -> Result<Mutation, Denial> {
        let edit = review.edit(|pod| {
            pod.spec.containers[0].image.insert_str(0, "mirror/");
            pod.spec
                .containers
                .insert(0, ThinContainer { name: "proxy".into(), image: "p".into() });
        })?;
        Ok(edit.and(Mutation::merge(json!({ "metadata": { "labels": { "a.b/c": "d" } } }))))
    }
    let scene = Scene::new().await;
    let inject = Mutate::new("inject", inject).namespace_labels(scene.here());
    let _replica = scene.start(scene.webhooks().on(inject)).await;

    let pod = json!({ "metadata": { "name": "a" }, "spec": {
        "subdomain": "kept", "containers": [{ "name": "app", "image": "app", "args": ["kept"] }],
    }});
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let pods = Api::<Pod>::namespaced(scene.client.clone(), &scene.namespace);
    let dry = PostParams { dry_run: true, ..PostParams::default() };
    eventually(async || pods.create(&dry, &pod).await.unwrap().metadata.labels.is_some()).await;

    let stored = json!(pods.create(&PostParams::default(), &pod).await.unwrap());
    let containers = stored["spec"]["containers"].as_array().unwrap().iter();
    let containers: Value = containers.map(|c| json!([c["name"], c["image"], c["args"]])).collect();
    assert_eq!(containers, json!([["proxy", "p", null], ["app", "mirror/app", ["kept"]]]));
    assert_eq!(stored["spec"]["subdomain"], "kept");
    assert_eq!(stored["spec"]["hostname"], Value::Null);
    assert_eq!(stored["metadata"]["labels"], json!({ "a.b/c": "d" }));
}

#[tokio::test]
async fn subresources_reach_only_their_own_handlers() {
    let (scene, log) = (Scene::new().await, Log::default());
    let status = Validate::<Deployment>::new("status", |_| async { Err(Denial::new("no status")) });
    let scale = Validate::<Scale>::new("scale", |review| async move {
        let replicas = review.object().spec.as_ref().and_then(|spec| spec.replicas);
        Err(Denial::new(format!("no scale to {replicas:?}")))
    });
    let seen = log.clone();
    let all = Validate::dynamic(ApiResource::erase::<Deployment>(&()), "all", move |review| {
        seen.lock().push(format!("{:?}", review.subresource()));
        async { Ok(()) }
    });
    let webhooks = scene
        .webhooks()
        .on(status.subresources(["status"]).namespace_labels(scene.here()))
        .on(scale.subresource_of::<Deployment>("scale").namespace_labels(scene.here()))
        .on(all.subresources(["*"]).namespace_labels(scene.here()).timeout(Duration::from_secs(30)))
        .on(scene.guard("guard"));
    let _replica = scene.start(webhooks).await;
    scene.guarded().await;

    let deployment = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "a" },
        "spec": { "selector": { "matchLabels": { "a": "b" } }, "template": {
            "metadata": { "labels": { "a": "b" } },
            "spec": { "containers": [{ "name": "a", "image": "a" }] },
    }}});
    scene.plane.apply(&scene.namespace, &deployment).await.unwrap();
    let api = Api::<Deployment>::namespaced(scene.client.clone(), &scene.namespace);
    let params = PatchParams::default();
    let patch = Patch::Merge(json!({ "status": { "replicas": 1 } }));
    let error = api.patch_status("a", &params, &patch).await.unwrap_err().to_string();
    assert!(error.contains("no status"), "{error}");
    let patch = Patch::Merge(json!({ "spec": { "replicas": 7 } }));
    let error = api.patch_scale("a", &params, &patch).await.unwrap_err().to_string();
    assert!(error.contains("no scale to Some(7)"), "{error}");
    assert_eq!(*log.lock(), ["None", r#"Some("status")"#, r#"Some("scale")"#]);
}
