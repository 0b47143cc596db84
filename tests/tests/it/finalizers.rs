//! Our finalizer goes when it should, and nobody else's is touched.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{StreamExt as _, TryStreamExt as _, stream};
use hearken::{Create, Delete, Timer, Update};
use hearken_tests::{Lab, Result, Widget, eventually};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt as _,
    api::{DynamicObject, Patch},
};
use serde_json::{Value, json};

use crate::rig::{Diary, FINALIZER, during, embedded, in_styles, reference};

const STAYS: &str = "other.example.com/stays";
const PASSES: &str = "other.example.com/passes";

async fn json_patch(lab: &Lab, name: &str, operations: Value) -> kube::Result<DynamicObject> {
    let patch = Patch::<()>::Json(serde_json::from_value(operations).unwrap());
    lab.widgets().api().patch(name, &Default::default(), &patch).await
}

/// Removes one entry as a careful controller does, and fails if somebody else has removed it.
async fn release(lab: &Lab, name: &str, finalizer: &str) -> Result<()> {
    eventually(format!("{finalizer} is taken off {name}"), || async {
        let widget = lab.widgets().get(name).await?.expect("it went while it was held");
        let index = widget.finalizers().iter().position(|entry| entry == finalizer);
        let path = format!("/metadata/finalizers/{}", index.expect("a foreign entry was lost"));
        let operations = json!([
            { "op": "test", "path": path, "value": finalizer },
            { "op": "remove", "path": path },
        ]);
        Ok(json_patch(lab, name, operations).await.ok().map(drop))
    })
    .await
}

in_styles!(deletions_finish_while_a_foreign_finalizer_comes_and_goes: handlers, reconcile);
async fn deletions_finish_while_a_foreign_finalizer_comes_and_goes(style: &str) -> Result<()> {
    const COUNT: usize = 200;
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, style).start().await?);
    let names = || stream::iter(0..COUNT).map(|index| anyhow::Ok(format!("w-{index}")));
    let (lab, widgets) = (&lab, &widgets);

    let arrive = |name: String| async move {
        let widget = json!({ "metadata": { "finalizers": [STAYS] }, "spec": { "size": 1 } });
        widgets.create_from(&name, widget).await?;
        let add = json!([{ "op": "add", "path": "/metadata/finalizers/-", "value": PASSES }]);
        json_patch(lab, &name, add).await?;
        Ok(())
    };
    names().try_for_each_concurrent(8, arrive).await?;
    widgets.all_handled().await?;
    let depart = |name: String| async move {
        widgets.delete(&name).await?;
        release(lab, &name, PASSES).await
    };
    names().try_for_each_concurrent(8, depart).await?;

    operator.nth_call("all are deleted", COUNT, |call| call.handler == "delete").await?;
    lab.writes_settled().await?;
    let held = widgets.api().list(&Default::default()).await?.items;
    assert_eq!(Vec::from_iter(held.iter().map(|widget| widget.finalizers())), [[STAYS]; COUNT]);

    names().try_for_each_concurrent(8, async |name| release(lab, &name, STAYS).await).await?;
    assert!(widgets.api().list(&Default::default()).await?.items.is_empty());
    lab.writes_settled().await?;
    for widget in held {
        assert_eq!(operator.history(&widget.name_any()), ["create 1", "delete 1"]);
    }
    Ok(())
}

