//! Pods on one node, and Pods that leave a selector.

use std::sync::Arc;

use hearken::{
    Action, Cache, Context, Create, Delete, Index, Leave, Lookup, Reconcile, Registry, Store,
    TestContext,
};
use hearken_engine::{Release, Released};
use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result, Widget, eventually, until};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt as _,
    api::{ApiResource, PartialObjectMeta},
};
use serde_json::json;

use super::{api, engine, explained, patch_status, planned, pod};
use crate::support::*;

const NODE: &str = "spec.nodeName";
const PHASE: &str = "status.phase";

fn pods() -> ApiResource {
    ApiResource::erase::<Pod>(&())
}

async fn put_pods(lab: &Lab, pods: &[(&str, &str)]) -> Result<()> {
    for (name, node) in pods {
        lab.plane().apply(lab.namespace(), &pod(name, node)).await?;
    }
    Ok(())
}

async fn set_phase(lab: &Lab, name: &str, phase: &str) -> Result<()> {
    patch_status(lab, &pods(), name, json!({ "phase": phase })).await
}

async fn delete(lab: &Lab, name: &str) -> Result<()> {
    api(lab, &pods()).delete(name, &Default::default()).await?;
    Ok(())
}

/// Waits until a Pod has both our finalizer and our state, or neither.
async fn marked(lab: &Lab, name: &str, is_marked: bool) -> Result<()> {
    eventually(format!("the Pod {name:?} is marked: {is_marked}"), || async {
        let pod = api(lab, &pods()).get(name).await?;
        let marks = [pod.finalizers() == [FINALIZER], pod.annotations().contains_key(STATE)];
        Ok((marks == [is_marked; 2]).then_some(()))
    })
    .await
}

async fn holds<K: hearken::Watchable>(store: &Store<K>, names: &[&str]) -> Result<()> {
    let is_right = || Vec::from_iter(store.list().iter().map(|it| it.name_any())) == names;
    until(format!("the store holds {names:?}"), is_right).await
}

/// The field selector of each list and watch of Pods so far. Reads of one object, by its name or
/// for the server's version, are left out.
fn selectors_sent(lab: &Lab) -> Vec<String> {
    let mut requests = lab.balancer().take_requests();
    requests.retain(|it| it.resource() == Some("pods") && (it.is_list() || it.is_watch()));
    requests.retain(|it| it.query("limit").as_deref() != Some("1"));
    let mut sent =
        Vec::from_iter(requests.iter().map(|it| it.query("fieldSelector").unwrap_or_default()));
    sent.retain(|selector| !selector.starts_with("metadata.name="));
    sent.sort();
    sent.dedup();
    sent
}

/// What one Pod of a DaemonSet runs.
fn agent(node: &str) -> Registry {
    Registry::new()
        .on(Create::<Pod>::new("create", log).select_field(NODE, node))
        .on(Leave::<Pod>::new("leave", log).select_field(NODE, node))
        .on(Delete::<Pod>::new("delete", log).select_field(NODE, node))
}

#[tokio::test]
async fn each_nodes_operator_gets_its_own_pods_and_leaves_the_others_alone() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    put_pods(&lab, &[("a1", "a"), ("b1", "b"), ("late", "")]).await?;
    assert_eq!(planned(&lab, agent("a")).await?, ["create a1"]);

    let ((on_a, a), (on_b, b)) = (operator(&lab).await?, operator(&lab).await?);
    let (local, all) = (Store::<Pod>::new(), Store::<Pod>::new());
    let on_a = on_a.on(agent("a")).on(Cache::filling(&local).select_field(NODE, "a"));
    // This store makes the server send every Pod, with the other node's marks on some.
    let on_b = on_b.on(agent("b")).on(Cache::filling(&all));
    run(on_a, async {
        a.next(&["create a1"]).await?;
        let binding = json!({
            "apiVersion": "v1", "kind": "Binding",
            "metadata": { "name": "late" }, "target": { "name": "a" },
        });
        let path = format!("/api/v1/namespaces/{}/pods/late/binding", lab.namespace());
        let request = http::Request::post(path).header("content-type", "application/json");
        lab.client().request_text(request.body(binding.to_string().into_bytes())?).await?;
        a.next(&["create late"]).await?;
        holds(&local, &["a1", "late"]).await?;
        marked(&lab, "late", true).await?;
        assert_eq!(selectors_sent(&lab), ["spec.nodeName=a"]);

        run(on_b, async {
            b.next(&["create b1"]).await?;
            holds(&all, &["a1", "b1", "late"]).await?;
            delete(&lab, "late").await?;
            a.next(&["delete late"]).await?;
            holds(&all, &["a1", "b1"]).await?;
            marked(&lab, "b1", true).await?;
            b.quiet().await
        })
        .await
    })
    .await?;

    // Nor does a start take the other node's marks for those of a Pod that has left.
    run(successor(&lab, &a).await?.on(agent("a")), a.quiet()).await?;
    assert!(planned(&lab, agent("a")).await?.is_empty());
    let page = explained(&lab, agent("a"), "pod/b1").await?;
    assert!(page.ends_with("not served: field spec.nodeName must equal \"a\"\n"), "{page}");

    let (engine, client, mut released) = (engine(&lab, agent("a")), lab.client(), Vec::new());
    let inspector = engine.inspect(None).await?;
    assert!(inspector.release_scope(&client).starts_with("pods with \"spec.nodeName=a\" in"));
    inspector.release(&client, Release::default(), |it| released.push(it)).await;
    assert_eq!(released, [Ok(Released::Done(format!("pods {}/a1", lab.namespace())))]);
    marked(&lab, "a1", false).await?;
    marked(&lab, "b1", true).await
}

