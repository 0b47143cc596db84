//! What the first release left in a cluster is taken up with no call repeated, and no needless write.
//!
//! The records here are those of users' clusters. Add to them, and never edit one.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use hearken::{Action, Context, Create, Delete, Field, Leave, Reconcile, Resume, Update};
use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result, Widget, eventually};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt as _,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::support::*;

const OPERATOR: &str = "lab.example.com";

/// One of the registry's fixtures, as this lab's operator would have left it.
macro_rules! fixture {
    ($name:literal) => {{
        let text = include_str!(concat!(
            "../../../../crates/hearken-registry/tests/cycle/format_1/",
            $name,
            ".json"
        ));
        serde_json::from_str::<Value>(&text.replace("op.io", OPERATOR))?
    }};
}

/// The recipe that the registry's `storage/format.rs` gives.
fn digest(parts: &[&str]) -> String {
    let text = String::from_iter(parts.iter().flat_map(|part| [*part, "\0"]));
    BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(text)[..16])
}

/// Creates the Widget `a` from a fixture, and returns its uid. The server chooses that, so the
/// record gets the new uid, and digests that are salted with it.
async fn plant(lab: &Lab, fixture: Value) -> Result<String> {
    let (metadata, spec) = (&fixture["metadata"], &fixture["spec"]);
    let retry = &metadata["annotations"][RETRY];
    let mut theirs = json!({ "metadata": { "labels": metadata["labels"] }, "spec": spec });
    if retry.is_string() {
        theirs["metadata"]["annotations"][RETRY] = retry.clone();
    }
    let uid = lab.widgets().create_from("a", theirs).await?.uid().unwrap();

    let mut ours = json!({ "metadata": { "finalizers": metadata["finalizers"] } });
    if let Some(record) = metadata["annotations"][STATE].as_str() {
        let old_uid = metadata["uid"].as_str().unwrap();
        let mut record = record.replace(old_uid, &uid).replace("shop", lab.namespace());
        let essence = json!({ "spec": spec }).to_string();
        for field in ["", &spec["size"].to_string()] {
            let on = |uid| digest(&[uid, &essence, field, retry.as_str().unwrap_or_default()]);
            record = record.replace(&on(old_uid), &on(&uid));
        }
        ours["metadata"]["annotations"][STATE] = json!(record);
    }
    let manager = PatchParams { field_manager: Some(OPERATOR.into()), ..Default::default() };
    lab.widgets().api().patch("a", &manager, &Patch::Merge(ours)).await?;
    if metadata["deletionTimestamp"].is_string() {
        lab.widgets().delete("a").await?;
    }
    Ok(uid)
}

