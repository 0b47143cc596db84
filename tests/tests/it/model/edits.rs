//! What a handler writes through its context: edits, conditions and Events.

use std::sync::Arc;

use hearken::{Condition, Context, Create, EventLevel, Kind, TestContext, Update};
use hearken_testkit::Permission;
use hearken_tests::{Lab, Result, Widget, WidgetSpec, eventually, open_crd};
use k8s_openapi::api::core::v1::Event;
use kube::{
    Api, ResourceExt as _,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::json;

use crate::support::*;

async fn write_all(_: Arc<DynamicObject>, cx: Context) -> hearken::Result<()> {
    cx.status(json!({ "phase": "Up" }));
    cx.result(json!({ "id": 7 }));
    cx.patch(json!({ "metadata": { "labels": { "seen": "yes" } }, "spec": { "old": null } }));
    cx.edit(|object| {
        if let Some(list) = object["spec"]["list"].as_array_mut()
            && !list.contains(&json!(2))
        {
            list.push(json!(2));
        }
    });
    Ok(())
}

#[tokio::test]
async fn edits_land_with_and_without_a_status_subresource() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let mut plain = open_crd("edits.example.com", "Plain");
    plain["spec"]["versions"][0]["subresources"] = json!({});
    lab.plane().install_crd(&plain).await?;
    lab.plane().install_crd(&open_crd("edits.example.com", "Split")).await?;
    let handler = |kind| Create::new("made", write_all).kind(Kind::named(kind));
    let operator = operator.on(handler("plains")).on(handler("splits"));
    run(operator, async {
        for kind in ["Plain", "Split"] {
            let gvk = GroupVersionKind::gvk("edits.example.com", "v1", kind);
            let resource = ApiResource::from_gvk(&gvk);
            let api = Api::namespaced_with(lab.client(), lab.namespace(), &resource);
            let spec = json!({ "spec": { "old": 1, "list": [1] } });
            api.create(&Default::default(), &DynamicObject::new("a", &resource).data(spec)).await?;
            let handled = eventually(format!("the {kind} is handled"), || async {
                Ok(Some(api.get("a").await?).filter(|a| a.annotations().contains_key(STATE)))
            });
            let handled = handled.await?;
            let status = json!({ "phase": "Up", "made": { "id": 7 } });
            assert_eq!(handled.data, json!({ "spec": { "list": [1, 2] }, "status": status }));
            assert_eq!(handled.labels()["seen"], "yes");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failed_calls_edits_land_and_do_not_skip_its_backoff() -> Result<()> {
    async fn fail(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, "called");
        cx.status(json!({ "size": 5 }));
        cx.patch(annotations(json!({ "tried": cx.started().to_string() })));
        Err("no luck".into())
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Create::new("fail", fail).backoff(NEVER, NEVER)), async {
        lab.widgets().create("a", 1).await?;
        lab.widgets().handled("a", 5).await?;
        lab.widgets()
            .wait_until("a", "is patched", |w| w.annotations().contains_key("tried"))
            .await?;
        journal.next(&["called"]).await?;
        journal.quiet().await
    })
    .await
}

async fn report(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    cx.condition(Condition::new("Ready", widget.spec.size > 0, "Sized").message("by size"));
    cx.observe_generation();
    cx.info("Checked", "all is well");
    cx.warn("Worn", "oil it");
    Ok(())
}

#[tokio::test]
async fn a_condition_keeps_its_time_until_its_status_changes() -> Result<()> {
    const LONG_AGO: &str = "2001-01-01T00:00:00Z";
    let (lab, operator, _) = set_up().await?;
    let widgets = lab.widgets();
    widgets.create("a", 1).await?;
    let foreign = json!({ "type": "Other", "status": "False" });
    let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO });
    let status = Patch::Merge(json!({ "status": { "conditions": [foreign, ready] } }));
    widgets.api().patch_status("a", &Default::default(), &status).await?;
    let conditions = async |generation: i64| {
        let observed = |w: &DynamicObject| w.data["status"]["observedGeneration"] == generation;
        let mut widget = widgets.wait_until("a", "is observed", observed).await?;
        anyhow::Ok(widget.data["status"]["conditions"].take())
    };
    run(operator.on(Create::new("created", report)).on(Update::new("updated", report)), async {
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "Sized", "message": "by size",
            "observedGeneration": 1, "lastTransitionTime": LONG_AGO,
        });
        assert_eq!(conditions(1).await?, json!([foreign, ready]));
        widgets.resize("a", 0).await?;
        let ready = &conditions(2).await?[1];
        assert_eq!((&ready["status"], &ready["observedGeneration"]), (&json!("False"), &json!(2)));
        assert_ne!(ready["lastTransitionTime"], LONG_AGO);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_event_level_decides_what_is_posted() -> Result<()> {
    let all = ["Normal Checked all is well", "Warning Worn oil it"];
    let levels = [(EventLevel::Normal, 0), (EventLevel::Warning, 1), (EventLevel::Off, 2)];
    for (level, dropped) in levels {
        let (lab, operator, journal) = set_up().await?;
        let operator = operator.settings(|s| s.events = level).on(Create::new("created", report));
        run(operator, async {
            lab.widgets().create("a", 1).await?;
            lab.widgets().wait_until("a", "is handled", |w| !w.annotations().is_empty()).await?;
            events(&lab, all.len() - dropped).await?;
            journal.quiet().await
        })
        .await?;
        assert_eq!(events(&lab, 0).await?, all[dropped..], "at {level:?}");
    }
    Ok(())
}

#[tokio::test]
async fn events_use_whichever_api_is_granted() -> Result<()> {
    for group in ["events.k8s.io", ""] {
        let widgets = Permission::new("lab.example.com", "*", ["*"]);
        let rights = [widgets, Permission::new(group, "events", ["create"])];
        let lab = Lab::builder().rights(rights).start().await?;
        let widget = lab.widgets().create("a", 1).await?;
        let operator = operator(&lab).await?.0.on(Create::new("created", report));
        run(operator, async { events(&lab, 2).await.map(drop) }).await?;
        let api = Api::<Event>::namespaced(lab.client(), lab.namespace());
        for event in api.list(&Default::default()).await? {
            assert_eq!(event.involved_object.uid, widget.uid());
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_handler_can_be_tested_without_a_cluster() -> hearken::Result<()> {
    let sized = |size| Widget::new("a", WidgetSpec { size, ..WidgetSpec::default() });
    let test = TestContext::new(&sized(2))?.old(&sized(1))?.field("spec.size")?.state(7_u8);
    let cx = test.context();
    assert_eq!((cx.old()?.known(), cx.current()?, *cx.state::<u8>()?), (Some(1), Some(2), 7));
    // The next build may have it, and must then still get the call.
    assert!(!cx.state::<u16>().unwrap_err().is_permanent());
    let refusal = Api::<Widget>::all(cx.client()).list(&Default::default()).await.unwrap_err();
    assert!(refusal.to_string().contains("has no cluster"), "{refusal}");
    assert_eq!(cx.step("once", async { Ok(1) }).await?, 1);
    assert_eq!(test.context().step("once", async { Ok(2) }).await?, 1);

    report(Arc::new(sized(2)), cx.clone()).await?;
    assert_eq!(test.object()?["status"]["conditions"][0]["status"], "True");
    let hearken::PostedEvent { level, reason, message, .. } = &test.events()[1];
    assert_eq!((*level, &**reason, &**message), (hearken::EventLevel::Warning, "Worn", "oil it"));
    test.stop(hearken::StopReason::Paused);
    assert_eq!(cx.stopped().await, hearken::StopReason::Paused);
    Ok(())
}

#[tokio::test]
async fn a_test_can_describe_any_call() -> hearken::Result<()> {
    let test = || TestContext::new(&Widget::new("a", WidgetSpec::default()));
    let retry = test()?.id("resize").old_unknown().failures(3).last_error("full");
    let cx = retry.context();
    assert_eq!((cx.old::<i64>()?, cx.diff()), (hearken::Old::Unknown, None));
    assert_eq!((cx.failures(), cx.last_error()), (3, Some("full")));
    cx.result(7);
    assert_eq!(retry.object()?["status"]["resize"], 7);

    let cx = test()?.event_type(hearken::EventType::Left).context();
    assert_eq!(cx.cause(), hearken::Cause::RawEvent);
    assert_eq!(cx.event_type(), Some(hearken::EventType::Left));
    assert!(hearken::Error::waiting(std::time::Duration::ZERO, "soon").is_waiting());
    Ok(())
}

#[tokio::test]
async fn a_whole_typed_status_does_not_erase_conditions() -> Result<(), Box<dyn std::error::Error>>
{
    let status = json!({ "conditions": [{ "type": "Foreign" }] });
    let test = TestContext::new(&json!({ "metadata": { "generation": 4 }, "status": status }))?;
    let cx = test.context();
    cx.observe_generation();
    cx.condition(hearken::Condition::new("Ready", true, "Up"));
    cx.status(json!({ "size": 1, "conditions": [], "observedGeneration": null }));

    let status = &test.object()?["status"];
    let types = status["conditions"].as_array().unwrap().iter().map(|one| one["type"].clone());
    assert_eq!(Vec::from_iter(types), ["Foreign", "Ready"]);
    assert_eq!((&status["size"], &status["observedGeneration"]), (&json!(1), &json!(4)));
    Ok(())
}
