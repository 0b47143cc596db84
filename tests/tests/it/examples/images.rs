//! `image-watcher`.

use hearken_tests::{Lab, Result, eventually};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::Api;
use serde_json::{Value, json};

use super::{becomes, patch, read};

const MADE_FOR: &str = "/metadata/annotations/images.example.com~1made-for";

fn deployment(name: &str, enabled: &str) -> Value {
    let labels = json!({ "app": name });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": { "name": name, "annotations": { "images.example.com/token": enabled } },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels },
                "spec": { "containers": [{ "name": "app", "image": "app:1" }] },
            },
        },
    })
}

fn running(image: &str, arg: &str) -> Value {
    let containers = json!([{ "name": "app", "image": image, "args": [arg] }]);
    json!({ "spec": { "template": { "spec": { "containers": containers } } } })
}

#[tokio::test]
async fn the_image_watcher_renews_its_secret_for_a_new_image_only() -> Result<()> {
    let lab = Lab::start().await?;
    let (plane, home) = (lab.plane(), lab.namespace());
    let launch = lab.install(&lab.program("image-watcher")).await?.launch();
    let deployments = Api::<Deployment>::namespaced(lab.client(), home);
    let secrets = Api::<Secret>::namespaced(lab.client(), home);
    let operator = launch.start().await?;
    let successes = async |count: u32| {
        eventually(format!("{count} calls have succeeded"), || async {
            let metrics = operator.probes().metrics().await?;
            let calls = metrics.sum("hearken_handler_calls_total", &["success"]);
            Ok(calls.filter(|calls| *calls >= count.into()))
        })
        .await
    };

    let ignored = plane.apply(home, &deployment("ignored", "false")).await?;
    let shop = plane.apply(home, &deployment("shop", "true")).await?;
    successes(1).await?;
    let first = read(&secrets, "shop-token").await?;
    assert_eq!(first["metadata"]["ownerReferences"][0]["uid"], shop["metadata"]["uid"]);

    patch(&deployments, "shop", running("app:1", "--verbose")).await?;
    successes(2).await?;
    assert_eq!(read(&secrets, "shop-token").await?, first);

    patch(&deployments, "shop", running("app:2", "--verbose")).await?;
    let second = becomes(&secrets, "shop-token", MADE_FOR, "app:2").await?;
    assert_ne!(second["metadata"]["uid"], first["metadata"]["uid"]);
    assert_ne!(second["data"]["token"], first["data"]["token"]);
    assert_eq!(operator.warnings(), [""; 0]);

    let theirs =
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "bank-token" } });
    plane.apply(home, &theirs).await?;
    let theirs = read(&secrets, "bank-token").await?;
    plane.apply(home, &deployment("bank", "true")).await?;
    operator.logged(&["bank-token exists, and this object does not own it"]).await?;

    operator.stop().await?;
    patch(&deployments, "shop", running("app:3", "--verbose")).await?;
    let operator = launch.start().await?;
    becomes(&secrets, "shop-token", MADE_FOR, "app:3").await?;
    assert_eq!(read(&secrets, "bank-token").await?, theirs);
    assert_eq!(read(&secrets, "ignored-token").await?, Value::Null);
    let version = "/metadata/resourceVersion";
    assert_eq!(read(&deployments, "ignored").await?.pointer(version), ignored.pointer(version));
    operator.stop().await
}

#[tokio::test]
async fn check_names_any_rule_that_the_image_watcher_lacks() -> Result<()> {
    let lab = Lab::start().await?;
    lab.install(&lab.program("image-watcher")).await?.check_each_rule().await.map(drop)
}
