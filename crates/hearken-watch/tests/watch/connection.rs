//! Faults of the connection and of access, none of which may cost a relist.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use hearken_testkit::{Fault, Matcher, Permission};
use hearken_watch::{TroubleKind, Verb, Watch};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{client::legacy, rt::TokioExecutor};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, client::ConfigExt};
use tower::{BoxError, ServiceBuilder};

use crate::scene::{Scene, Tail};

#[tokio::test]
async fn a_stalled_response_calls_the_hook_and_resumes() {
    let scene = Scene::with(&["a"]).await;
    let calls = Arc::new(AtomicU64::new(0));
    let hook = Arc::clone(&calls);
    let watch = scene.watch().on_stall(move || _ = hook.fetch_add(1, Ordering::Relaxed));
    let mut tail = scene.follow(watch).await;

    scene.balancer.inject(Matcher::watch().including_open().times(1), Fault::stall());
    scene.put("b", "1").await;
    assert_eq!(tail.until("+b").await, "+b");
    let status = tail.status_when(|status| status.counters.stalls > 0).await;
    assert_eq!((status.counters.relists, status.trouble), (0, None));
    assert_eq!(calls.load(Ordering::Relaxed), status.counters.stalls);
}

#[tokio::test]
async fn a_frozen_tcp_connection_is_left_behind() {
    let scene = Scene::with(&[]).await;
    let proxy = scene.plane.tcp_proxy().await.unwrap();
    let client = scene.plane.kubeconfig().server(proxy.url()).client().await.unwrap();
    let mut tail = Tail::new(Watch::of::<ConfigMap>(client).namespace(&scene.namespace).start());
    tail.until("Synced").await;
    scene.put("a", "1").await;
    tail.until("+a").await;

    proxy.freeze_open();
    scene.put("b", "1").await;
    assert_eq!(tail.until("+b").await, "+b");
    let counters = tail.monitor.status().counters;
    assert!(counters.stalls > 0 && counters.relists == 0, "{counters:?}");
}

/// With HTTP/2 a dropped response leaves its connection in the pool, and only poisoning removes it.
#[tokio::test]
async fn a_dead_http2_connection_is_not_used_again() {
    let scene = Scene::with(&[]).await;
    let config = scene.plane.kubeconfig().server(scene.balancer.url()).config().await.unwrap();
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config().unwrap())
        .https_only()
        .enable_http2()
        .build();
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(config.auth_layer().unwrap().unwrap())
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(connector));
    let watch = Watch::of::<ConfigMap>(Client::new(service, "")).namespace(&scene.namespace);
    let mut tail = scene.follow(watch).await;

    let frozen = scene.balancer.accepted();
    scene.balancer.freeze_upstream();
    scene.put("a", "1").await;
    assert_eq!(tail.until("+a").await, "+a");
    let requests = scene.balancer.requests();
    assert!(requests.iter().all(|request| request.is_http2()));
    assert!(requests.last().unwrap().connection() > frozen);
    assert_eq!(tail.monitor.status().counters.relists, 0);
}

#[tokio::test]
async fn withheld_headers_and_half_bodies_are_retried() {
    let scene = Scene::with(&["a"]).await;
    let rules = [
        scene.balancer.inject(Matcher::list().times(1), Fault::withhold_request()),
        scene.balancer.inject(Matcher::watch().times(1), Fault::withhold_request()),
    ];
    let mut tail = scene.follow(scene.watch()).await;
    assert!(rules.iter().all(|rule| rule.hits() == 1));

    scene.balancer.inject(Matcher::watch().including_open().times(1), Fault::half_body());
    let half_page =
        scene.balancer.inject(Matcher::list().query("limit", "7").times(1), Fault::half_body());
    let mut second = Tail::new(scene.watch().page_size(7).fields("metadata.name=a").start());
    scene.put("b", "1").await;
    assert_eq!(tail.until("+b").await, "+b");
    assert_eq!(second.until("Synced").await, "+a Synced");
    assert_eq!((half_page.hits(), tail.monitor.status().counters.relists), (1, 0));
}

#[tokio::test]
async fn retry_after_is_honoured_and_the_status_reported() {
    let scene = Scene::with(&["a"]).await;
    scene.balancer.inject(Matcher::list().times(1), Fault::too_many_requests(3));
    let gateway = scene.balancer.inject(Matcher::list(), Fault::status(502));
    let mut tail = Tail::new(scene.watch().start());

    let trouble = tail.status_when(|status| status.trouble.is_some()).await.trouble.unwrap();
    assert_eq!((trouble.kind, trouble.verb), (TroubleKind::Server { code: 502 }, Verb::List));
    let requests = scene.balancer.requests();
    assert!(requests[1].at() - requests[0].at() >= Duration::from_secs(3));
    gateway.lift();
    assert_eq!(tail.until("Synced").await, "+a Synced");
    assert_eq!(tail.monitor.status().trouble, None);
}

#[tokio::test]
async fn an_early_end_resumes_without_alarm() {
    let scene = Scene::with(&[]).await;
    let mut tail = scene.follow(scene.watch()).await;
    let rule =
        scene.balancer.inject(Matcher::watch().including_open().times(2), Fault::end_early());
    rule.wait_for_hits(2).await.unwrap();
    scene.put("a", "1").await;
    assert_eq!(tail.until("+a").await, "+a");
    let status = tail.monitor.status();
    assert_eq!((status.trouble, status.counters.relists), (None, 0));
}

#[tokio::test]
async fn a_missing_right_to_watch_is_named_until_it_is_granted() {
    let scene = Scene::with(&["a"]).await;
    let account = scene.plane.service_account(&scene.namespace, "reader").await.unwrap();
    let grant = |verb| account.grant(&scene.namespace, [Permission::new("", "configmaps", [verb])]);
    grant("list").await.unwrap();
    let token = account.token().await.unwrap();
    let client = scene.plane.kubeconfig().token(token.expose()).client().await.unwrap();
    let mut tail = Tail::new(Watch::of::<ConfigMap>(client).namespace(&scene.namespace).start());
    tail.until("Synced").await;

    let trouble = tail.status_when(|status| status.trouble.is_some()).await.trouble.unwrap();
    let start = format!("cannot watch configmaps in namespace {:?}: forbidden", scene.namespace);
    assert!(trouble.to_string().starts_with(&start), "{trouble}");
    let later = tail.status_when(|status| status.counters.requests > 6).await;
    assert_eq!(later.trouble.unwrap().since, trouble.since);

    scene.put("b", "1").await;
    grant("watch").await.unwrap();
    assert_eq!(tail.until("+b").await, "+b");
    let status = tail.monitor.status();
    assert_eq!((status.trouble, status.counters.relists), (None, 0));
}
