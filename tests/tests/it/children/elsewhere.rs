//! Children that no owner reference can reach: those in other namespaces, or in none.

use std::sync::Arc;

use hearken::Context;
use hearken_testkit::Permission;
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::*;
use crate::support::*;

/// A namespace that the operator does not serve but has rights in, and its ConfigMaps.
async fn other_namespace(lab: &Lab) -> Result<(String, Objects)> {
    let namespace = lab.plane().namespace("elsewhere").await?;
    lab.account().grant(&namespace, [Permission::new("", "configmaps", ["*"])]).await?;
    let maps = Objects::new(lab, ApiResource::erase::<ConfigMap>(&()), Some(&namespace));
    Ok((namespace, maps))
}

fn map_in(namespace: &str, name: &str) -> Value {
    merged(map(name, json!({ "key": "ours" })), json!({ "metadata": { "namespace": namespace } }))
}

#[tokio::test]
async fn a_child_in_another_namespace_is_repaired_and_is_pruned_after_a_restart() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (namespace, maps) = other_namespace(&lab).await?;
    let handler = || applying::<ConfigMap>().cleanup(log);
    run(operator.on(handler()), async {
        succeeds(&lab, children([map_in(&namespace, "a")])).await?;
        assert_eq!(owner_of(&maps.get("a").await?), &Value::Null);
        maps.patch("a", json!({ "data": { "key": "theirs" } })).await?;
        maps.has("a", "/data/key", json!("ours")).await?;
        maps.delete("a").await?;
        maps.exists("a").await.map(drop)
    })
    .await?;

    put_owner(&lab, children([map_in(lab.namespace(), "a")])).await?;
    run(successor(&lab, &journal).await?.on(handler()), comes_to(&lab, &["ok"])).await?;
    assert_eq!(maps.names().await?, NOTHING);
    assert_eq!(all::<ConfigMap>(&lab).names().await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn it_goes_once_the_cleanup_has_succeeded_even_if_the_owner_was_deleted_during_downtime()
-> Result<()> {
    async fn apply(cx: Context) -> hearken::Result<()> {
        cx.children("copies").apply(asked::<ConfigMap>(&cx, "copy")).await?;
        cx.children("data").keep().apply(asked::<ConfigMap>(&cx, "kept")).await.map(drop)
    }
    async fn clean_up(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, "cleanup");
        gate(&cx)
            .is_open()
            .then_some(())
            .ok_or_else(|| hearken::Error::retry_after(SOON, "no luck"))
    }
    let (lab, operator, journal) = set_up().await?;
    let ((namespace, maps), gate) = (other_namespace(&lab).await?, Gate::default());
    let handler = || reconciler(apply).owns::<ConfigMap>().cleanup(clean_up);
    let spec = json!({ "copy": map_in(&namespace, "copy"), "kept": map_in(&namespace, "kept") });
    run(operator.on(handler()), succeeds(&lab, spec)).await?;

    lab.widgets().delete("a").await?;
    run(successor(&lab, &journal).await?.state(gate.clone()).on(handler()), async {
        journal.saw("cleanup", 2).await?;
        assert_eq!(maps.names().await?, ["copy", "kept"]);
        gate.open();
        lab.widgets().gone("a").await?;
        assert_eq!(maps.names().await?, ["kept"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_that_a_crashed_call_made_is_not_forgotten() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (namespace, maps) = other_namespace(&lab).await?;
    let handler = || {
        let apply = |cx: Context| async move {
            cx.children("all").apply(asked::<ConfigMap>(&cx, "child")).await?;
            std::future::pending().await
        };
        reconciler(apply).owns::<ConfigMap>().cleanup(log)
    };
    put_owner(&lab, json!({ "child": map_in(&namespace, "a") })).await?;
    run_and_kill(operator.on(handler()), async { maps.exists("a").await.map(drop) }).await?;
    lab.widgets().delete("a").await?;
    run(successor(&lab, &journal).await?.on(handler()), lab.widgets().gone("a")).await?;
    assert_eq!(maps.names().await?, NOTHING);
    Ok(())
}

#[tokio::test]
async fn without_a_cleanup_it_is_refused() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let (namespace, maps) = other_namespace(&lab).await?;
    let spec = children([map_in(&namespace, "a")]);
    run(operator.on(applying::<ConfigMap>()), ends(&lab, spec, &["gave up", "cleanup"])).await?;
    assert_eq!(maps.names().await?, NOTHING);
    Ok(())
}

#[tokio::test]
async fn a_cluster_scoped_child_of_a_namespaced_owner_is_repaired_and_goes_with_it() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    lab.account().grant_cluster([Permission::new("*", "clusterroles", ["*"])]).await?;
    let (roles, name) =
        (Objects::new(&lab, ApiResource::erase::<ClusterRole>(&()), None), lab.namespace());
    run(operator.on(applying::<ClusterRole>().cleanup(log)), async {
        succeeds(&lab, children([json!({ "metadata": { "name": name } })])).await?;
        assert_eq!(owner_of(&roles.get(name).await?), &Value::Null);
        roles.delete(name).await?;
        roles.exists(name).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        assert_eq!(roles.api.get_opt(name).await?, None);
        Ok(())
    })
    .await
}
