//! What a handler depends on is watched wherever it is, and no gap in that watch hides a change.

use std::sync::Arc;

use anyhow::Context as _;
use hearken::{Action, Context, Kind, ObjectRef, Reconcile};
use hearken_testkit::{Fault, Matcher, Permission};
use hearken_tests::{Gap, Lab, Result, Widget, eventually, open_crd, until};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Secret};
use kube::{
    Api, ResourceExt as _,
    api::{DynamicObject, ListParams, ObjectMeta},
};
use serde_json::json;

use crate::support::*;

async fn apply_child(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    cx.apply_children([ConfigMap::default()]).await?;
    Ok(Action::await_change())
}

async fn adopt_child(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    let maps = Api::<ConfigMap>::default_namespaced(cx.client());
    if maps.get_opt("a").await?.is_none() {
        let mut child = ConfigMap::default();
        cx.adopt(&mut child);
        maps.create(&Default::default(), &child).await?;
    }
    Ok(Action::await_change())
}

/// The operator reads one object with a list too, which must get through for a child to be made.
fn lists_of_all() -> Matcher {
    Matcher::list().when(|list| list.query("fieldSelector").is_none())
}

async fn child_exists(maps: &Api<ConfigMap>) -> Result<()> {
    eventually("the child exists", || async { Ok(maps.get_opt("a").await?.map(drop)) }).await
}

/// Deletes the child `a`, once its owner's call has had the time to end.
async fn delete_child(maps: &Api<ConfigMap>) -> Result<()> {
    child_exists(maps).await.context("the child was never made")?;
    tokio::time::sleep(SOON * 10).await;
    maps.delete("a", &Default::default()).await?;
    Ok(())
}

in_styles!(a_child_that_came_and_went_in_a_gap_is_made_again: applied, adopted);
async fn a_child_that_came_and_went_in_a_gap_is_made_again(style: &str) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let handler = match style {
        "applied" => Reconcile::new("parent", apply_child),
        _ => Reconcile::new("parent", adopt_child),
    };
    run(operator(&lab).await?.0.on(handler.owns::<ConfigMap>()), async {
        let gap = Gap::holding(&lab, &["configmaps"], lists_of_all()).await?;
        lab.widgets().create("a", 1).await?;
        delete_child(&config_maps(&lab)).await?;
        gap.close();
        child_exists(&config_maps(&lab)).await
    })
    .await
}

#[tokio::test]
async fn a_child_that_came_and_went_before_the_first_list_is_made_again() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let lists = lists_of_all().resource("configmaps");
    let late = lab.balancer().inject(lists, Fault::delay_request(NEVER));
    let handler = Reconcile::new("parent", apply_child).owns::<ConfigMap>();
    run_unsynced(operator(&lab).await?.0.on(handler), async {
        lab.widgets().create("a", 1).await?;
        delete_child(&config_maps(&lab)).await?;
        late.lift();
        child_exists(&config_maps(&lab)).await
    })
    .await
}

/// A reconciler that refers to the Secret `licence` in `namespace`, and notes whether it exists.
/// It looks as an administrator, so that the operator's own rights do not matter.
fn licensed(lab: &Lab, namespace: &str) -> Reconcile<Widget> {
    let secrets = Api::<Secret>::namespaced(lab.client(), namespace);
    let look = move |_, cx: Context| {
        let secrets = secrets.clone();
        async move {
            note(
                &cx,
                if secrets.get_opt("licence").await?.is_some() { "found" } else { "missing" },
            );
            Ok(Action::await_change())
        }
    };
    let licence = ObjectRef::<Secret>::new("licence").within(namespace);
    Reconcile::new("licensed", look).refers_to(move |_| [licence.clone()])
}

fn watch_secrets() -> [Permission; 1] {
    [Permission::new("", "secrets", ["list", "watch"])]
}

#[tokio::test]
async fn a_reference_that_came_and_went_in_a_gap_wakes_whoever_saw_it() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (operator, journal) = operator(&lab).await?;
    run(operator.on(licensed(&lab, lab.namespace())), async {
        let gap = Gap::open(&lab, &["secrets"]).await?;
        put_secret(&lab, lab.namespace(), "licence", "1").await?;
        lab.widgets().create("a", 1).await?;
        journal.next(&["found"]).await?;
        let secrets = Api::<Secret>::namespaced(lab.client(), lab.namespace());
        secrets.delete("licence", &Default::default()).await?;
        gap.close();
        journal.next(&["missing"]).await
    })
    .await
}

#[tokio::test]
async fn a_reference_into_a_namespace_that_is_not_served_wakes() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let ops = lab.plane().namespace("ops").await?;
    lab.account().grant(&ops, watch_secrets()).await?;
    run(operator.on(licensed(&lab, &ops)), async {
        lab.widgets().create("a", 1).await?;
        journal.saw("missing", 1).await?;
        put_secret(&lab, &ops, "licence", "1").await?;
        journal.saw("found", 1).await
    })
    .await
}