#[tokio::test]
async fn a_retry_keeps_its_count_and_its_idempotency_key() -> Result<()> {
    async fn resize(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, format!("{:?} {} {}", cx.old::<i64>()?, cx.failures(), cx.idempotency_key()));
        if cx.failures() == 2 { Err("the disk is still busy".into()) } else { Ok(()) }
    }
    let (lab, operator, journal) = set_up().await?;
    let key = digest(&[&plant(&lab, fixture!("retrying")).await?, "update", "u", "2", "2"]);
    let handler = Update::new("u", resize).field("spec.size").backoff(SOON, SOON);
    // With a filter, as a record of this release would have an epoch then.
    run(operator.on(handler.when(|_| true)), async {
        journal.next(&[&format!("Known(1) 2 {key}"), &format!("Known(1) 3 {key}")]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_first_call_that_the_upgrade_cut_short_keeps_its_key() -> Result<()> {
    async fn provision(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, cx.idempotency_key());
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    let uid = plant(&lab, with_record(json!({ "create/c": {} }), json!([]))).await?;
    let operator = operator
        .on(Create::new("c", provision).label("ours", "yes"))
        .on(Delete::<Widget>::new("d", log).label("ours", "yes"));
    run(operator, journal.next(&[&digest(&[&uid, "create", "c", "0", ""])])).await
}

#[tokio::test]
async fn finished_steps_keep_their_results() -> Result<()> {
    async fn build(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let disk = cx.step("disk", async { Ok(json!({ "id": "new" })) }).await?;
        note(&cx, disk["id"].as_str().unwrap());
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    plant(&lab, fixture!("steps")).await?;
    run(operator.on(Update::new("u", build)), async {
        // The record says that the steps saw an earlier version, so a second round is owed.
        journal.next(&["d-7", "new"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_handler_that_gave_up_waits_for_a_request() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    plant(&lab, fixture!("given_up")).await?;
    run(operator.on(Create::<Widget>::new("c", log)), async {
        journal.quiet().await?;
        lab.widgets().patch("a", annotations(json!({ RETRY: "second" }))).await?;
        journal.next(&["c a"]).await
    })
    .await
}

#[tokio::test]
async fn each_handler_goes_on_from_its_own_baseline() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    plant(&lab, fixture!("baselines")).await?;
    let operator = operator
        .on(Create::<Widget>::new("c", log))
        .on(Create::<Widget>::new("off", log).label("on", "yes"))
        .on(Update::<Widget>::new("u", log))
        .on(Update::<Widget>::new("behind", log))
        .on(Field::<Widget>::new("f", "spec.size", log))
        .on(Field::<Widget>::new("absent", "spec.spare", log))
        .on(Leave::<Widget>::new("l", log).label("stay", "yes"));
    run(operator, async {
        journal.next(&["behind a"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_deletion_that_is_half_done_is_finished() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    plant(&lab, fixture!("deleting")).await?;
    let operator =
        operator.on(Delete::<Widget>::new("first", log)).on(Delete::<Widget>::new("second", log));
    let widgets = lab.widgets();
    run(operator, async {
        widgets.wait_until("a", "is released", |w| w.finalizers() == ["other.io/keep"]).await?;
        journal.next(&["second a"]).await
    })
    .await
}

/// A Widget that is ours and has our finalizer, with a record of these entries.
fn with_record(handlers: Value, baselines: Value) -> Value {
    let uid = "fd98a1c2-5b7e-4c30-9e41-0a6d2f8b7c13";
    let record = json!({
        "format": 1,
        "serial": 2,
        "object": { "kind": "Widget", "namespace": "shop", "name": "a", "uid": uid },
        "handlers": handlers,
        "baselines": baselines,
    });
    let mut widget = with_finalizer();
    widget["metadata"]["uid"] = json!(uid);
    widget["metadata"]["annotations"][STATE] = json!(record.to_string());
    widget
}

/// A Widget that is ours, as a reconciler with a cleanup has left it.
fn with_finalizer() -> Value {
    let mut widget = ours();
    widget["metadata"]["finalizers"] = json!([FINALIZER]);
    widget
}

in_styles!(a_finalizer_still_stands_for_a_cleanup_after_leaving: delete, cleanup);
async fn a_finalizer_still_stands_for_a_cleanup_after_leaving(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (operator, widget) = match style {
        "delete" => (
            operator.on(Delete::<Widget>::new("d", log).label("ours", "yes")),
            with_record(json!({}), json!([])),
        ),
        _ => (
            operator.on(Reconcile::<Widget>::new("d", idle).cleanup(log).label("ours", "yes")),
            with_finalizer(),
        ),
    };
    plant(&lab, widget).await?;
    lab.widgets().patch("a", not_ours()).await?;
    lab.widgets().delete("a").await?;
    run(operator, lab.widgets().gone("a")).await?;
    assert_eq!(journal.lines(), ["d a"]);
    Ok(())
}

in_styles!(an_idle_object_is_not_written_to: handlers, reconcile);
async fn an_idle_object_is_not_written_to(style: &str) -> Result<()> {
    async fn reconcile(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        cx.status(hearken_tests::WidgetStatus { size: Some(widget.spec.size) });
        log(widget, cx).await.map(|()| Action::await_change())
    }
    let lab = Lab::builder().balancer().start().await?;
    let (operator, journal) = operator(&lab).await?;
    let entries = json!({ "create/c": { "runs": 1, "done": true }, "update/u": { "baseline": 0 } });
    let (operator, widget) = match style {
        "handlers" => (
            operator
                .on(Create::<Widget>::new("c", log).label("ours", "yes"))
                .on(Update::<Widget>::new("u", log).label("ours", "yes"))
                .on(Delete::<Widget>::new("d", log).label("ours", "yes"))
                .on(Resume::<Widget>::new("met", log).label("ours", "yes")),
            with_record(entries, json!([{ "value": ours() }])),
        ),
        _ => (
            operator.on(Reconcile::new("met", reconcile).cleanup(log).label("ours", "yes")),
            with_finalizer(),
        ),
    };
    plant(&lab, widget).await?;
    let manager = PatchParams { field_manager: Some(OPERATOR.into()), ..Default::default() };
    let status = Patch::Merge(json!({ "status": { "size": 1 } }));
    lab.widgets().api().patch_status("a", &manager, &status).await?;
    run(operator, async {
        journal.next(&["met a"]).await?;
        journal.quiet().await
    })
    .await?;
    assert_eq!(lab.balancer().count(&Matcher::write()), 0);
    Ok(())
}

#[tokio::test]
async fn marked_children_are_kept_or_pruned() -> Result<()> {
    async fn parent(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        cx.apply_children([ConfigMap::default()]).await?;
        Ok(Action::await_change())
    }
    let (lab, operator, _) = set_up().await?;
    let (maps, uid) = (config_maps(&lab), plant(&lab, with_finalizer()).await?);
    let owner = json!({
        "apiVersion": "lab.example.com/v1", "kind": "Widget", "name": "a", "uid": uid,
        "controller": true,
    });
    for name in ["a", "surplus"] {
        let metadata = json!({
            "name": name,
            "labels": { "lab.example.com/hearken-owner": uid },
            "annotations": { "lab.example.com/hearken-handler": "parent" },
            "ownerReferences": [owner],
        });
        let child = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata });
        maps.patch(name, &PatchParams::apply(OPERATOR), &Patch::Apply(child)).await?;
    }
    let before = maps.get("a").await?;
    run(operator.on(Reconcile::new("parent", parent).owns::<ConfigMap>().cleanup(log)), async {
        let pruned = || async { Ok(maps.get_opt("surplus").await?.is_none().then_some(())) };
        eventually("the surplus child is pruned", pruned).await
    })
    .await?;
    let after = maps.get("a").await?;
    assert_eq!((after.uid(), after.labels()), (before.uid(), before.labels()));
    Ok(())
}
