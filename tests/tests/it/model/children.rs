//! Children, with and without a watch on their kind.

use std::sync::Arc;

use hearken::{Action, Context, Reconcile};
use hearken_tests::{Lab, Result, Widget, eventually};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt as _, api::Patch};
use serde_json::json;

use crate::support::*;

/// One ConfigMap for each unit of size. `behave` makes the call fail once they are applied.
async fn parts(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    let part = |index| {
        let metadata = json!({ "name": format!("{}-{index}", widget.name_any()) });
        serde_json::from_value(json!({ "metadata": metadata, "data": { "made": "yes" } })).unwrap()
    };
    let applied = cx.apply_children::<ConfigMap>((0..widget.spec.size).map(part)).await;
    if let Err(error) = &applied {
        cx.status(json!({ "error": error.to_string() }));
    }
    applied?;
    cx.status(json!({ "size": widget.spec.size }));
    widget.spec.behave.as_ref().map_or(Ok(Action::await_change()), |_| Err("no luck".into()))
}

async fn names(lab: &Lab) -> Result<Vec<String>> {
    let maps = config_maps(lab).list(&Default::default()).await?;
    Ok(maps.iter().map(|map| map.name_any()).collect())
}

async fn expect_names(lab: &Lab, wanted: &[&str]) -> Result<()> {
    let check = || async { Ok((names(lab).await? == wanted).then_some(())) };
    eventually(format!("the ConfigMaps are {wanted:?}"), check).await
}

async fn only_ours_are_pruned_and_never_after_an_error(handler: Reconcile<Widget>) -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let widgets = lab.widgets();
    run(operator.on(handler), async {
        let owner = widgets.create("a", 3).await?;
        widgets.handled("a", 3).await?;
        let child = config_maps(&lab).get("a-0").await?;
        let reference = &child.owner_references()[0];
        assert_eq!(
            (Some(&reference.uid), reference.controller),
            (owner.uid().as_ref(), Some(true))
        );
        put_config_map(&lab, "copied", labels(json!(child.labels()))).await?;
        let owned = json!({ "metadata": { "ownerReferences": [reference] } });
        put_config_map(&lab, "owned", owned).await?;

        widgets.patch("a", json!({ "spec": { "size": 1, "behave": "fail" } })).await?;
        widgets.handled("a", 1).await?;
        assert_eq!(names(&lab).await?, ["a-0", "a-1", "a-2", "copied", "owned"]);
        widgets.patch("a", json!({ "spec": { "behave": null } })).await?;
        expect_names(&lab, &["a-0", "copied", "owned"]).await?;
        widgets.resize("a", 0).await?;
        widgets.handled("a", 0).await?;
        expect_names(&lab, &["copied", "owned"]).await
    })
    .await
}

#[tokio::test]
async fn pruning_is_careful_with_a_watch() -> Result<()> {
    let handler = Reconcile::new("parts", parts).owns::<ConfigMap>();
    only_ours_are_pruned_and_never_after_an_error(handler).await
}

#[tokio::test]
async fn pruning_is_careful_without_a_watch() -> Result<()> {
    only_ours_are_pruned_and_never_after_an_error(Reconcile::new("parts", parts)).await
}

#[tokio::test]
async fn drift_in_an_owned_child_is_repaired() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let maps = config_maps(&lab);
    run(operator.on(Reconcile::new("parts", parts).owns::<ConfigMap>()), async {
        lab.widgets().create("a", 1).await?;
        lab.widgets().handled("a", 1).await?;
        let drift = Patch::Merge(json!({ "data": { "made": "no" } }));
        maps.patch("a-0", &Default::default(), &drift).await?;
        eventually("the child is repaired", || async {
            Ok((maps.get("a-0").await?.data.unwrap()["made"] == "yes").then_some(()))
        })
        .await?;
        maps.delete("a-0", &Default::default()).await?;
        expect_names(&lab, &["a-0"]).await
    })
    .await
}

#[tokio::test]
async fn a_foreign_namesake_is_left_alone_and_an_older_operators_child_is_taken() -> Result<()> {
    let plain = || Reconcile::new("parts", parts);
    for handler in [plain(), plain().owns::<ConfigMap>()] {
        let (lab, operator, _) = set_up().await?;
        let (maps, widgets) = (config_maps(&lab), lab.widgets());
        let uid = widgets.create("a", 3).await?.uid();
        let owner = json!({
            "apiVersion": "lab.example.com/v1", "kind": "Widget", "name": "a", "uid": uid,
        });
        put_config_map(&lab, "a-0", json!({ "data": { "made": "no" } })).await?;
        put_config_map(&lab, "a-1", json!({ "metadata": { "ownerReferences": [owner] } })).await?;
        let foreign = maps.get("a-0").await?;
        run(operator.on(handler), async {
            let failed =
                widgets.wait_until("a", "failed", |w| w.data["status"].is_object()).await?;
            let error = failed.data["status"]["error"].as_str().unwrap();
            assert!(error.starts_with("ConfigMap") && error.contains("a-0 exists"), "{error}");
            assert_eq!(maps.get("a-0").await?, foreign);
            for name in ["a-1", "a-2"] {
                assert_eq!(json!(maps.get(name).await?.data), json!({ "made": "yes" }), "{name}");
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_handler_prunes_no_child_of_another() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let manual = hearken::Create::<Widget>::new("manual", |_, cx| async move {
        cx.apply_children([ConfigMap::default()]).await.map(drop)
    });
    let parts = Reconcile::new("parts", parts).owns::<ConfigMap>();
    run(operator.on(manual).on(parts), async {
        lab.widgets().create("a", 2).await?;
        expect_names(&lab, &["a", "a-0", "a-1"]).await?;
        lab.widgets().resize("a", 1).await?;
        lab.widgets().handled("a", 1).await?;
        assert_eq!(names(&lab).await?, ["a", "a-0"]);
        Ok(())
    })
    .await
}

/// These marks are in users' clusters, so this test must never change.
#[tokio::test]
async fn a_child_of_format_1_is_still_ours() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let uid = lab.widgets().create("a", 1).await?.uid();
    let metadata = json!({
        "labels": { "lab.example.com/hearken-owner": uid },
        "annotations": { "lab.example.com/hearken-handler": "parts" },
        "ownerReferences": [
            { "apiVersion": "lab.example.com/v1", "kind": "Widget", "name": "a", "uid": uid },
        ],
    });
    put_config_map(&lab, "surplus", json!({ "metadata": metadata })).await?;
    run(operator.on(Reconcile::new("parts", parts)), expect_names(&lab, &["a-0"])).await
}

#[tokio::test]
async fn a_test_with_no_cluster_sees_the_children() -> hearken::Result<()> {
    let widget = Widget::new("a", hearken_tests::WidgetSpec { size: 2, ..Default::default() });
    let test = hearken::TestContext::new(&widget)?;
    parts(Arc::new(widget), test.context()).await?;
    let children = test.children::<ConfigMap>()?;
    assert_eq!(Vec::from_iter(children.iter().map(|map| map.name_any())), ["a-0", "a-1"]);
    assert!(test.children::<Widget>()?.is_empty());
    Ok(())
}
