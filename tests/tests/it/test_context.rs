//! Children and reads in a unit test.

use std::sync::Arc;

use hearken::{Action, Cause, Context, Error, Reconcile, Result, TestContext};
use hearken_tests::{Widget, WidgetSpec};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Pod, Secret},
    rbac::v1::ClusterRole,
};
use kube::{ResourceExt as _, core::Selector};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn widget(size: i64) -> Result<TestContext> {
    TestContext::new(&Widget::new("a", WidgetSpec { size, ..WidgetSpec::default() }))
}

fn named<K: DeserializeOwned>(name: &str, mut object: Value) -> K {
    object["metadata"]["name"] = name.into();
    serde_json::from_value(object).unwrap()
}

fn names(objects: Vec<impl kube::Resource>) -> Vec<String> {
    objects.iter().map(|object| object.name_any()).collect()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, why: &str) {
    let error = result.err().expect("it is refused").to_string();
    assert!(error.contains(why), "{error}");
}

/// Makes `spec.size` ConfigMaps, and then waits if `spec.behave` is set.
async fn parts(widget: Arc<Widget>, cx: Context) -> Result<Action> {
    let part = |index| named::<ConfigMap>(&format!("a-{index}"), json!({}));
    cx.children("parts").apply_all((0..widget.spec.size).map(part)).await?;
    match &widget.spec.behave {
        Some(why) => Err(Error::waiting(Default::default(), why)),
        None => Ok(Action::await_change()),
    }
}

#[tokio::test]
async fn only_a_success_prunes() -> Result<()> {
    let reconciler = Reconcile::new("parts", parts).owns::<ConfigMap>();
    for mut test in [widget(3)?, widget(3)?.reconciler(reconciler)?] {
        test.put(&named::<ConfigMap>("stranger", json!({})))?;
        test.call(parts).await?;
        test.edit(json!({ "spec": { "size": 1, "behave": "not yet" } }))?;
        assert_refused(test.call(parts).await, "not yet");
        assert_eq!(names(test.children::<ConfigMap>()?), ["a-0", "a-1", "a-2"]);

        test.edit(json!({ "spec": { "behave": null } }))?;
        test.call(parts).await?;
        assert_eq!(names(test.children::<ConfigMap>()?), ["a-0"]);
        assert_eq!(names(test.pruned::<ConfigMap>()?), ["a-1", "a-2"]);
        test.call(parts).await?;
        assert_eq!(test.pruned::<ConfigMap>()?, []);
        assert!(test.context().children("parts").delete().await?.is_gone());
        assert_eq!(test.children::<ConfigMap>()?, []);
    }
    Ok(())
}

#[tokio::test]
async fn reads_find_what_was_put() -> Result<()> {
    let test = widget(1)?;
    let labelled = |namespace: Option<&str>| json!({ "metadata": { "namespace": namespace, "labels": { "team": "shop" } } });
    test.put(&named::<Secret>("plain", json!({})))?;
    test.put(&named::<Secret>("here", labelled(None)))?;
    test.put(&named::<Secret>("there", labelled(Some("other"))))?;
    test.put(&named::<Namespace>("other", labelled(None)))?;
    let (cx, team) = (test.context(), || Selector::from_iter([("team", "shop")]));
    assert!(cx.get::<Secret>("plain").await?.is_some());
    assert!(cx.get::<Secret>("there").await?.is_none());
    assert!(cx.get::<ConfigMap>("plain").await?.is_none());
    assert_eq!(names(cx.list::<Secret>(team()).await?), ["here", "there"]);
    assert_eq!(names(cx.list_in::<Secret>("other", team()).await?), ["there"]);
    assert_eq!(names(cx.list::<Namespace>(team()).await?), ["other"]);

    test.remove::<Secret>("other/there")?;
    assert!(cx.get_in::<Secret>("other", "there").await?.is_none());
    assert_refused(test.remove::<Secret>("there"), "there is no Secret default/there");
    Ok(())
}

