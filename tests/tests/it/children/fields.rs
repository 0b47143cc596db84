//! A field that a handler stops asking for goes, where a plain apply would leave it.

use hearken_tests::Result;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use serde_json::json;

use super::*;
use crate::support::*;

#[tokio::test]
async fn a_key_that_leaves_string_data_goes() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    run(operator.on(applying::<Secret>()), async {
        succeeds(&lab, children([secret("a", json!({ "kept": "1", "revoked": "2" }))])).await?;
        succeeds(&lab, children([secret("a", json!({ "kept": "1" }))])).await?;
        assert_eq!(all::<Secret>(&lab).get("a").await?["data"], json!({ "kept": "MQ==" }));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn string_data_wins_over_data_as_it_does_on_the_server() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let both =
        merged(secret("a", json!({ "x": "1" })), json!({ "data": { "x": "Mg==", "y": "Mg==" } }));
    run(operator.on(applying::<Secret>()), succeeds(&lab, children([both]))).await?;
    assert_eq!(all::<Secret>(&lab).get("a").await?["data"], json!({ "x": "MQ==", "y": "Mg==" }));
    Ok(())
}

in_styles!(a_key_that_an_earlier_operator_also_set_goes: created, applied);
async fn a_key_that_an_earlier_operator_also_set_goes(style: &str) -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let (maps, both) = (all::<ConfigMap>(&lab), map("a", json!({ "a": "1", "b": "2" })));
    let owner = put_owner(&lab, children([both.clone()])).await?;
    let earlier = all::<ConfigMap>(&lab).by("earlier-operator");
    match style {
        "created" => earlier.create(merged(both, controlled_by(&owner))).await?,
        _ => earlier.apply(merged(both, controlled_by(&owner))).await?,
    };
    maps.patch("a", json!({ "data": { "c": "somebody's" } })).await?;
    run(operator.on(applying::<ConfigMap>()), async {
        comes_to(&lab, &["ok"]).await?;
        succeeds(&lab, children([map("a", json!({ "a": "1" }))])).await?;
        assert_eq!(maps.get("a").await?["data"], json!({ "a": "1", "c": "somebody's" }));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_list_item_that_an_earlier_operator_also_set_goes_and_an_autoscalers_replicas_stay()
-> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let (a, b) = (json!({ "name": "A", "value": "1" }), json!({ "name": "B", "value": "2" }));
    let ports = json!([{ "containerPort": 80 }, { "containerPort": 81 }]);
    let both = workload("a", json!({ "env": [a, b], "ports": ports }));
    let owner = put_owner(&lab, children([both.clone()])).await?;
    let deployments = all::<Deployment>(&lab).by("earlier-operator");
    deployments.create(merged(both, controlled_by(&owner))).await?;
    all::<Deployment>(&lab).by("autoscaler").scale("a", 5).await?;
    run(operator.on(applying::<Deployment>()), async {
        comes_to(&lab, &["ok"]).await?;
        succeeds(&lab, children([workload("a", json!({ "env": [a], "ports": [ports[0]] }))])).await
    })
    .await?;
    let spec = deployments.get("a").await?["spec"].take();
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!((&container["env"], &spec["replicas"]), (&json!([a]), &json!(5)));
    assert_eq!(container["ports"], json!([{ "containerPort": 80, "protocol": "TCP" }]));
    Ok(())
}

in_styles!(a_deployment_goes_from_the_default_strategy_to_recreate: ours, inherited);
async fn a_deployment_goes_from_the_default_strategy_to_recreate(style: &str) -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let (deployments, plain) = (all::<Deployment>(&lab), workload("a", json!({})));
    let owner = put_owner(&lab, children([plain.clone()])).await?;
    if style == "inherited" {
        deployments.create(merged(plain.clone(), controlled_by(&owner))).await?;
    }
    run(operator.on(applying::<Deployment>()), async {
        comes_to(&lab, &["ok"]).await?;
        let before = deployments.get("a").await?;
        assert!(before["spec"]["strategy"]["rollingUpdate"].is_object());
        let strategy = json!({ "type": "Recreate" });
        let recreated = merged(plain, json!({ "spec": { "strategy": strategy } }));
        succeeds(&lab, children([recreated])).await?;
        let after = deployments.get("a").await?;
        assert_eq!((&after["spec"]["strategy"], uid(&after)), (&strategy, uid(&before)));
        Ok(())
    })
    .await
}