fn unfinished() -> Registry {
    fn selected<C>(handler: hearken::Handler<Pod, C>) -> hearken::Handler<Pod, C> {
        handler.select_field(NODE, "a").select_field_not(PHASE, "Succeeded")
    }
    Registry::new()
        .on(selected(Create::new("create", log)))
        .on(selected(Leave::new("leave", log)))
        .on(selected(Delete::new("delete", log)))
}

#[tokio::test]
async fn a_pod_that_stops_matching_has_left_whether_or_not_the_operator_runs() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    put_pods(&lab, &[("seen", "a"), ("unseen", "a"), ("stays", "a"), ("other", "b")]).await?;
    let (first, journal) = operator(&lab).await?;
    run(first.on(unfinished()), async {
        journal.next_set(&["create seen", "create unseen", "create stays"]).await?;
        set_phase(&lab, "seen", "Succeeded").await?;
        journal.next(&["leave seen"]).await?;
        marked(&lab, "seen", false).await?;
        delete(&lab, "seen").await
    })
    .await?;

    set_phase(&lab, "unseen", "Succeeded").await?;
    assert_eq!(planned(&lab, unfinished()).await?, ["leave unseen"]);
    let page = explained(&lab, unfinished(), "pod/unseen").await?;
    assert!(
        page.contains("not watched: field status.phase must not equal \"Succeeded\""),
        "{page}"
    );
    run(successor(&lab, &journal).await?.on(unfinished()), async {
        journal.next(&["leave unseen"]).await?;
        marked(&lab, "unseen", false).await?;
        delete(&lab, "stays").await?;
        journal.next(&["delete stays"]).await?;
        journal.quiet().await
    })
    .await?;

    // Even the search for what has left stays on the node.
    let sent = selectors_sent(&lab);
    assert_eq!(sent, ["spec.nodeName=a", "spec.nodeName=a,status.phase!=Succeeded"]);
    Ok(())
}

#[tokio::test]
async fn a_store_of_metadata_is_selected_by_a_field_that_it_never_sees() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    put_pods(&lab, &[("a1", "a"), ("a2", "a"), ("b1", "b")]).await?;
    let store = Store::<PartialObjectMeta<Pod>>::new();
    let cache = || Cache::filling(&store).select_field(NODE, "a").select_field(PHASE, "Pending");
    run(operator(&lab).await?.0.on(cache()), async {
        holds(&store, &["a1", "a2"]).await?;
        set_phase(&lab, "a2", "Running").await?;
        holds(&store, &["a1"]).await
    })
    .await?;
    let whole =
        Matcher::any().when(|it| !it.header("accept").is_some_and(|a| a.contains("Partial")));
    assert_eq!(lab.balancer().count(&whole.resource("pods")), 0);

    // Beside another selector it is we who must look, so whole Pods have to be watched.
    let names = Lookup::<String, ()>::new();
    let name = |pod: &PartialObjectMeta<Pod>| [(pod.name_any(), ())];
    let index = Index::filling("names", &names, name).select_field(NODE, "b");
    run(operator(&lab).await?.0.on(cache()).on(index), async {
        assert_eq!(names.keys(), ["b1"]);
        holds(&store, &["a1"]).await
    })
    .await
}

/// Has a Pod on node `b`, and notes the node of the Pod `c1`.
async fn with_child(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    cx.children("pods").apply(serde_json::from_value::<Pod>(pod("child", "b"))?).await?;
    let read = cx.get::<Pod>("c1").await?;
    note(&cx, format!("read {:?}", read.and_then(|pod| pod.spec?.node_name)));
    Ok(Action::await_change())
}

#[tokio::test]
async fn selectors_children_and_reads_share_a_watch_and_each_get_their_own() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    put_pods(&lab, &[("a1", "a")]).await?;
    let elsewhere = Store::<Pod>::new();
    let operator = operator
        .on(Create::<Pod>::new("on-a", log).select_field(NODE, "a"))
        .on(Create::<Pod>::new("on-b", log).select_field(NODE, "b"))
        .on(Cache::filling(&elsewhere).select_field_not(NODE, "a"))
        .on(Reconcile::new("owner", with_child).owns::<Pod>().reads::<Pod>());
    run(operator, async {
        lab.widgets().create("w", 1).await?;
        for line in ["on-a a1", "on-b child", "read None"] {
            journal.saw(line, 1).await?;
        }
        put_pods(&lab, &[("c1", "c")]).await?;
        journal.saw("read Some(\"c\")", 1).await?;
        holds(&elsewhere, &["c1", "child"]).await?;
        let mut created = journal.lines();
        created.retain(|line| line.starts_with("on-"));
        assert_eq!(created, ["on-a a1", "on-b child"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_unit_test_calls_a_reconciler_only_for_what_it_selects() -> Result<()> {
    let test = |node, field| {
        let reconciler = Reconcile::<Pod>::new("idle", idle).select_field(field, "a");
        TestContext::new(&pod("p", node)).and_then(|test| test.reconciler(reconciler))
    };
    assert_eq!(test("a", NODE).unwrap().reconcile().await.unwrap(), Action::await_change());
    let refusal = test("b", NODE).unwrap().reconcile().await.unwrap_err().to_string();
    assert!(refusal.ends_with("not be called: field spec.nodeName must equal \"a\""), "{refusal}");

    for (field, words) in [("a=b,c", "cannot name \"a=b,c\""), ("status.podIPs", "status.podIP")] {
        let mistake = test("a", field).unwrap_err().to_string();
        assert!(mistake.contains(words), "{mistake}");
    }
    Ok(())
}
