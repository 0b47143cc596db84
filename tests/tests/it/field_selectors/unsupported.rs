//! A field that the server does not select by is never a reason for silence.

use hearken::{Create, Delete, Kind, Registry};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Result, eventually};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use serde_json::json;

use super::{api, crd, engine, explained, has_selectable_fields, planned, pod, put_custom};
use crate::support::*;

/// What `check` finds missing, rights aside.
async fn missing(lab: &Lab, handlers: Registry) -> Result<Vec<String>> {
    let (engine, client) = (engine(lab, handlers), lab.client());
    Ok(Vec::from_iter(engine.inspect(Some(&client)).await?.missing_kinds(&client, &[]).await?))
}

fn red_beads() -> Registry {
    let kind = || Kind::named(format!("beads.{GROUP}"));
    let create = Create::<DynamicObject>::new("create", log).kind(kind());
    let delete = Delete::<DynamicObject>::new("delete", log).kind(kind());
    Registry::new()
        .on(create.select_field("spec.color", "red").select_field("spec.size", 2))
        .on(delete.select_field("spec.color", "red").select_field("spec.size", 2))
}

#[tokio::test]
async fn the_operator_names_the_field_until_the_crd_makes_it_selectable() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    lab.plane().install_crd(&crd("Bead", false)).await?;
    for (name, color) in [("red", "red"), ("blue", "blue")] {
        put_custom(&lab, "Bead", name, json!({ "color": color, "size": 2 })).await?;
    }
    let refusals = missing(&lab, red_beads()).await?;
    let [color, size] = &refusals[..] else { panic!("{refusals:?}") };
    assert!(color.contains("by spec.color: ") && color.contains("selectableFields"), "{color}");
    assert!(size.contains("by spec.size: ") && size.contains("`having`"), "{size}");
    assert!(planned(&lab, red_beads()).await.unwrap_err().to_string().contains(color));
    assert!(explained(&lab, red_beads(), "bead/red").await?.contains(color));

    let (operator, journal) = operator(&lab).await?;
    let (operator, reports) = with_reports(&lab, operator.on(red_beads()))?;
    run_unsynced(operator, async {
        reports.logged(&["WARN", "spec.color", "selectableFields"]).await?;
        answers(reports.probes, "/readyz", 500, "spec.color").await?;
        // On an older server that is all there is to see: its CRDs cannot be cured.
        if !has_selectable_fields(&lab).await? {
            return journal.quiet().await;
        }

        lab.plane().install_crd(&crd("Bead", true)).await?;
        journal.next(&["create red"]).await?;
        assert_eq!(missing(&lab, red_beads()).await?, [""; 0]);
        let selected = Matcher::watch().query("fieldSelector", "spec.color=red,spec.size=2");
        lab.balancer().wait_for_open(&selected, 1).await?;

        // It has left, so it keeps the finalizer, and the delete handler waits for its deletion.
        put_custom(&lab, "Bead", "red", json!({ "color": "red", "size": 3 })).await?;
        reports.counted("left", 1).await?;
        journal.quiet().await?;
        let beads = api(&lab, &resource("Bead"));
        for name in ["blue", "red"] {
            beads.delete(name, &Default::default()).await?;
        }
        journal.next(&["delete red"]).await?;
        eventually("it is gone", || async {
            Ok(beads.get_opt("red").await?.is_none().then_some(()))
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_misspelt_field_is_named_though_only_one_handler_selects_by_it() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let handlers = || {
        Registry::new()
            .on(Create::<Pod>::new("right", log).select_field("spec.nodeName", "a"))
            .on(Create::<Pod>::new("wrong", log).select_field("spec.nodename", "a"))
    };
    let refusals = missing(&lab, handlers()).await?;
    let [refusal] = &refusals[..] else { panic!("{refusals:?}") };
    assert!(refusal.starts_with("the cluster cannot select pods by spec.nodename: "), "{refusal}");

    let (operator, reports) = with_reports(&lab, operator.on(handlers()))?;
    run(operator, reports.logged(&["WARN", refusal])).await
}

#[tokio::test]
async fn a_server_that_means_something_else_by_a_field_is_found_out() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let stored = lab.plane().apply(lab.namespace(), &pod("b1", "b")).await?;
    let metadata = json!({ "resourceVersion": stored["metadata"]["resourceVersion"] });
    let list =
        json!({ "apiVersion": "v1", "kind": "PodList", "metadata": metadata, "items": [stored] });
    let reply = Fault::reply(200, &[("content-type", "application/json")], list.to_string());
    let selected = Matcher::list().resource("pods").has_query("fieldSelector");
    let _rule = lab.balancer().inject(selected.times(1), reply);

    let (operator, journal) = operator(&lab).await?;
    let operator =
        operator.on(Create::<Pod>::new("create", log).select_field("spec.nodeName", "a"));
    let (operator, reports) = with_reports(&lab, operator)?;
    run(operator, async {
        reports.logged(&["WARN", "b1", "field spec.nodeName must equal", "`having`"]).await?;
        journal.quiet().await
    })
    .await
}
