//! `tenant-operator`. No controller runs here, so the test reports each child's status, and plays
//! the garbage collector.

use hearken_tests::{Lab, Result, eventually};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::Secret,
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};

use super::{Object, becomes, delete, patch, read};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

async fn report(api: &Api<impl Object>, name: &str, status: Value) -> Result<()> {
    api.patch_status(name, &Default::default(), &Patch::Merge(json!({ "status": status }))).await?;
    Ok(())
}

/// Reports that `count` of a workload's one replica are up.
async fn run(api: &Api<impl Object>, name: &str, count: u8) -> Result<()> {
    let generation = &read(api, name).await?["metadata"]["generation"];
    let status = json!({ "observedGeneration": generation, "replicas": 1, "updatedReplicas": 1,
        "readyReplicas": count, "availableReplicas": count });
    report(api, name, status).await
}

async fn complete(jobs: &Api<Job>, name: &str) -> Result<()> {
    let time = "2026-01-01T00:00:00Z";
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({ "type": kind, "status": "True" }));
    let status = json!({ "startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions });
    report(jobs, name, status).await
}

/// Waits for a deletion in the foreground, and then ends it.
async fn collect(api: &Api<impl Object>, name: &str) -> Result<()> {
    becomes(api, name, "/metadata/finalizers/0", "foregroundDeletion").await?;
    patch(api, name, json!({ "metadata": { "finalizers": null } })).await
}

#[tokio::test]
async fn a_tenant_comes_up_in_stages_and_goes_down_in_reverse() -> Result<()> {
    let lab = Lab::start().await?;
    let (plane, home) = (lab.plane(), lab.namespace());
    let launch = lab.install(&lab.program("tenant-operator")).await?.launch();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("tenants.example.com", "v1", "Tenant"));
    let tenants = Api::<DynamicObject>::namespaced_with(lab.client(), home, &kind);
    let secrets = Api::<Secret>::namespaced(lab.client(), home);
    let databases = Api::<StatefulSet>::namespaced(lab.client(), home);
    let jobs = Api::<Job>::namespaced(lab.client(), home);
    let apps = Api::<Deployment>::namespaced(lab.client(), home);
    let waits_for = async |child: &str| {
        eventually(format!("the Tenant waits for its {child}"), || async {
            let tenant = read(&tenants, "shop").await?;
            let mut conditions = tenant["status"]["conditions"].as_array().into_iter().flatten();
            let blocked = |it: &Value| {
                it["type"] == "Ready"
                    && it["status"] == "False"
                    && it["message"].to_string().contains(&format!("{child} {home}/"))
            };
            Ok(conditions.any(blocked).then_some(()))
        })
        .await
    };
    let ready = async || {
        lab.kubectl(&["wait", "-n", home, "--for=condition=Ready", "tenant/shop"]).await.map(drop)
    };

    let operator = launch.start().await?;
    let tenant = json!({
        "apiVersion": "tenants.example.com/v1", "kind": "Tenant", "metadata": { "name": "shop" },
        "spec": { "image": "shop:1", "settings": "settings" },
    });
    tenants.create(&Default::default(), &serde_json::from_value(tenant)?).await?;
    waits_for("StatefulSet").await?;
    let password = read(&secrets, "shop-database").await?;
    assert!(password["data"]["password"].is_string());
    assert_eq!(read(&jobs, "shop-migration").await?, Value::Null);
    run(&databases, "shop-database", 1).await?;
    waits_for("Job").await?;
    assert_eq!(read(&apps, "shop").await?, Value::Null);
    complete(&jobs, "shop-migration").await?;
    waits_for("Deployment").await?;
    run(&apps, "shop", 1).await?;
    ready().await?;

    // Settings that appear roll the application.
    let settings = json!({ "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": { "name": "settings" }, "data": { "COLOUR": "red" } });
    plane.apply(home, &settings).await?;
    waits_for("Deployment").await?;
    run(&apps, "shop", 1).await?;
    ready().await?;

    // A database that blips costs the later stages nothing.
    let app = read(&apps, "shop").await?;
    run(&databases, "shop-database", 0).await?;
    waits_for("StatefulSet").await?;
    run(&databases, "shop-database", 1).await?;
    ready().await?;

    // A new image is migrated before it serves, even if it comes while the operator is down.
    assert_eq!(operator.warnings(), [""; 0]);
    operator.stop().await?;
    patch(&tenants, "shop", json!({ "spec": { "image": "shop:2" } })).await?;
    let operator = launch.start().await?;
    becomes(&jobs, "shop-migration", IMAGE, "shop:2").await?;
    waits_for("Job").await?;
    assert_eq!(read(&apps, "shop").await?, app);
    complete(&jobs, "shop-migration").await?;
    becomes(&apps, "shop", IMAGE, "shop:2").await?;

    delete(&tenants, "shop").await?;
    becomes(&apps, "shop", "/metadata/finalizers/0", "foregroundDeletion").await?;
    waits_for("Deployment").await?;
    assert_eq!(read(&secrets, "shop-database").await?, password);
    collect(&apps, "shop").await?;
    collect(&jobs, "shop-migration").await?;
    collect(&databases, "shop-database").await?;
    becomes(&tenants, "shop", "", Value::Null).await?;
    assert_eq!(read(&secrets, "shop-database").await?, Value::Null);
    assert_eq!(operator.warnings(), [""; 0]);
    operator.stop().await
}
