//! The adapters to and from kube-runtime.

use std::collections::BTreeMap;

use futures::StreamExt;
use hearken_testkit::{Fault, Matcher};
use hearken_watch::{TroubleKind, Verb, from_watcher, into_watcher};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource, ResourceExt,
    core::{ApiResource, ObjectMeta},
    runtime::{reflector, watcher},
};
use serde::Deserialize;
use tokio::{sync::mpsc, task::JoinSet};

use crate::scene::{Scene, Tail, eventually};

/// A ConfigMap that fits only while its value is `1` or `2`.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ConfigMap)]
struct Picky {
    metadata: ObjectMeta,
    data: BTreeMap<String, Digit>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
enum Digit {
    #[serde(rename = "1")]
    One,
    #[serde(rename = "2")]
    Two,
}

#[tokio::test]
async fn a_stock_reflector_follows_differences_and_keeps_undecodable_objects() {
    let scene = Scene::with(&["gone", "spoiled"]).await;
    scene.put("bad", "secret").await;
    let (sender, mut errors) = mpsc::unbounded_channel();
    let events =
        into_watcher::<Picky>(scene.watch().start().0, move |_, error| sender.send(error).unwrap());
    let (store, writer) = reflector::store();
    let mut tasks = JoinSet::new();
    tasks.spawn(reflector(writer, events).count());
    let holds = async |expected: &[(&str, Digit)]| {
        let expected = expected.iter().map(|(name, digit)| (name.to_string(), *digit)).collect();
        let held = || {
            store
                .state()
                .iter()
                .map(|map| (map.name_any(), map.data["value"]))
                .collect::<BTreeMap<_, _>>()
        };
        eventually(|| (held() == expected).then_some(())).await;
    };
    holds(&[("gone", Digit::One), ("spoiled", Digit::One)]).await;
    let error = errors.try_recv().unwrap();
    assert!(error.path() == "data.value" && !error.to_string().contains("secret"), "{error}");

    scene.put("spoiled", "x").await;
    scene.put("bad", "2").await;
    holds(&[("bad", Digit::Two), ("gone", Digit::One), ("spoiled", Digit::One)]).await;
    assert!(errors.try_recv().unwrap().to_string().contains("spoiled"));
    scene.delete("spoiled").await;
    holds(&[("bad", Digit::Two), ("gone", Digit::One)]).await;

    scene.balancer.inject(Matcher::watch().including_open(), Fault::swallow_events());
    scene.delete("gone").await;
    scene.balancer.inject(Matcher::watch().including_open().times(1), Fault::watch_error(410));
    holds(&[("bad", Digit::Two)]).await;
}

#[tokio::test]
async fn a_stock_watcher_gives_differences_and_troubles() {
    let scene = Scene::with(&["gone", "same"]).await;
    let forbidden = scene.balancer.inject(Matcher::list(), Fault::api_status(403));
    let api = Api::<ConfigMap>::namespaced(scene.client.clone(), &scene.namespace);
    let stock = watcher(api, watcher::Config::default());
    let mut tail = Tail::new(from_watcher(&ApiResource::erase::<ConfigMap>(&()), stock));
    let trouble = tail.status_when(|status| status.trouble.is_some()).await.trouble.unwrap();
    assert_eq!((trouble.kind, trouble.verb), (TroubleKind::Forbidden, Verb::List));
    forbidden.lift();
    assert_eq!(tail.until("Synced").await, "+gone +same Synced");

    scene.balancer.inject(Matcher::watch().including_open(), Fault::swallow_events());
    scene.delete("gone").await;
    scene.balancer.inject(Matcher::watch().including_open().times(1), Fault::watch_error(410));
    assert_eq!(tail.until("Synced").await, "?gone Synced");
    let status = tail.monitor.status();
    assert_eq!((status.trouble, status.proven_at, status.bound), (None, None, None));
}