in_styles!(two_operators_share_an_object_and_fall_quiet: handlers, reconcile);
async fn two_operators_share_an_object_and_fall_quiet(style: &str) -> Result<()> {
    let (lab, diary) = (Lab::builder().balancer().start().await?, Diary::default());
    let (widgets, first) = (lab.widgets(), reference(&lab, style).start().await?);
    let second = (embedded(&lab).await?)
        .on(Create::<Widget>::new("create", diary.handler()))
        .on(Update::<Widget>::new("update", diary.handler()))
        .on(Delete::<Widget>::new("delete", diary.handler()));
    during(second, async {
        widgets.create("a", 1).await?;
        widgets.handled("a", 1).await?;
        diary.saw("create a", 1).await?;
        widgets.resize("a", 2).await?;
        widgets.handled("a", 2).await?;
        diary.saw("update a", 1).await?;
        lab.writes_settled().await?;
        assert_eq!(widgets.get("a").await?.unwrap().finalizers().len(), 2);
        widgets.delete("a").await?;
        widgets.gone("a").await?;
        lab.writes_settled().await
    })
    .await?;
    assert_eq!(first.history("a"), ["create 1", "update 2", "delete 2"]);
    assert_eq!(diary.lines(), ["create a", "update a", "delete a"]);
    Ok(())
}

#[tokio::test]
async fn a_timer_call_ends_before_the_one_delete_call() -> Result<()> {
    let (lab, diary) = (Lab::builder().balancer().start().await?, Diary::default());
    let noted = diary.clone();
    let tick = move |_: Arc<Widget>, _| {
        noted.note("tick starts");
        let running = noted.on_drop("tick ends".into());
        async move {
            let _running = running;
            pending().await
        }
    };
    let operator = (embedded(&lab).await?)
        .on(Timer::new("tick", tick).interval(Duration::from_millis(10)))
        .on(Delete::<Widget>::new("delete", diary.handler()));
    during(operator, async {
        lab.widgets().create("a", 1).await?;
        diary.saw("tick starts", 1).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        lab.writes_settled().await
    })
    .await?;
    assert_eq!(diary.lines(), ["tick starts", "tick ends", "delete a"]);
    Ok(())
}

#[tokio::test]
async fn a_stopped_operator_with_only_timers_holds_nothing_back() -> Result<()> {
    let (lab, diary) = (Lab::start().await?, Diary::default());
    let created = lab.widgets().create("a", 1).await?;
    let timer = Timer::<Widget>::new("tick", diary.handler()).interval(Duration::from_millis(10));
    during(embedded(&lab).await?.on(timer), diary.saw("tick a", 3)).await?;

    assert_eq!(lab.widgets().get("a").await?.unwrap().metadata, created.metadata);
    lab.widgets().delete("a").await?;
    assert!(lab.widgets().get("a").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn an_object_unlabelled_during_downtime_is_held_until_its_delete_call() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let secrets = Api::<Secret>::namespaced(lab.client(), lab.namespace());
    let launch = reference(&lab, "handlers").arg("--secrets");
    let operator = launch.start().await?;
    for name in ["left", "left-and-deleted", "stayed"] {
        let secret = json!({ "metadata": { "name": name, "labels": { "findme": "yes" } } });
        secrets.create(&Default::default(), &serde_json::from_value(secret)?).await?;
        operator.called("create", name, None).await?;
    }
    lab.writes_settled().await?;
    operator.stop().await?;

    for name in ["left", "left-and-deleted"] {
        let unlabel = Patch::Merge(json!({ "metadata": { "labels": null } }));
        assert_eq!(secrets.patch(name, &Default::default(), &unlabel).await?.finalizers().len(), 1);
    }
    secrets.delete("left-and-deleted", &Default::default()).await?;
    let operator = launch.start().await?;
    let gone = async |name: &str| {
        let check = || async { Ok(secrets.get_opt(name).await?.is_none().then_some(())) };
        eventually(format!("{name} is gone"), check).await
    };
    gone("left-and-deleted").await?;
    operator.called("resume", "stayed", None).await?;
    lab.writes_settled().await?;
    for name in ["left", "stayed"] {
        assert_eq!(secrets.get(name).await?.finalizers(), [FINALIZER]);
    }
    assert_eq!(operator.history("left-and-deleted"), ["delete"]);
    assert_eq!(operator.calls().len(), 2, "{:?}", operator.calls());

    secrets.delete("left", &Default::default()).await?;
    gone("left").await?;
    operator.called("delete", "left", None).await?;
    assert_eq!(operator.history("left"), ["delete"]);
    Ok(())
}
