//! What a user does with each operator.

use anyhow::{Context as _, Result};
use hearken_testkit::Run;
use kube::{
    Api, ResourceExt as _,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};

const CLUSTER_SCOPED: [&str; 2] = ["Namespace", "CopyRule"];

pub(super) async fn widget(run: Run) -> Result<()> {
    let spec = json!({ "spec": { "size": 1, "settings": "settings" } });
    let widget = create(&run, "lab.example.com/v1", "Widget", "a", spec).await?;
    create(&run, "v1", "ConfigMap", "settings", json!({ "data": { "greeting": "hello" } })).await?;
    patch(&run, &widget, json!({ "spec": { "size": 2 } })).await?;
    patch(&run, &widget, json!({ "spec": { "size": 3 } })).await?;
    delete(&run, &widget).await
}

pub(super) async fn files(run: Run) -> Result<()> {
    let labels = json!({ "sidecar.example.com/files": "true" });
    let map = json!({ "metadata": { "labels": labels }, "data": { "a": "1", "b": "2" } });
    let map = create(&run, "v1", "ConfigMap", "files", map).await?;
    patch(&run, &map, json!({ "data": { "a": null, "c": "3" } })).await?;
    patch(&run, &map, json!({ "data": { "c": "4" } })).await
}

pub(super) async fn images(run: Run) -> Result<()> {
    let labels = json!({ "app": "shop" });
    let template = |image: &str| {
        let containers = json!([{ "name": "app", "image": image }]);
        json!({ "metadata": { "labels": labels }, "spec": { "containers": containers } })
    };
    let app = json!({
        "metadata": { "annotations": { "images.example.com/token": "true" } },
        "spec": { "selector": { "matchLabels": labels }, "template": template("shop:1") },
    });
    let app = create(&run, "apps/v1", "Deployment", "shop", app).await?;
    patch(&run, &app, json!({ "spec": { "template": template("shop:2") } })).await?;
    patch(&run, &app, json!({ "spec": { "template": template("shop:3") } })).await
}

pub(super) async fn copies(run: Run) -> Result<()> {
    let (home, team) = (run.namespace(), json!({ "team": run.namespace() }));
    let source = json!({ "stringData": { "token": "first" } });
    let source = create(&run, "v1", "Secret", "registry", source).await?;
    let rule = json!({ "spec": {
        "source": { "namespace": home, "name": "registry" },
        "namespaceSelector": { "matchLabels": team },
    }});
    create(&run, "copier.example.com/v1", "CopyRule", "registry", rule).await?;
    let selected = json!({ "metadata": { "labels": team } });
    create(&run, "v1", "Namespace", &format!("{home}-b"), selected).await?;
    patch(&run, &source, json!({ "stringData": { "token": "second" } })).await?;
    delete(&run, &source).await
}

pub(super) async fn tenant(run: Run) -> Result<()> {
    let spec = json!({ "spec": { "image": "shop:1", "settings": "settings" } });
    let tenant = create(&run, "tenants.example.com/v1", "Tenant", "shop", spec).await?;
    patch(&run, &tenant, json!({ "spec": { "image": "shop:2" } })).await
}

/// Creates an object from a document that needs no `apiVersion`, `kind` or name.
pub async fn create(
    run: &Run,
    api_version: &str,
    kind: &str,
    name: &str,
    mut document: Value,
) -> Result<DynamicObject> {
    (document["apiVersion"], document["kind"]) = (json!(api_version), json!(kind));
    document["metadata"]["name"] = json!(name);
    let object = serde_json::from_value(document)?;
    Ok(api(run, &object)?.create(&Default::default(), &object).await?)
}

/// Applies a merge patch.
pub async fn patch(run: &Run, object: &DynamicObject, patch: Value) -> Result<()> {
    api(run, object)?.patch(&object.name_any(), &Default::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

/// Asks for a deletion.
pub async fn delete(run: &Run, object: &DynamicObject) -> Result<()> {
    api(run, object)?.delete(&object.name_any(), &Default::default()).await?;
    Ok(())
}

fn api(run: &Run, object: &DynamicObject) -> Result<Api<DynamicObject>> {
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("it has no kind")?)?;
    let resource = ApiResource::from_gvk(&kind);
    Ok(match CLUSTER_SCOPED.contains(&kind.kind.as_str()) {
        true => Api::all_with(run.client(), &resource),
        false => Api::default_namespaced_with(run.client(), &resource),
    })
}
