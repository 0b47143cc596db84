//! A cleanup or a delete handler takes children down in the order that it chooses.

use std::sync::Arc;

use hearken::{Context, Create, Delete};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use serde_json::json;

use super::*;
use crate::support::*;

/// No garbage collector runs here, so the test ends a foreground deletion, or any other.
async fn let_go(objects: &Objects, name: &str) -> Result<()> {
    objects.patch(name, json!({ "metadata": { "finalizers": null } })).await.map(drop)
}

async fn is_going(objects: &Objects, name: &str) -> Result<bool> {
    Ok(objects.get(name).await?["metadata"]["deletionTimestamp"].is_string())
}

async fn hold(lab: &Lab, map: &str) -> Result<()> {
    let held = json!({ "metadata": { "finalizers": ["example.com/held"] } });
    all::<ConfigMap>(lab).patch(map, held).await.map(drop)
}

#[tokio::test]
async fn a_cleanup_waits_for_each_set_in_turn_also_across_a_restart() -> Result<()> {
    async fn apply(cx: Context) -> hearken::Result<()> {
        cx.children("database").apply(typed::<ConfigMap>(map("database", json!({})))).await?;
        cx.children("app").apply(typed::<Deployment>(workload("app", json!({})))).await?;
        cx.children("app").apply(typed::<Secret>(secret("app", json!({})))).await.map(drop)
    }
    async fn clean_up(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        for set in ["app", "database"] {
            let deletion = cx.children(set).delete().await?;
            if !deletion.is_gone() {
                note(&cx, format!("waits for {set}"));
            }
            deletion.gone()?;
        }
        note(&cx, "done");
        Ok(())
    }
    let handler = || {
        reconciler(apply)
            .owns::<ConfigMap>()
            .owns::<Deployment>()
            .owns::<Secret>()
            .cleanup(clean_up)
    };
    let (lab, operator, journal) = set_up().await?;
    let (maps, deployments) = (all::<ConfigMap>(&lab), all::<Deployment>(&lab));
    run(operator.on(handler()), async {
        succeeds(&lab, json!({})).await?;
        hold(&lab, "database").await?;
        lab.widgets().delete("a").await?;
        journal.saw("waits for app", 1).await?;
        all::<Secret>(&lab).gone("app").await?;
        deployments
            .has("app", "/metadata/finalizers", json!(["foregroundDeletion"]))
            .await
            .map(drop)
    })
    .await?;

    journal.take(0).await;
    run(successor(&lab, &journal).await?.on(handler()), async {
        journal.saw("waits for app", 1).await?;
        assert!(!is_going(&maps, "database").await?);
        let_go(&deployments, "app").await?;
        journal.saw("waits for database", 1).await?;
        assert!(is_going(&maps, "database").await? && journal.times("done").is_empty());
        let_go(&maps, "database").await?;
        lab.widgets().gone("a").await
    })
    .await?;
    assert_eq!(journal.times("done").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_delete_handler_that_applies_an_empty_set_sees_the_children_go() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let create = Create::<Widget>::new("parts", |_, cx| async move {
        cx.apply_children([ConfigMap::default()]).await.map(drop)
    });
    let delete = Delete::<Widget>::new("parts", |_, cx| async move {
        cx.apply_children::<ConfigMap>([]).await?;
        let left = kube::Api::<ConfigMap>::default_namespaced(cx.client()).get_opt("a").await?;
        note(&cx, if left.is_some() { "still there" } else { "gone" });
        Ok(())
    });
    run(operator.on(create).on(delete), async {
        lab.widgets().create("a", 1).await?;
        all::<ConfigMap>(&lab).exists("a").await?;
        lab.widgets().delete("a").await?;
        journal.next(&["gone"]).await?;
        lab.widgets().gone("a").await
    })
    .await
}

#[tokio::test]
async fn a_child_that_is_being_deleted_is_not_ready_and_is_made_again_once_it_is_gone() -> Result<()>
{
    let (lab, operator, _) = set_up().await?;
    let handler = reconciler(|cx: Context| async move {
        cx.children("all").apply(ConfigMap::default()).await?.ready()
    });
    let maps = all::<ConfigMap>(&lab);
    run(operator.on(handler.owns::<ConfigMap>()), async {
        succeeds(&lab, json!({})).await?;
        let first = maps.get("a").await?;
        hold(&lab, "a").await?;
        maps.delete("a").await?;
        comes_to(&lab, &["waiting", "ConfigMap", "delet"]).await?;
        let_go(&maps, "a").await?;
        comes_to(&lab, &["ok"]).await?;
        assert_ne!(uid(&maps.get("a").await?), uid(&first));
        Ok(())
    })
    .await
}