#[tokio::test]
async fn a_test_is_refused_what_an_operator_is() -> Result<()> {
    let declared = || widget(1)?.reconciler(Reconcile::new("parts", parts).owns::<ConfigMap>());
    let (mut test, map) = (declared()?, |name| named::<ConfigMap>(name, json!({})));
    test.put(&map("a-0"))?;
    assert_refused(test.reconcile().await, "does not own it");
    assert_refused(test.clean_up().await, "has no cleanup");

    let cx = declared()?.context();
    assert_refused(cx.get::<ConfigMap>("a").await, ".reads::<ConfigMap>()");
    assert_refused(cx.children("x").apply(Secret::default()).await, ".owns::<Secret>()");
    let elsewhere = named::<ConfigMap>("a", json!({ "metadata": { "namespace": "other" } }));
    assert_refused(cx.children("x").apply(elsewhere).await, "`cleanup`");
    cx.children("x").apply(map("b")).await?;
    assert_refused(cx.children("x").apply(map("c")).await, "twice");
    assert_refused(cx.children("y").apply(map("b")).await, "two sets");

    let cx = widget(1)?.cause(Cause::Create).context();
    assert_refused(cx.get::<ConfigMap>("a").await, "only a reconciler");
    assert_refused(widget(1)?.reconciler(Reconcile::new("two words", parts)), "an id has");
    Ok(())
}

#[tokio::test]
async fn an_apply_takes_back_only_its_own_fields_and_respects_immutable_ones() -> Result<()> {
    let mut test = widget(1)?;
    test.put(&named::<ConfigMap>("a", json!({ "data": { "theirs": "1" } })))?;
    let mut apply = async |map: Value| {
        let map = named::<ConfigMap>("a", map);
        let call = |_: Arc<Widget>, cx: Context| async move {
            cx.children("x").adopt_unowned().apply(map).await
        };
        test.call(call).await.map(|child| json!(child.data))
    };
    apply(json!({ "data": { "a": "1", "b": "1" } })).await?;
    let sealed = apply(json!({ "data": { "a": "2" }, "immutable": true })).await?;
    assert_eq!(sealed, json!({ "a": "2", "theirs": "1" }));
    let refusal = apply(json!({ "data": { "a": "3" }, "immutable": true })).await.unwrap_err();
    assert_eq!(refusal.status_code(), Some(422), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_name_need_not_be_fit_for_a_url() -> Result<()> {
    let test = widget(1)?;
    let role = named::<ClusterRole>("shop:a b", json!({}));
    test.context().children("x").apply(role).await?;
    assert!(test.context().get::<ClusterRole>("shop:a b").await?.is_some());
    Ok(())
}

#[tokio::test]
async fn set_ready_suits_each_kind() -> Result<()> {
    macro_rules! check {
        ($($kind:ty),*) => {$(
            let spec = json!({ "size": 1, "replicas": 3, "selector": {}, "template": {}, "containers": [] });
            let mut test = widget(1)?;
            let child = named::<$kind>("b", json!({ "spec": spec }));
            let call = async |test: &mut TestContext| {
                let child = child.clone();
                test.call(|_: Arc<Widget>, cx| async move { cx.children("x").apply(child).await?.ready() }).await
            };
            assert_refused(call(&mut test).await, "is not ready");
            test.set_ready::<$kind>("b")?;
            call(&mut test).await?;
        )*};
    }
    check!(Deployment, StatefulSet, DaemonSet, ReplicaSet, Job, Pod, PersistentVolumeClaim, Widget);
    Ok(())
}

#[tokio::test]
async fn a_retry_finds_the_steps_and_the_edits_of_the_call_before() -> Result<()> {
    async fn flaky(_: Arc<Widget>, cx: Context) -> Result<u32> {
        let first = cx.step("first", async { Ok(cx.failures() + 10) }).await?;
        if cx.failures() > 0 {
            return Ok(first);
        }
        cx.status(json!({ "size": 7 }));
        Err("try again".into())
    }
    let mut test = widget(1)?;
    assert_refused(test.call(flaky).await, "try again");
    assert_eq!(test.call(flaky).await?, 10);
    assert_eq!(test.object()?["status"]["size"], 7);
    assert_refused(test.call(flaky).await, "try again");
    Ok(())
}

#[tokio::test]
async fn an_f32_is_written_with_its_own_digits() -> Result<()> {
    let mut test = widget(1)?;
    test.call(|_: Arc<Widget>, cx: Context| async move {
        let ratio = std::collections::BTreeMap::from([("ratio", 0.1_f32)]);
        cx.status(&ratio);
        cx.patch(std::collections::BTreeMap::from([("spec", &ratio)]));
        Ok(())
    })
    .await?;
    let object = test.object()?;
    assert_eq!([&object["spec"]["ratio"], &object["status"]["ratio"]], [0.1, 0.1]);
    Ok(())
}
