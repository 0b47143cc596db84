//! `secret-copier`. It serves the whole cluster, so one test runs it through everything.

use hearken_tests::{Lab, Result};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};

use super::{becomes, delete, patch, read};

const NAME: &str = "registry";

#[tokio::test]
async fn the_copier_follows_source_and_namespaces_and_spares_other_secrets() -> Result<()> {
    let lab = Lab::start().await?;
    let (plane, home) = (lab.plane(), lab.namespace());
    let launch = lab.install(&lab.program("secret-copier").without_namespace()).await?.launch();
    let kind =
        ApiResource::from_gvk(&GroupVersionKind::gvk("copier.example.com", "v1", "CopyRule"));
    let rules = Api::<DynamicObject>::all_with(lab.client(), &kind);
    let namespaces = Api::<Namespace>::all(lab.client());
    let secrets = |namespace: &str| Api::<Secret>::namespaced(lab.client(), namespace);
    let select = async |namespace: &str, team: Option<&str>| {
        patch(&namespaces, namespace, json!({ "metadata": { "labels": { "team": team } } })).await
    };
    let holds = async |namespace: &str, data: Value| {
        becomes(&secrets(namespace), NAME, "/data", data).await
    };
    let reason =
        async |reason: &str| becomes(&rules, home, "/status/conditions/0/reason", reason).await;
    let secret = |data: Value| json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": NAME }, "data": data });
    let (first, second) = (json!({ "a": "b25l" }), json!({ "b": "dHdv" }));
    let theirs = json!({ "theirs": "bWluZQ==" });

    let (a, b) = (plane.namespace("copy").await?, plane.namespace("copy").await?);
    select(home, Some(home)).await?;
    select(&a, Some(home)).await?;
    plane.apply(home, &secret(first.clone())).await?;
    let operator = launch.start().await?;
    let rule = json!({
        "apiVersion": "copier.example.com/v1", "kind": "CopyRule", "metadata": { "name": home },
        "spec": {
            "source": { "namespace": home, "name": NAME },
            "namespaceSelector": { "matchLabels": { "team": home } },
        },
    });
    let rule = rules.create(&Default::default(), &serde_json::from_value(rule)?).await?;
    reason("Copied").await?;
    let copy = read(&secrets(&a), NAME).await?;
    assert_eq!(copy["data"], first);
    assert_eq!(copy["metadata"]["ownerReferences"][0]["uid"], json!(rule.metadata.uid));
    assert_eq!(read(&secrets(&b), NAME).await?, Value::Null);

    // The source is older than the rule, and has not changed since.
    delete(&secrets(home), NAME).await?;
    reason("SourceMissing").await?;
    holds(&a, Value::Null).await?;
    plane.apply(home, &secret(first.clone())).await?;
    holds(&a, first).await?;

    // It follows the source, a removed key included, and repairs drift.
    patch(&secrets(home), NAME, json!({ "data": { "a": null, "b": "dHdv" } })).await?;
    holds(&a, second.clone()).await?;
    patch(&secrets(&a), NAME, json!({ "data": { "b": "ZHJpZnQ=" } })).await?;
    holds(&a, second.clone()).await?;
    delete(&secrets(&a), NAME).await?;
    holds(&a, second.clone()).await?;
    patch(&secrets(&a), NAME, json!({ "metadata": { "labels": null } })).await?;
    becomes(&secrets(&a), NAME, "/metadata/labels", copy["metadata"]["labels"].clone()).await?;

    // A taken name is reported, and holds up neither copying nor pruning elsewhere.
    let taken = plane.namespace("copy").await?;
    let before = plane.apply(&taken, &secret(theirs)).await?;
    select(&taken, Some(home)).await?;
    reason("NameTaken").await?;
    let condition = &read(&rules, home).await?["status"]["conditions"][0];
    assert_eq!(condition["status"], "False");
    assert!(condition["message"].to_string().contains(&taken), "{condition}");
    select(&b, Some(home)).await?;
    select(&a, None).await?;
    holds(&b, second.clone()).await?;
    holds(&a, Value::Null).await?;
    select(&taken, None).await?;
    reason("Copied").await?;

    // A name that comes free is filled at once.
    let freed = plane.namespace("copy").await?;
    plane.apply(&freed, &secret(json!({}))).await?;
    select(&freed, Some(home)).await?;
    reason("NameTaken").await?;
    delete(&secrets(&freed), NAME).await?;
    holds(&freed, second.clone()).await?;
    assert_eq!(operator.warnings(), [""; 0]);

    // It catches up on what happened while it was down.
    operator.stop().await?;
    select(&a, Some(home)).await?;
    select(&b, None).await?;
    let operator = launch.start().await?;
    holds(&a, second).await?;
    holds(&b, Value::Null).await?;
    let version = "/metadata/resourceVersion";
    assert_eq!(read(&secrets(&taken), NAME).await?.pointer(version), before.pointer(version));
    operator.stop().await
}

#[tokio::test]
async fn check_names_any_rule_that_the_copier_lacks() -> Result<()> {
    let lab = Lab::start().await?;
    let installed = lab.install(&lab.program("secret-copier").without_namespace()).await?;
    installed.check_each_rule().await.map(drop)
}