#[tokio::test]
async fn a_reference_that_may_not_be_watched_is_reported_until_the_right_arrives() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let ops = lab.plane().namespace("ops").await?;
    let (operator, reports) = with_reports(&lab, operator.on(licensed(&lab, &ops)))?;
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        journal.saw("missing", 1).await?;
        reports.reported("a", ("NotWatched", "unwatched"), &["secrets", &ops, "forbidden"]).await?;
        journal.take(0).await;
        lab.widgets().resize("a", 2).await?;
        journal.saw("missing", 1).await?;

        put_secret(&lab, &ops, "licence", "1").await?;
        lab.account().grant(&ops, watch_secrets()).await?;
        journal.saw("found", 1).await?;
        reports.counted("unwatched", 0).await
    })
    .await
}

#[tokio::test]
async fn the_watch_in_another_namespace_ends_with_its_last_reference() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let ops = lab.plane().namespace("ops").await?;
    lab.account().grant(&ops, watch_secrets()).await?;
    let watch = Matcher::watch().path_contains(format!("/{ops}/"));
    let is_open = || lab.balancer().open_requests().iter().any(|open| watch.matches(open));
    run(operator(&lab).await?.0.on(licensed(&lab, &ops)), async {
        lab.widgets().create("a", 1).await?;
        until("the other namespace is watched", is_open).await?;
        lab.widgets().delete("a").await?;
        until("it is no longer watched", || !is_open()).await
    })
    .await
}

/// Installs a cluster-scoped kind that the lab's account may handle, and creates one named `a`.
async fn cluster_scoped(lab: &Lab, kind: &str) -> Result<Kind> {
    let (mut crd, resource) = (open_crd(GROUP, kind), resource(kind));
    crd["spec"]["scope"] = json!("Cluster");
    lab.plane().install_crd(&crd).await?;
    lab.account().grant_cluster([Permission::new(GROUP, &resource.plural, ["*"])]).await?;
    put(lab, kind, "", "a").await?;
    Ok(Kind::Exact(resource, kube::discovery::Scope::Cluster))
}

#[tokio::test]
async fn a_cluster_scoped_owner_hears_of_its_children_in_any_namespace() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let elsewhere = lab.plane().namespace("elsewhere").await?;
    lab.account().grant(&elsewhere, [Permission::new("", "configmaps", ["*"])]).await?;
    let maps = Api::<ConfigMap>::namespaced(lab.client(), &elsewhere);
    let parent = move |_: Arc<DynamicObject>, cx: Context| {
        let metadata = ObjectMeta { namespace: Some(elsewhere.clone()), ..Default::default() };
        async move {
            cx.apply_children([ConfigMap { metadata, ..Default::default() }]).await?;
            Ok(Action::await_change())
        }
    };
    let parent = Reconcile::new("parent", parent).kind(cluster_scoped(&lab, "Tenant").await?);
    run(operator.on(parent.owns::<ConfigMap>()), async {
        delete_child(&maps).await?;
        child_exists(&maps).await
    })
    .await
}

#[tokio::test]
async fn a_reference_that_lacks_a_namespace_is_reported() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    lab.account().grant("default", [Permission::new("*", "events", ["create"])]).await?;
    let handler = Reconcile::<DynamicObject>::new("licensed", idle)
        .kind(cluster_scoped(&lab, "Nomad").await?)
        .refers_to(|_| [ObjectRef::<Secret>::new("licence")]);
    let (operator, reports) = with_reports(&lab, operator.on(handler))?;
    run(operator, async {
        let events = Api::<Event>::namespaced(lab.client(), "default");
        let ours = ListParams::default().fields("involvedObject.kind=Nomad,reason=NotWatched");
        let posted =
            eventually("it has an Event", || async { Ok(events.list(&ours).await?.items.pop()) });
        let posted = posted.await?;
        let message = posted.message.as_ref().unwrap();
        assert!(message.contains("secrets") && message.contains("no namespace"), "{message}");
        assert_eq!(posted.type_.as_deref(), Some("Warning"), "{}", posted.name_any());
        reports.logged(&["WARN", "no namespace"]).await?;
        reports.counted("unwatched", 1).await?;
        answers(reports.probes, "/explain/nomad/a", 200, "no namespace").await?;
        reports.stays_ready().await
    })
    .await
}

#[tokio::test]
async fn check_asks_for_the_rights_that_existing_references_need() -> Result<()> {
    let lab = Lab::start().await?;
    let (check, ops) =
        (lab.scenario("referring").arg("check"), lab.plane().namespace("ops").await?);
    check.stdout().await?;

    lab.widgets().create_from("a", json!({ "spec": { "size": 1, "behave": ops } })).await?;
    let printed = check.stdout().await.expect_err("the check passes").to_string();
    for word in [&ops, "secrets", "list", "watch"] {
        assert!(printed.contains(word), "{word} is missing from {printed}");
    }
    lab.account().grant(&ops, watch_secrets()).await?;
    check.stdout().await.map(drop)
}
