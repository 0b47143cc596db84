//! What a handler and the operator's probes are told when the server refuses a child or a read.

use hearken::Context;
use hearken_testkit::{Fault, Matcher, Permission};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::json;

use super::*;
use crate::support::*;

/// A lab whose account may handle Widgets and post Events, and has these verbs on ConfigMaps.
async fn lab_with(verbs: &[&str]) -> Result<Lab> {
    let rights = [
        Permission::new("lab.example.com", "*", ["*"]),
        Permission::new("*", "events", ["*"]),
        Permission::new("", "configmaps", verbs.iter().copied()),
    ];
    Lab::builder().rights(rights).start().await
}

in_styles!(a_lost_right_to_write_children_is_alarmed_until_it_is_back: patch, create);
async fn a_lost_right_to_write_children_is_alarmed_until_it_is_back(verb: &str) -> Result<()> {
    let other = if verb == "patch" { "create" } else { "patch" };
    let lab = lab_with(&["get", "list", "watch", "delete", other]).await?;
    let right = [Permission::new("", "configmaps", [verb])];
    let grant = lab.account().grant(lab.namespace(), right).await?;
    let handler = applying::<ConfigMap>().backoff(NEVER, NEVER);
    let (operator, reports) = with_reports(&lab, operator(&lab).await?.0.on(handler))?;
    run(operator, async {
        succeeds(&lab, children([map("first", json!({}))])).await?;
        reports.stays_ready().await?;

        grant.remove().await?;
        ends(&lab, children([map("second", json!({}))]), &["failed with Some(403)"]).await?;
        let spec = merged(children([map("third", json!({}))]), json!({ "size": 1 }));
        lab.widgets().create_from("b", json!({ "spec": spec })).await?;
        all::<Widget>(&lab).has("b", "/status/seen", json!(1)).await?;
        answers(reports.probes, "/readyz", 500, "[-]children").await?;
        let answer = reports.probes.get("/readyz").await?;
        let names_it = |line: &str| line.contains(verb) && line.contains("configmaps");
        assert!(answer.failures().any(names_it), "{}", answer.body);

        grant.restore().await?;
        comes_to(&lab, &["ok"]).await?;
        all::<ConfigMap>(&lab).exists("third").await?;
        reports.stays_ready().await
    })
    .await
}

#[tokio::test]
async fn a_missing_right_does_not_use_up_the_handlers_attempts() -> Result<()> {
    let lab = lab_with(&["get", "list", "watch"]).await?;
    let (operator, journal) = operator(&lab).await?;
    let handler = applying::<ConfigMap>().backoff(SOON, SOON).attempts(2);
    let (operator, reports) = with_reports(&lab, operator.on(handler))?;
    run(operator, async {
        ends(&lab, children([map("a", json!({}))]), &["failed with Some(403)"]).await?;
        journal.saw("call", 5).await?;
        reports.counted("failing", 1).await?;
        lab.account().grant(lab.namespace(), [Permission::new("", "configmaps", ["*"])]).await?;
        comes_to(&lab, &["ok"]).await?;
        reports.never_logged("gave up")
    })
    .await
}

#[tokio::test]
async fn the_alarm_ends_with_the_last_object_that_needs_the_right() -> Result<()> {
    let lab = lab_with(&["get", "list", "watch"]).await?;
    let (operator, reports) =
        with_reports(&lab, operator(&lab).await?.0.on(applying::<ConfigMap>()))?;
    run(operator, async {
        ends(&lab, children([map("a", json!({}))]), &["failed with Some(403)"]).await?;
        answers(reports.probes, "/readyz", 500, "[-]children").await?;
        lab.widgets().delete("a").await?;
        reports.stays_ready().await
    })
    .await
}

#[tokio::test]
async fn one_objects_refused_child_is_not_alarmed_and_keeps_its_status_code() -> Result<()> {
    let (lab, operator, _) = set_up_recorded().await?;
    let handler = applying::<ConfigMap>().backoff(NEVER, NEVER).cleanup(log);
    let (operator, reports) = with_reports(&lab, operator.on(handler))?;
    run(operator, async {
        let invalid = children([map("a", json!({ "no spaces": "" }))]);
        ends(&lab, invalid, &["failed with Some(422)", "ConfigMap", "no spaces"]).await?;

        // As a quota or a policy would.
        let apply = Matcher::write().resource("configmaps");
        let denial = lab.balancer().inject(apply, Fault::api_status(403));
        ends(&lab, children([map("a", json!({}))]), &["failed with Some(403)"]).await?;
        reports.stays_ready().await?;
        denial.lift();

        let unserved = json!({ "metadata": { "name": "a", "namespace": "kube-public" } });
        ends(&lab, children([unserved]), &["failed with Some(403)", "kube-public"]).await?;
        reports.stays_ready().await
    })
    .await
}

#[tokio::test]
async fn an_error_of_the_handlers_own_request_keeps_its_status_code() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let handler = reconciler(|cx: Context| async move {
        if asked(&cx, "request") {
            Api::<ConfigMap>::default_namespaced(cx.client()).get("absent").await?;
        }
        Err("no luck".into())
    });
    run(operator.on(handler), async {
        ends(&lab, json!({ "request": true }), &["failed with Some(404)"]).await?;
        ends(&lab, json!({ "request": false }), &["failed with None"]).await
    })
    .await
}

in_styles!(a_read_without_the_right_is_an_error_until_the_right_arrives: served, unserved);
async fn a_read_without_the_right_is_an_error_until_the_right_arrives(style: &str) -> Result<()> {
    let lab = lab_with(&["list"]).await?;
    let namespace = match style {
        "served" => lab.namespace().to_owned(),
        _ => lab.plane().namespace("unserved").await?,
    };
    let handler = reconciler(|cx: Context| async move {
        let found = cx.get_in::<Secret>(&asked::<String>(&cx, "namespace"), "login").await?;
        found.map(drop).ok_or_else(|| hearken::Error::waiting(NEVER, "there is no login"))
    });
    run_unsynced(operator(&lab).await?.0.on(handler.reads::<Secret>()), async {
        let spec = json!({ "namespace": namespace });
        ends(&lab, spec, &["failed with Some(403)", "secrets", &namespace]).await?;
        lab.account()
            .grant(&namespace, [Permission::new("", "secrets", ["list", "watch"])])
            .await?;
        comes_to(&lab, &["waiting", "no login"]).await?;
        put_secret(&lab, &namespace, "login", "x").await?;
        comes_to(&lab, &["ok"]).await
    })
    .await
}
