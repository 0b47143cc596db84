//! What a handler's status replaces, and what it leaves.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context as _;
use hearken::{Action, Condition, Context, Create, Kind, Reconcile, Timer};
use hearken_tests::{Lab, Result, Widget, eventually, open_crd};
use kube::{
    Api, ResourceExt as _,
    api::{DynamicObject, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::support::*;

#[derive(Default, Serialize)]
struct Status {
    disk: Option<String>,
    checked: Option<i64>,
    zones: Option<BTreeMap<String, String>>,
}

/// Shows the payload as its zones, and the behaviour as its disk.
async fn mirror(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    let spec = widget.spec.clone();
    cx.status(Status { disk: spec.behave, checked: None, zones: spec.payload });
    Ok(Action::await_change())
}

async fn status_becomes(lab: &Lab, wanted: Value) -> Result<()> {
    let last = Mutex::new(Value::Null);
    let is_wanted = |widget: &DynamicObject| {
        last.lock().clone_from(&widget.data["status"]);
        widget.data["status"] == wanted
    };
    let became =
        lab.widgets().wait_until("a", &format!("has the status {wanted}"), is_wanted).await;
    became.map(drop).with_context(|| format!("the status stays at {}", last.lock()))
}

fn in_zones_x_and_y() -> Value {
    json!({ "spec": { "size": 1, "behave": "d-7", "payload": { "x": "up", "y": "up" } } })
}

fn out_of_zone_x() -> Value {
    json!({ "spec": { "behave": null, "payload": { "x": null } } })
}

#[tokio::test]
async fn a_typed_status_leaves_what_another_handler_wrote() -> Result<()> {
    async fn provision(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.status(Status { disk: Some("d-7".into()), ..Status::default() });
        Ok(())
    }
    async fn check(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.status(Status { checked: Some(widget.spec.size), ..Status::default() });
        Ok(())
    }
    let (lab, operator, _) = set_up().await?;
    let operator = operator
        .on(Create::new("provision", provision))
        .on(Timer::new("check", check).interval(SOON));
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        status_becomes(&lab, json!({ "disk": "d-7", "checked": 1 })).await?;
        let widget = lab.widgets().resize("a", 2).await?;
        let mut managers = widget.managed_fields().to_vec();
        managers.retain(|entry| entry.subresource.as_deref() == Some("status"));
        let mut managers = Vec::from_iter(managers.into_iter().flat_map(|entry| entry.manager));
        managers.sort();
        assert_eq!(managers, ["lab.example.com/check", "lab.example.com/provision"]);
        status_becomes(&lab, json!({ "disk": "d-7", "checked": 2 })).await
    })
    .await
}

in_styles!(a_typed_status_replaces_what_its_handler_wrote: while_running, across_a_restart);
async fn a_typed_status_replaces_what_its_handler_wrote(style: &str) -> Result<()> {
    let (lab, first, _) = set_up().await?;
    lab.widgets().create_from("a", in_zones_x_and_y()).await?;
    set_status(&lab, "a", json!({ "zones": { "foreign": "up" } })).await?;
    let before = json!({ "disk": "d-7", "zones": { "foreign": "up", "x": "up", "y": "up" } });
    let shrink = async || {
        lab.widgets().patch("a", out_of_zone_x()).await?;
        status_becomes(&lab, json!({ "zones": { "foreign": "up", "y": "up" } })).await
    };
    let first = first.on(Reconcile::new("mirror", mirror));
    if style == "while_running" {
        return run(first, async {
            status_becomes(&lab, before).await?;
            shrink().await
        })
        .await;
    }
    run(first, status_becomes(&lab, before)).await?;
    run(operator(&lab).await?.0.on(Reconcile::new("mirror", mirror)), shrink()).await
}

#[tokio::test]
async fn a_status_under_the_operators_own_name_belongs_to_its_only_handler() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    lab.widgets().create_from("a", in_zones_x_and_y()).await?;
    let earlier =
        PatchParams { field_manager: Some("lab.example.com".into()), ..Default::default() };
    let status = json!({ "status": { "disk": "d-7", "zones": { "x": "up", "y": "up" } } });
    lab.widgets().api().patch_status("a", &earlier, &Patch::Merge(status)).await?;
    lab.widgets().patch("a", out_of_zone_x()).await?;
    let operator = operator.on(Reconcile::new("mirror", mirror));
    run(operator, status_becomes(&lab, json!({ "zones": { "y": "up" } }))).await
}

#[tokio::test]
async fn a_json_status_merges_and_its_null_removes_anything() -> Result<()> {
    async fn merge(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        cx.status(json!({ format!("size-{}", widget.spec.size): true, "theirs": null }));
        Ok(Action::await_change())
    }
    let (lab, operator, _) = set_up().await?;
    lab.widgets().create("a", 1).await?;
    set_status(&lab, "a", json!({ "theirs": 1, "kept": 1 })).await?;
    run(operator.on(Reconcile::new("merge", merge)), async {
        status_becomes(&lab, json!({ "kept": 1, "size-1": true })).await?;
        lab.widgets().resize("a", 2).await?;
        status_becomes(&lab, json!({ "kept": 1, "size-1": true, "size-2": true })).await
    })
    .await
}

#[tokio::test]
async fn a_condition_that_is_too_long_for_the_usual_schema_is_cut_and_lands() -> Result<()> {
    async fn complain(_: Arc<DynamicObject>, cx: Context) -> hearken::Result<Action> {
        cx.condition(Condition::new("Ready", false, &"R".repeat(2000)).message("€".repeat(40_000)));
        Ok(Action::await_change())
    }
    let (lab, operator, _) = set_up().await?;
    let text = |limit: usize| json!({ "type": "string", "maxLength": limit });
    let condition = json!({
        "type": "object", "x-kubernetes-preserve-unknown-fields": true,
        "properties": { "message": text(32_768), "reason": text(1024) },
    });
    let mut crd = open_crd(GROUP, "Verbose");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = json!({
        "type": "object", "properties": { "conditions": { "type": "array", "items": condition } },
    });
    lab.plane().install_crd(&crd).await?;
    put(&lab, "Verbose", lab.namespace(), "a").await?;
    let api =
        Api::<DynamicObject>::namespaced_with(lab.client(), lab.namespace(), &resource("Verbose"));
    run(operator.on(Reconcile::new("complain", complain).kind(Kind::named("verboses"))), async {
        let landed = eventually("the condition lands", || async {
            Ok(api.get("a").await?.data.pointer("/status/conditions/0").cloned())
        });
        let condition = landed.await?;
        assert_eq!(condition["status"], "False");
        for (field, fits) in [("message", 32_000..=32_768), ("reason", 1000..=1024)] {
            let bytes = condition[field].as_str().unwrap().len();
            assert!(fits.contains(&bytes), "the {field} has {bytes} bytes");
        }
        Ok(())
    })
    .await
}
