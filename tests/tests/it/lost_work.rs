//! Deletions, replacements and moves reach the handlers, even those that no watch reported.

use std::{future::ready, sync::Arc, time::Duration};

use hearken::{
    Action, Context, Create, Delete, Index, Leave, Lookup, Old, Reconcile, Timer, Update,
};
use hearken_testkit::{Fault, Matcher, Permission};
use hearken_tests::{Gap, Lab, PATIENCE, Result, Widget, until};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt as _,
    api::{DynamicObject, Patch},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::{Diary, during, embedded, force_delete, in_styles, reference};

fn config_maps(lab: &Lab) -> Api<ConfigMap> {
    Api::namespaced(lab.client(), lab.namespace())
}

async fn put_config_map(lab: &Lab, name: &str, mut document: Value) -> Result<()> {
    (document["apiVersion"], document["kind"]) = (json!("v1"), json!("ConfigMap"));
    document["metadata"]["name"] = json!(name);
    config_maps(lab).create(&Default::default(), &serde_json::from_value(document)?).await?;
    Ok(())
}

async fn patch_config_map(lab: &Lab, name: &str, patch: Value) -> Result<()> {
    config_maps(lab).patch(name, &Default::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

fn owned_by(owner: &DynamicObject) -> Value {
    json!({ "metadata": { "ownerReferences": [{
        "apiVersion": "lab.example.com/v1",
        "kind": "Widget",
        "name": owner.name_any(),
        "uid": owner.uid(),
    }]}})
}

fn parent_reconciler(diary: &Diary) -> Reconcile<Widget> {
    let diary = diary.clone();
    let reconcile = move |_, cx: Context| {
        diary.note_call(&cx);
        ready(Ok(Action::await_change()))
    };
    Reconcile::new("reconcile", reconcile).owns::<ConfigMap>()
}

in_styles!(a_deletion_in_a_gap_is_delivered: handlers, reconcile, observe);
async fn a_deletion_in_a_gap_is_delivered(style: &str) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = reference(&lab, style).start().await?;
    for name in ["held", "forced", "kept"] {
        lab.widgets().create(name, 1).await?;
        operator.called("create", name, 1).await?;
    }
    lab.writes_settled().await?;

    let gap = Gap::open(&lab, &["widgets"]).await?;
    lab.widgets().delete("held").await?;
    force_delete(&lab, "forced").await?;
    assert_eq!(operator.calls().len(), 3);
    gap.close();

    operator.called("delete", "held", 1).await?;
    operator.called("delete", "forced", 1).await?;
    lab.widgets().gone("held").await?;
    lab.writes_settled().await?;
    assert_eq!(operator.history("held"), ["create 1", "delete 1"]);
    assert_eq!(operator.history("forced"), ["create 1", "delete 1"]);
    assert_eq!(operator.history("kept"), ["create 1"]);
    Ok(())
}

#[tokio::test]
async fn a_relist_clears_indexes_and_timers_and_wakes_the_parent() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (diary, names) = (Diary::default(), Lookup::new());
    let parent = lab.widgets().create("parent", 1).await?;
    lab.widgets().create("doomed", 1).await?;
    let operator = (embedded(&lab).await?.on(parent_reconciler(&diary)))
        .on(Index::filling("names", &names, |widget: &Widget| [(widget.name_any(), ())]))
        .on(Timer::<Widget>::new("tick", diary.handler()).interval(Duration::from_millis(50)))
        .on(Delete::<Widget>::new("delete", diary.handler()).without_finalizer());

    during(operator, async {
        diary.saw("reconcile parent", 1).await?;
        put_config_map(&lab, "child", owned_by(&parent)).await?;
        diary.saw("reconcile parent", 2).await?;
        diary.saw("tick doomed", 2).await?;
        assert_eq!(names.keys(), ["doomed", "parent"]);

        let gap = Gap::open(&lab, &["widgets", "configmaps"]).await?;
        lab.widgets().delete("doomed").await?;
        config_maps(&lab).delete("child", &Default::default()).await?;
        assert_eq!(diary.count("reconcile parent"), 2);
        gap.close();

        diary.saw("reconcile parent", 3).await?;
        diary.saw("delete doomed", 1).await?;
        assert_eq!(names.keys(), ["parent"]);
        diary.saw("tick parent", diary.count("tick parent") + 10).await?;
        let last = diary.lines().into_iter().rfind(|line| line.ends_with("doomed"));
        assert_eq!(last.unwrap(), "delete doomed");
        assert_eq!((diary.count("delete doomed"), diary.count("reconcile parent")), (1, 3));
        Ok(())
    })
    .await
}

