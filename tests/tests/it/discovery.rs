//! Kinds that are given by name are found, whatever else the cluster serves.

use hearken::{Create, Kind, Operator};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Result, eventually, open_crd, until};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::support::*;

fn path(path: &'static str) -> Matcher {
    Matcher::any().when(move |request| request.path() == path)
}

/// What the real server answers, once that has `text` in it: its index lags behind a new CRD.
async fn real(lab: &Lab, path: &str, accept: &str, text: &str) -> Result<Value> {
    eventually(format!("{path} lists {text}"), || async {
        let request = http::Request::get(path).header("accept", accept).body(Vec::new())?;
        let document: Value = lab.client().request(request).await?;
        Ok(document.to_string().contains(text).then_some(document))
    })
    .await
}

fn on(operator: Operator, kind: Kind) -> Operator {
    operator.on(Create::<DynamicObject>::new("create", log).kind(kind))
}

async fn handles_widgets(lab: &Lab) -> Result<()> {
    let (operator, journal) = operator(lab).await?;
    run(on(operator, Kind::named("widgets.lab.example.com")), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["create a"]).await
    })
    .await
}

#[tokio::test]
async fn an_odd_group_spoils_no_other() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let mut document = real(&lab, "/apis", aggregated, "widgets").await?;
    let group =
        |name: &str, version| json!({ "metadata": { "name": name }, "versions": [version] });
    // The parent that the aggregator makes up for a subresource which has none.
    let orphan = json!({
        "resource": "pods", "responseKind": null, "scope": "Namespaced", "verbs": null,
        "subresources": [{ "subresource": "http_requests", "verbs": ["get"] }],
    });
    let odd = [
        group("custom.metrics.k8s.io", json!({ "version": "v1beta1", "resources": [orphan] })),
        group("metrics.k8s.io", json!({ "version": "v1beta1", "freshness": "Stale" })),
        group("null.example.com", json!({ "version": "v1", "resources": null })),
        group("wrong.example.com", json!({ "version": 1, "resources": "none" })),
        json!({ "$serde_json::private::RawValue": "x", "versions": null }),
        Value::Null,
    ];
    document["items"].as_array_mut().unwrap().splice(..0, odd);
    lab.balancer().inject(path("/apis"), Fault::replay(document.to_string()));
    handles_widgets(&lab).await
}

#[tokio::test]
async fn plain_discovery_works_though_some_groups_fail() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    for (root, listed) in [("/api", "v1"), ("/apis", "lab.example.com")] {
        let plain = real(&lab, root, "application/json", listed).await?;
        assert_ne!(plain["kind"], "APIGroupDiscoveryList");
        lab.balancer().inject(path(root), Fault::replay(plain.to_string()));
    }
    let broken = [
        ("/apis/apps/v1", Fault::status(503)),
        ("/apis/batch/v1", Fault::replay("<html>")),
        ("/apis/policy/v1", Fault::withhold_request()),
    ];
    let rules = broken.map(|(group, fault)| lab.balancer().inject(path(group), fault));
    handles_widgets(&lab).await?;
    assert!(rules.iter().all(|rule| rule.hits() > 0));
    Ok(())
}

#[tokio::test]
async fn polling_asks_whether_anything_has_changed() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (operator, journal) = operator(&lab).await?;
    run_unsynced(on(operator, Kind::named("stragglers")), async {
        let unchanged = path("/apis").when(|request| request.status() == Some(304));
        until("an answer is \"not modified\"", || lab.balancer().count(&unchanged) > 0).await?;
        lab.plane().install_crd(&open_crd(GROUP, "Straggler")).await?;
        put(&lab, "Straggler", lab.namespace(), "a").await?;
        journal.next(&["create a"]).await
    })
    .await
}
