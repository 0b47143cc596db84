//! The operator's program, on a real etcd and kube-apiserver.

use std::{error::Error, process::Command};

use hearken_testkit::{ControlPlane, Launcher, Run};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;
use kube::{Api, CustomResourceExt};
use serde_json::json;

use my_operator::{Greeting, GreetingSpec};

const PROGRAM: &str = env!(concat!("CARGO_BIN_EXE_", env!("CARGO_PKG_NAME")));

#[tokio::test]
async fn it_works_under_its_own_rbac() -> Result<(), Box<dyn Error>> {
    let plane = ControlPlane::shared().await?;
    let namespace = plane.namespace("test").await?;
    let mut operator = plane.deploy(&namespace, || Command::new(PROGRAM)).await?;
    let greetings = Api::<Greeting>::namespaced(plane.client(), &namespace);
    let maps = Api::<ConfigMap>::namespaced(plane.client(), &namespace);

    let refusal = apply(&greetings, " ").await.unwrap_err().to_string();
    assert!(refusal.contains("must not be blank"), "{refusal}");

    apply(&greetings, "world").await?;
    let ready = await_condition(greetings, "hi", is_ready);
    operator.wait_for(ready).await?;
    let data = maps.get("hi").await?.data;
    assert_eq!(json!(data), json!({ "text": "Hello, world!" }));

    maps.delete("hi", &Default::default()).await?;
    let back = await_condition(maps, "hi", |map: Option<&ConfigMap>| map.is_some());
    operator.wait_for(back).await?;
    Ok(())
}

/// Kills the operator at each of its writes, holds back its watches and merges edits. Each such run
/// must end as an undisturbed one does.
#[tokio::test]
async fn it_survives_crashes_and_stale_reads() -> Result<(), Box<dyn Error>> {
    async fn workload(run: Run) -> kube::Result<()> {
        let greetings = Api::default_namespaced(run.client());
        apply(&greetings, "world").await?;
        apply(&greetings, "moon").await
    }

    let plane = ControlPlane::shared().await?;
    plane.install_crd(&Greeting::crd()).await?;
    let operator = Launcher::process(|_| Command::new(PROGRAM));
    println!("{}", plane.explore(operator, workload).await?);
    Ok(())
}

async fn apply(greetings: &Api<Greeting>, whom: &str) -> kube::Result<()> {
    let patch = Patch::Apply(Greeting::new("hi", GreetingSpec { whom: whom.into() }));
    let params = PatchParams::apply("test");
    greetings.patch("hi", &params, &patch).await.map(drop)
}

fn is_ready(greeting: Option<&Greeting>) -> bool {
    let status = greeting.and_then(|greeting| greeting.status.as_ref());
    let mut conditions = status.into_iter().flat_map(|status| &status.conditions);
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
