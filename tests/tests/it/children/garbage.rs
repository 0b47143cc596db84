//! Children and their owner go in order, under the real garbage collector, on a server that
//! demands a right for `blockOwnerDeletion`.
//!
//! The owners are ServiceAccounts, since the collector takes up to 30 s to notice a new CRD. The
//! scenarios are one test, since they share a control plane of their own.

use std::sync::Arc;

use hearken::{Action, Context, Reconcile};
use hearken_testkit::{ControlPlane, Permission};
use hearken_tests::{Lab, Result, throughout};
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{ConfigMap, ServiceAccount},
};
use kube::{Api, ResourceExt as _, api::DeleteParams};
use serde_json::{Value, json};

use super::*;
use crate::support::*;

const BLOCKS: &str = "/metadata/ownerReferences/0/blockOwnerDeletion";

async fn apply(owner: Arc<ServiceAccount>, cx: Context) -> hearken::Result<Action> {
    let name = owner.name_any();
    cx.apply_children([ConfigMap::default()]).await?;
    cx.children("app").apply(typed::<Deployment>(workload(&name, json!({})))).await?;
    let data = typed::<ConfigMap>(map(&format!("{name}-data"), json!({})));
    cx.children("data").keep().apply(data).await?;
    note(&cx, format!("applied {name}"));
    Ok(Action::await_change())
}

async fn clean_up(owner: Arc<ServiceAccount>, cx: Context) -> hearken::Result<()> {
    cx.children("app").delete().await?.gone()?;
    cx.apply_children::<ConfigMap>([]).await?;
    match Api::<ConfigMap>::default_namespaced(cx.client()).get_opt(&owner.name_any()).await? {
        Some(_) => Err(hearken::Error::waiting(NEVER, "the ConfigMap is still there")),
        None => Ok(()),
    }
}

fn handler() -> Reconcile<ServiceAccount> {
    Reconcile::new("parts", apply).label("ours", "yes").owns::<ConfigMap>().owns::<Deployment>()
}

fn held() -> Value {
    json!({ "metadata": { "finalizers": ["example.com/held"] } })
}

fn let_go() -> Value {
    json!({ "metadata": { "finalizers": null } })
}

async fn create_owner(lab: &Lab, journal: &Journal, name: &str) -> Result<()> {
    let owner = json!({ "metadata": { "name": name, "labels": { "ours": "yes" } } });
    all::<ServiceAccount>(lab).create(owner).await?;
    journal.saw(&format!("applied {name}"), 1).await
}

/// Waits until a held object is being deleted, checks that `waiting` stay, and lets it go.
async fn release(held: &Objects, name: &str, waiting: &[&Objects]) -> Result<()> {
    held.wait_until(name, "is being deleted", |it| it["metadata"]["deletionTimestamp"].is_string())
        .await?;
    throughout(SOON * 6, || async {
        for objects in waiting {
            objects.get(name).await?;
        }
        Ok(())
    })
    .await?;
    held.patch(name, let_go()).await.map(drop)
}

/// The cleanup waits for the Deployment, which waits for its ReplicaSet. Then it is the ConfigMap's turn.
async fn a_cleanup_takes_the_children_down(lab: &Lab, name: &str) -> Result<()> {
    let (owners, maps) = (all::<ServiceAccount>(lab), all::<ConfigMap>(lab));
    let (deployments, replica_sets) = (all::<Deployment>(lab), all::<ReplicaSet>(lab));
    let (operator, journal) = operator(lab).await?;
    run(operator.on(handler().cleanup(clean_up)), async {
        create_owner(lab, &journal, name).await?;
        let mut blocking = controlled_by(&deployments.get(name).await?);
        blocking["metadata"]["ownerReferences"][0]["blockOwnerDeletion"] = json!(true);
        replica_sets.create(merged(merged(workload(name, json!({})), blocking), held())).await?;
        maps.patch(name, held()).await?;

        owners.delete(name).await?;
        release(&replica_sets, name, &[&deployments, &owners]).await?;
        release(&maps, name, &[&owners]).await?;
        owners.gone(name).await
    })
    .await?;
    assert_eq!(deployments.names().await?, NOTHING);
    maps.get(&format!("{name}-data")).await.map(drop)
}

async fn a_foreground_deletion_waits_for_the_children(lab: &Lab) -> Result<()> {
    let (owners, maps) = (all::<ServiceAccount>(lab), all::<ConfigMap>(lab));
    let (operator, journal) = operator(lab).await?;
    run(operator.on(handler()), async {
        create_owner(lab, &journal, "foreground").await?;
        let child = maps.patch("foreground", held()).await?;
        assert_eq!(child.pointer(BLOCKS), Some(&json!(true)));
        owners.api.delete("foreground", &DeleteParams::foreground()).await?;
        release(&maps, "foreground", &[&owners]).await?;
        owners.gone("foreground").await
    })
    .await?;
    assert_eq!(all::<Deployment>(lab).names().await?, NOTHING);
    maps.gone("foreground").await?;
    maps.get("foreground-data").await.map(drop)
}

async fn without_the_right_the_flag_is_left_out_with_one_warning(lab: &Lab) -> Result<()> {
    let (owners, maps) = (all::<ServiceAccount>(lab), all::<ConfigMap>(lab));
    let (operator, journal) = operator(lab).await?;
    let (operator, reports) = with_reports(lab, operator.on(handler()))?;
    run(operator, async {
        for name in ["first", "second"] {
            create_owner(lab, &journal, name).await?;
            let child = maps.get(name).await?;
            assert_eq!(owner_of(&child), uid(&owners.get(name).await?));
            assert_eq!(child.pointer(BLOCKS), None);
        }
        reports.stays_ready().await?;
        let warnings = reports.lines(&["WARN"]);
        assert!(matches!(&warnings[..], [only] if only.contains("finalizers")), "{warnings:?}");
        for name in ["first", "second"] {
            owners.delete(name).await?;
            maps.gone(name).await?;
            all::<Deployment>(lab).gone(name).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_children_go_and_then_the_owner() -> Result<()> {
    let plane = ControlPlane::builder()
        .controller_manager(true)
        .apiserver_flag("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
    let rights = ["serviceaccounts", "configmaps", "deployments", "events"];
    let rights = rights.map(|plural| Permission::new("*", plural, ["*"]));
    let lab = Lab::builder().private(plane).without_crd().rights(rights).start().await?;
    without_the_right_the_flag_is_left_out_with_one_warning(&lab).await?;
    a_cleanup_takes_the_children_down(&lab, "without-the-right").await?;

    let right = Permission::new("", "serviceaccounts/finalizers", ["update"]);
    lab.account().grant(lab.namespace(), [right]).await?;
    a_cleanup_takes_the_children_down(&lab, "with-the-right").await?;
    a_foreground_deletion_waits_for_the_children(&lab).await
}
