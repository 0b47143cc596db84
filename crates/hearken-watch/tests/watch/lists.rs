//! First lists, relists and their differences.

use hearken_testkit::{ControlPlane, Fault, Matcher};
use hearken_watch::{Event, ListStrategy, TroubleKind, Watch};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api,
    core::{ApiResource, GroupVersionKind},
};
use serde_json::{Value, json};

use crate::scene::{Scene, Tail};

#[tokio::test]
async fn a_relist_reports_what_was_missed_and_nothing_else() {
    for expiry in [Fault::watch_error(410), Fault::api_status(410)] {
        let scene = Scene::with(&["edited", "gone", "replaced", "same"]).await;
        let mut tail = scene.follow(scene.watch().page_size(2)).await;
        scene.balancer.inject(Matcher::watch().including_open(), Fault::swallow_events());
        scene.put("edited", "2").await;
        scene.delete("gone").await;
        scene.delete("replaced").await;
        scene.put("replaced", "1").await;

        let page_two = scene
            .balancer
            .inject(Matcher::list().has_query("continue").times(1), Fault::api_status(410));
        scene.balancer.inject(Matcher::watch().times(1), expiry);
        assert_eq!(tail.until("Synced").await, "+edited ?replaced +replaced ?gone Synced");
        let status = tail.monitor.status();
        assert_eq!((page_two.hits(), status.counters.relists, status.trouble), (1, 1, None));
    }
}

#[tokio::test]
async fn managed_fields_come_with_lists_and_changes_only_if_asked_for() {
    let scene = Scene::with(&["listed"]).await;
    let mut plain = Tail::new(scene.watch().start());
    let mut asked = Tail::new(scene.watch().with_managed_fields().start());
    let applied = async |tail: &mut Tail| match tail.next().await {
        Event::Applied { object, .. } => object,
        other => panic!("{other:?}"),
    };
    let listed = (applied(&mut plain).await, applied(&mut asked).await);
    assert_eq!([plain.next().await, asked.next().await], [Event::Synced, Event::Synced]);
    scene.put("watched", "1").await;
    let watched = (applied(&mut plain).await, applied(&mut asked).await);

    for (plain, asked) in [listed, watched] {
        let fields: Value = serde_json::from_str(asked.managed_fields()).unwrap();
        assert_eq!(fields[0]["fieldsV1"]["f:data"]["f:value"], json!({}));
        assert_eq!((plain.managed_fields(), plain.json()), ("", asked.json()));
    }
}

#[tokio::test]
async fn a_list_is_streamed_where_the_server_can() {
    let scene = scene_with_watch_list(true).await;
    list_twice(&scene).await;
    // On a loaded machine a hedge may double any request.
    assert!(scene.balancer.count(&Matcher::watch().query("sendInitialEvents", "true")) >= 2);
    assert_eq!(scene.balancer.count(&Matcher::list().query("limit", "500")), 0);
}

#[tokio::test]
async fn a_refused_stream_is_paged_and_not_asked_for_again() {
    let scene = scene_with_watch_list(false).await;
    list_twice(&scene).await;
    let requests = scene.balancer.requests();
    let mut later = requests.iter().skip_while(|request| !request.is_list());
    assert!(requests[0].query("sendInitialEvents").is_some());
    assert!(later.all(|request| request.query("sendInitialEvents").is_none()));
    assert!(scene.balancer.count(&Matcher::list().query("limit", "500")) >= 2);
}

#[tokio::test]
async fn the_next_page_is_asked_for_before_the_last_one_is_taken() {
    let names = Vec::from_iter((0..41).map(|index| format!("n{index:02}")));
    let scene = Scene::with(&Vec::from_iter(names.iter().map(String::as_str))).await;
    let (mut events, _monitor) = scene.watch().page_size(40).start();
    for _ in 0..40 {
        futures::StreamExt::next(&mut events).await.unwrap();
        if scene.balancer.count(&Matcher::list().has_query("continue")) == 1 {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("the second page waited for the consumer");
}

async fn scene_with_watch_list(on: bool) -> Scene<'static> {
    let plane = ControlPlane::builder().apiserver_flag(format!("--feature-gates=WatchList={on}"));
    Scene::on(plane.shared().await.unwrap(), &["a", "b"]).await
}

async fn list_twice(scene: &Scene<'_>) {
    let mut tail = scene.follow(scene.watch().list_strategy(ListStrategy::Streamed)).await;
    assert_eq!(tail.monitor.status().counters.events, 2);
    scene.put("c", "1").await;
    assert_eq!(tail.until("+c").await, "+c");
    let regular = || Matcher::watch().has_query("resourceVersion").including_open();
    scene.balancer.inject(regular(), Fault::swallow_events());
    scene.delete("a").await;
    scene.balancer.inject(regular().times(1), Fault::watch_error(410));
    assert_eq!(tail.until("Synced").await, "?a Synced");
    assert_eq!(tail.monitor.status().trouble, None);
}

#[tokio::test]
async fn selectors_and_metadata_only_hold_for_lists_and_watches() {
    let scene = Scene::with(&["a"]).await;
    scene.put("other", "2").await;
    let mut tail = Tail::new(scene.watch().labels("value in (1, 3)").metadata_only().start());
    let listed = tail.next().await;
    assert_eq!(tail.until("Synced").await, "Synced");
    scene.put("a", "3").await;
    for (event, from_list) in [(listed, true), (tail.next().await, false)] {
        let Event::Applied { object, listed, .. } = event else { panic!("{event:?}") };
        let json: Value = object.decode().unwrap();
        assert_eq!((object.name(), listed, &json["kind"]), ("a", from_list, &json!("ConfigMap")));
        assert!(json["data"].is_null() && json["metadata"]["managedFields"].is_null(), "{json}");
    }
    scene.put("a", "2").await;
    assert_eq!(tail.until("-a").await, "-a");

    let bad = Tail::new(scene.watch().labels("value in").start());
    let trouble = bad.status_when(|status| status.trouble.is_some()).await.trouble.unwrap();
    assert!(trouble.to_string().ends_with("check the kind and the selectors"), "{trouble}");
}

#[tokio::test]
async fn a_kind_may_come_and_go() {
    let scene = Scene::with(&[]).await;
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk("watch.example.com", "v1", "Gadget"));
    let mut tail = Tail::new(Watch::new(scene.client.clone(), resource).optional().start());
    let trouble = tail.status_when(|status| status.trouble.is_some()).await.trouble.unwrap();
    assert_eq!((trouble.kind, trouble.quiet), (TroubleKind::NotFound, true));

    let name = "gadgets.watch.example.com";
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": "watch.example.com", "scope": "Namespaced", "versions": [version],
            "names": {"kind": "Gadget", "plural": "gadgets"},
        },
    });
    scene.plane.install_crd(&crd).await.unwrap();
    assert_eq!(tail.until("Synced").await, "Synced");
    let gadget =
        json!({"apiVersion": "watch.example.com/v1", "kind": "Gadget", "metadata": {"name": "a"}});
    scene.plane.apply(&scene.namespace, &gadget).await.unwrap();
    assert_eq!(tail.until("+a").await, "+a");
    assert_eq!(tail.monitor.status().trouble, None);

    scene.balancer.inject(Matcher::watch().including_open(), Fault::swallow_events());
    let crds = Api::<CustomResourceDefinition>::all(scene.plane.client());
    crds.delete(name, &Default::default()).await.unwrap();
    tail.until("?a").await;
    let status = tail.status_when(|status| !status.synced).await;
    assert_eq!(status.trouble.unwrap().kind, TroubleKind::NotFound);
}