in_styles!(a_replaced_object_is_deleted_and_then_created: handlers, reconcile, observe);
async fn a_replaced_object_is_deleted_and_then_created(style: &str) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, style).start().await?);
    widgets.create("a", 1).await?;
    operator.called("create", "a", 1).await?;

    force_delete(&lab, "a").await?;
    // The server's deletion that follows the last finalizer has no precondition. So if the operator
    // has removed that finalizer at the same moment, its request may delete the successor.
    let is_writing = || lab.balancer().open_requests().iter().any(|it| it.is_write());
    until("no write is under way", || !is_writing()).await?;
    widgets.create("a", 2).await?;
    operator.called("create", "a", 2).await?;
    lab.writes_settled().await?;

    let gap = Gap::open(&lab, &["widgets"]).await?;
    force_delete(&lab, "a").await?;
    widgets.create("a", 3).await?;
    gap.close();
    operator.called("create", "a", 3).await?;
    lab.writes_settled().await?;
    assert_eq!(operator.history("a"), ["create 1", "delete 1", "create 2", "delete 2", "create 3"]);
    Ok(())
}

in_styles!(a_late_write_never_lands_on_a_successor: handlers, reconcile);
async fn a_late_write_never_lands_on_a_successor(style: &str) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, style).start().await?);
    for (name, in_gap) in [("live", false), ("unheard", true)] {
        let status = Matcher::write().path_contains(format!("{name}/status"));
        let late = lab.balancer().inject(status.clone(), Fault::delay_request(PATIENCE));
        widgets.create(name, 1).await?;
        late.wait_for_hits(1).await?;

        let gap = if in_gap { Some(Gap::open(&lab, &["widgets"]).await?) } else { None };
        force_delete(&lab, name).await?;
        // Its own handler never gets to write, so any status would be its predecessor's.
        widgets.create_from(name, json!({ "spec": { "size": 2, "behave": "hang" } })).await?;
        late.lift();
        let refused = |r: &hearken_testkit::Request| status.matches(r) && r.status() == Some(409);
        until("the late write is refused", || lab.balancer().requests().iter().any(refused))
            .await?;
        gap.into_iter().for_each(Gap::close);

        operator.called("create", name, 2).await?;
        assert_eq!(widgets.get(name).await?.unwrap().data["status"], Value::Null);
        assert_eq!(operator.history(name), ["create 1", "delete 1", "create 2"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_child_that_moves_wakes_both_owners_and_its_deletion_the_new_one() -> Result<()> {
    let (lab, diary) = (Lab::start().await?, Diary::default());
    let (a, b) = (lab.widgets().create("a", 1).await?, lab.widgets().create("b", 1).await?);
    let runs = async |a, b| {
        diary.saw("reconcile a", a).await?;
        diary.saw("reconcile b", b).await?;
        sleep(Duration::from_millis(300)).await;
        assert_eq!((diary.count("reconcile a"), diary.count("reconcile b")), (a, b));
        anyhow::Ok(())
    };
    during(embedded(&lab).await?.on(parent_reconciler(&diary)), async {
        runs(1, 1).await?;
        put_config_map(&lab, "child", owned_by(&a)).await?;
        runs(2, 1).await?;
        patch_config_map(&lab, "child", owned_by(&b)).await?;
        runs(3, 2).await?;
        config_maps(&lab).delete("child", &Default::default()).await?;
        runs(3, 3).await
    })
    .await
}

#[tokio::test]
async fn an_observer_gets_old_and_new_and_sees_leaving_without_a_write() -> Result<()> {
    let rights = [Permission::new("", "configmaps", ["list", "watch"])];
    let (lab, diary) = (Lab::builder().rights(rights).balancer().start().await?, Diary::default());
    let noted = diary.clone();
    let update = move |new: Arc<ConfigMap>, cx: Context| {
        let Ok(Old::Known(old)) = cx.old::<ConfigMap>() else { panic!("there is no old value") };
        noted.note(format!("{} -> {}", json!(old.data), json!(new.data)));
        ready(Ok(()))
    };
    let operator = (embedded(&lab).await?.read_only())
        .on(Create::<ConfigMap>::new("create", diary.handler()).label("file", "yes"))
        .on(Update::new("update", update).label("file", "yes"))
        .on(Leave::<ConfigMap>::new("leave", diary.handler()).label("file", "yes"))
        .on(Delete::<ConfigMap>::new("delete", diary.handler()).label("file", "yes"));
    let labelled = |value: Option<&str>| json!({ "metadata": { "labels": { "file": value } } });
    let renamed = r#"{"old":"x"} -> {"new":"x"}"#;

    during(operator, async {
        put_config_map(&lab, "a", json!({ "data": { "old": "x" } })).await?;
        patch_config_map(&lab, "a", labelled(Some("yes"))).await?;
        diary.saw("create a", 1).await?;
        patch_config_map(&lab, "a", json!({ "data": { "old": null, "new": "x" } })).await?;
        diary.saw(renamed, 1).await?;
        patch_config_map(&lab, "a", labelled(None)).await?;
        diary.saw("leave a", 1).await?;
        patch_config_map(&lab, "a", labelled(Some("yes"))).await?;
        diary.saw("create a", 2).await?;
        config_maps(&lab).delete("a", &Default::default()).await?;
        diary.saw("delete a", 1).await
    })
    .await?;
    assert_eq!(diary.lines(), ["create a", renamed, "leave a", "create a", "delete a"]);
    assert_eq!(lab.balancer().count(&Matcher::write()), 0);
    assert_eq!(lab.balancer().count(&Matcher::any().when(|r| r.status() == Some(403))), 0);
    Ok(())
}
