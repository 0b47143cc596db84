//! State in the status, on the real API server.

use std::sync::Arc;

use hearken::{Context, Create, Operator, Update};
use hearken_testkit::ControlPlane;
use hearken_tests::{Lab, Launch, Result, Widget, eventually, widget_crd};
use k8s_openapi::{
    api::core::v1::ConfigMap,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt as _,
    api::{DynamicObject, Patch, PostParams},
};
use serde_json::{Value, json};

use crate::{
    rig::{STATE, event, reference},
    support::{log, not_ours, note, ours, run, set_up, successor},
    writes::writes,
};

fn keeping(lab: &Lab, place: &str) -> Launch {
    reference(lab, "handlers").args(["--state", place])
}

/// Waits until the state is in this place alone, and holds `text`.
async fn only_in(lab: &Lab, name: &str, place: &str, text: &str) -> Result<DynamicObject> {
    let is_there = |widget: &DynamicObject| match (
        widget.annotations().get(STATE),
        widget.data["status"][STATE].as_str(),
    ) {
        (Some(state), None) => place == "annotation" && state.contains(text),
        (None, Some(state)) => place == "status" && state.contains(text),
        _ => false,
    };
    lab.widgets().wait_until(name, &format!("has {text} only in its {place}"), is_there).await
}

/// Gives Widgets this schema for their status, and waits until the server goes by it.
async fn set_schema(lab: &Lab, status: Value, takes_state: bool) -> Result<()> {
    let mut crd = widget_crd();
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
    let crds = Api::<CustomResourceDefinition>::all(lab.client());
    crds.patch("widgets.lab.example.com", &Default::default(), &Patch::Merge(crd)).await?;
    let probe = lab.widgets().create("probe", 1).await?;
    eventually("the schema is in force", || async {
        let patch = Patch::Merge(json!({ "status": { STATE: "" } }));
        let rehearsal = kube::api::PatchParams::default().dry_run();
        let answer = lab.widgets().api().patch_status(&probe.name_any(), &rehearsal, &patch).await;
        Ok((answer.is_ok_and(|it| it.data["status"][STATE] == "") == takes_state).then_some(()))
    })
    .await?;
    lab.widgets().delete("probe").await?;
    lab.widgets().gone("probe").await
}

#[tokio::test]
async fn a_creation_is_two_writes_and_an_update_one() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (operator, widgets) = (keeping(&lab, "status").start().await?, lab.widgets());
    widgets.create("a", 1).await?;
    assert!(widgets.handled("a", 1).await?.annotations().is_empty());
    assert_eq!(writes(&lab).await?, ["a", "a/status"]);
    widgets.resize("a", 2).await?;
    widgets.handled("a", 2).await?;
    assert_eq!(writes(&lab).await?, ["a/status"]);
    operator.kill().await?;
    assert_eq!(operator.history("a"), ["create 1", "update 2"]);

    let operator = keeping(&lab, "status").start().await?;
    operator.called("resume", "a", 2).await?;
    widgets.delete("a").await?;
    widgets.gone("a").await?;
    assert_eq!(writes(&lab).await?, ["a"]);
    assert_eq!(operator.history("a"), ["resume 2", "delete 2"]);
    Ok(())
}

