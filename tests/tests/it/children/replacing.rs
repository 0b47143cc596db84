//! A child whose immutable field changes is replaced, if the handler asks and the new one is valid.

use hearken::{Context, Watchable};
use hearken_tests::Result;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Service},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::*;
use crate::support::*;

/// `change` is to a field that cannot change, and `mistake` is one that no new object may have.
async fn expect_replacement<C>(child: Value, change: Value, mistake: Value) -> Result<()>
where
    C: Watchable<DynamicType = ()> + Serialize + Clone,
{
    let (lab, operator, _) = set_up().await?;
    let handler = reconciler(|cx: Context| async move {
        let set = cx.children("all");
        let set = if asked(&cx, "replace") { set.replace_if_immutable() } else { set };
        set.apply(asked::<C>(&cx, "child")).await.map(drop)
    });
    let (objects, changed) = (all::<C>(&lab), merged(child.clone(), change));
    let spec = |replace: bool, child: Value| json!({ "replace": replace, "child": child });
    run(operator.on(handler.owns::<C>()), async {
        succeeds(&lab, spec(true, child.clone())).await?;
        let old = objects.get("a").await?;
        let refused = [
            spec(false, changed.clone()),
            spec(true, merged(child, mistake.clone())),
            spec(true, merged(changed.clone(), mistake)),
        ];
        for spec in refused {
            ends(&lab, spec.clone(), &["failed with Some(422)"]).await?;
            assert_eq!(objects.get("a").await?, old, "after {spec}");
        }

        put_owner(&lab, spec(true, changed)).await?;
        comes_to(&lab, &["ok"]).await?;
        let new = objects.get("a").await?;
        assert!(uid(&new) != uid(&old) && owner_of(&new) == owner_of(&old), "{new}");
        Ok(())
    })
    .await
}

fn bad_label() -> Value {
    labels(json!({ "bad": "no spaces" }))
}

#[tokio::test]
async fn an_immutable_config_map() -> Result<()> {
    let child = merged(map("a", json!({ "key": "1" })), json!({ "immutable": true }));
    let data = |data| json!({ "data": data });
    expect_replacement::<ConfigMap>(
        child,
        data(json!({ "key": "2" })),
        data(json!({ "no spaces": "" })),
    )
    .await
}

#[tokio::test]
async fn the_selector_of_a_deployment() -> Result<()> {
    let change = json!({ "spec": workload("other", json!({}))["spec"] });
    let mistake = json!({ "spec": { "replicas": -1 } });
    expect_replacement::<Deployment>(workload("a", json!({})), change, mistake).await
}

#[tokio::test]
async fn the_service_name_of_a_stateful_set() -> Result<()> {
    let change = json!({ "spec": { "serviceName": "other" } });
    expect_replacement::<StatefulSet>(workload("a", json!({})), change, bad_label()).await
}

#[tokio::test]
async fn the_template_of_a_job() -> Result<()> {
    let mistake = json!({ "spec": { "parallelism": -1 } });
    expect_replacement::<Job>(job("a", "one"), job("a", "two"), mistake).await
}

#[tokio::test]
async fn the_address_of_a_service() -> Result<()> {
    let child = json!({ "metadata": { "name": "a" }, "spec": { "ports": [{ "port": 80 }] } });
    let change = json!({ "spec": { "clusterIP": "None" } });
    expect_replacement::<Service>(child, change, bad_label()).await
}