#[tokio::test]
async fn switching_on_and_off_repeats_no_call_and_loses_no_edit() -> Result<()> {
    let lab = Lab::start().await?;
    let (widgets, mut calls) = (lab.widgets(), Vec::new());
    widgets.create("idle", 1).await?;
    widgets.create("edited", 1).await?;
    for (size, place) in [(1, "annotation"), (2, "status"), (3, "annotation"), (4, "status")] {
        widgets.resize("edited", size).await?;
        let operator = keeping(&lab, place).start().await?;
        only_in(&lab, "idle", place, r#""size":1}"#).await?;
        only_in(&lab, "edited", place, &format!(r#""size":{size}}}"#)).await?;
        operator.stop().await?;
        let made = operator.calls().into_iter().filter(|call| call.handler != "resume");
        calls.extend(made.map(|call| format!("{} {} {size}", call.name, call.handler)));
    }
    calls.sort();
    let edits = ["edited create 1", "edited update 2", "edited update 3", "edited update 4"];
    assert_eq!(calls, [&edits[..], &["idle create 1"]].concat());

    keeping(&lab, "status").arg("release").stdout().await?;
    let released = widgets.get("idle").await?.unwrap();
    assert_eq!((released.finalizers().len(), &released.data["status"]), (0, &json!({ "size": 1 })));
    Ok(())
}

#[tokio::test]
async fn no_schema_makes_a_call_repeat() -> Result<()> {
    let lab = Lab::builder().private(ControlPlane::builder()).start().await?;
    let (widgets, size) = (lab.widgets(), json!({ "type": "integer" }));

    set_schema(&lab, json!({ "type": "object", "properties": { "size": size } }), false).await?;
    let operator = keeping(&lab, "status").start().await?;
    widgets.create("a", 1).await?;
    only_in(&lab, "a", "annotation", r#""done":true"#).await?;
    event(&lab, "a", &["StateNotInStatus", "dropped it", "`manifests`"]).await?;
    operator.stop().await?;
    assert_eq!(operator.history("a"), ["create 1"]);

    // The field as `manifests` declares it. A failing call leaves the required one unset.
    let printed = keeping(&lab, "status").args(["manifests", "--only", "crds"]).stdout().await?;
    let crd: Value = serde_saphyr::from_str(&printed)?;
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let fields = json!({ "size": size, STATE: root["properties"]["status"]["properties"][STATE] });
    set_schema(&lab, json!({ "type": "object", "properties": fields }), true).await?;
    let strict = json!({ "type": "object", "properties": fields, "required": ["size"] });
    set_schema(&lab, strict, false).await?;
    let operator = keeping(&lab, "status").start().await?;
    only_in(&lab, "a", "status", r#""done":true"#).await?;
    widgets.create_from("b", json!({ "spec": { "size": 1, "behave": "panic" } })).await?;
    only_in(&lab, "b", "annotation", r#""failures":"#).await?;
    event(&lab, "b", &["StateNotInStatus", "refused it"]).await?;
    widgets.patch("b", json!({ "spec": { "behave": null } })).await?;
    only_in(&lab, "b", "status", r#""done":true"#).await?;
    operator.stop().await?;
    assert_eq!(operator.history("a"), ["resume 1"]);

    // The CRD is rolled back while no operator runs, and then forward again.
    set_schema(&lab, json!({ "type": "object", "properties": fields }), true).await?;
    set_schema(&lab, json!({ "type": "object", "properties": { "size": size } }), false).await?;
    let operator = keeping(&lab, "annotation").start().await?;
    event(&lab, "a", &["BadState", "is hidden"]).await?;
    operator.stop().await?;
    assert_eq!(operator.history("a"), [""; 0]);
    set_schema(&lab, json!({ "type": "object", "properties": fields }), true).await?;
    let operator = keeping(&lab, "annotation").start().await?;
    only_in(&lab, "a", "annotation", r#""done":true"#).await?;
    assert_eq!(operator.history("a"), ["resume 1"]);
    Ok(())
}

#[tokio::test]
async fn a_handler_that_replaces_the_status_leaves_the_record_in_it() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let wipe = |_: Arc<Widget>, cx: Context| async move {
        cx.edit(|widget| widget["status"] = json!({ "wiped": true }));
        cx.flush().await?;
        note(&cx, "flushed");
        std::future::pending::<hearken::Result<()>>().await
    };
    let operator = operator.state_in_status::<Widget>().on(Create::new("c", log::<Widget>));
    crate::support::run_and_kill(operator.on(Update::new("u", wipe)), async {
        lab.widgets().create("a", 1).await?;
        only_in(&lab, "a", "status", r#""done":true"#).await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&["c a", "flushed"]).await?;
        let status = lab.widgets().get("a").await?.unwrap().data["status"].take();
        assert!(status["wiped"] == true && status[STATE].is_string(), "{status}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_object_that_left_while_no_operator_ran_is_found_by_its_metadata() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let build = |operator: Operator| {
        operator
            .state_in_status::<Widget>()
            .on(Create::new("c", log::<Widget>).label("ours", "yes"))
    };
    run(build(operator), async {
        lab.widgets().create_from("a", ours()).await?;
        only_in(&lab, "a", "status", r#""done":true"#).await.map(drop)
    })
    .await?;
    let mut copy = lab.widgets().patch("a", not_ours()).await?;
    run(build(successor(&lab, &journal).await?), async {
        lab.widgets().wait_until("a", "has no status", |it| it.data["status"].is_null()).await?;
        lab.widgets().patch("a", ours()).await?;
        journal.next(&["c a", "c a"]).await?;

        // A copy brings managed fields that name the state, and no status.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        (copy.metadata.name, copy.metadata.resource_version) = (Some("b".into()), None);
        copy.labels_mut().insert("ours".into(), "yes".into());
        lab.widgets().api().create(&PostParams::default(), &copy).await?;
        journal.next(&["c b"]).await
    })
    .await
}

#[tokio::test]
async fn a_built_in_kind_and_one_without_handlers_are_refused() {
    let operator =
        Operator::new("a.example.com").standalone().on(Create::new("c", log::<ConfigMap>));
    let operator = operator.state_in_status::<ConfigMap>().state_in_status::<Widget>();
    let error = operator.run(std::future::pending::<()>()).await.unwrap_err().to_string();
    assert!(
        error.contains("ConfigMap cannot be kept in its status: the status of Kubernetes'"),
        "{error}"
    );
    assert!(error.contains("Widget cannot be kept in its status: no handler"), "{error}");
}
