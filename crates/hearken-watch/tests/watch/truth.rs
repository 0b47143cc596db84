//! Servers that look alive and do not tell the truth.

use std::{pin::pin, time::Duration};

use futures::FutureExt;
use hearken_testkit::{ControlPlane, Fault, Matcher};
use hearken_watch::{TroubleKind, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{Instant, timeout};

use crate::scene::{LIMIT, Scene, Tail};

#[tokio::test]
async fn a_restored_etcd_is_noticed() {
    let plane = ControlPlane::start().await.unwrap();
    let scene = Scene::on(&plane, &["a"]).await;
    let mut tail = scene.follow(scene.watch()).await;
    let snapshot = plane.snapshot().await.unwrap();
    // Enough versions that the restarted server's own writes stay behind the cursor.
    for value in 0..60 {
        scene.put("lost", &value.to_string()).await;
    }
    scene.put("last", "1").await;
    tail.until("+last").await;

    plane.restore(&snapshot).await.unwrap();
    let events = tail.until("Synced").await;
    let mut events: Vec<_> = events.split(' ').collect();
    events[2..4].sort_unstable();
    assert_eq!(events, ["RolledBack", "+a", "?last", "?lost", "Synced"]);
    scene.put("a", "2").await;
    assert_eq!(tail.until("+a").await, "+a");
    assert_eq!(tail.monitor.status().counters.rollbacks, 1);
}

#[tokio::test]
async fn a_stuck_cache_is_found_by_a_missing_echo() {
    let scene = Scene::with(&["a"]).await;
    let mut tail = scene.follow(scene.watch().audit_interval(None)).await;
    let stuck = scene.balancer.inject(Matcher::watch().including_open(), Fault::swallow_events());
    for value in ["2", "3"] {
        let written = scene.put("a", value).await;
        let field = |name: &str| written[name].as_str().unwrap();
        tail.monitor.expect(field("uid"), field("resourceVersion"));
        assert_eq!(tail.until("Synced").await, "+a Synced");
    }
    let status = tail.monitor.status();
    assert_eq!(status.counters.audit_repairs, 2);
    assert!(status.trouble.unwrap().to_string().contains("misses changes"));

    stuck.lift();
    scene.put("b", "1").await;
    assert_eq!(tail.until("+b").await, "+b");
    tail.status_when(|status| status.trouble.is_none()).await;
}

#[tokio::test]
async fn a_stuck_cache_is_found_by_the_audit() {
    for fault in [Fault::swallow_events(), Fault::skip_events()] {
        let scene = Scene::with(&["a", "b"]).await;
        let watch = scene.watch().page_size(1).audit_interval(Duration::from_secs(1));
        let mut tail = scene.follow(watch).await;
        scene.balancer.inject(Matcher::watch().including_open(), fault);
        scene.delete("a").await;
        assert_eq!(tail.until("Synced").await, "?a Synced");
        assert_eq!(tail.monitor.status().counters.audit_repairs, 1);
    }
}

/// Today's servers answer a consistent list from their cache, but never without asking etcd.
#[tokio::test]
async fn an_audit_does_not_take_the_word_of_a_stale_cache() {
    let plane = ControlPlane::start().await.unwrap();
    let (scene, peer) = (Scene::on(&plane, &["a"]).await, plane.peer().await.unwrap());
    let client = plane.kubeconfig().server(peer.url()).client().await.unwrap();
    let mut tail = Tail::new(Watch::of::<ConfigMap>(client).namespace(&scene.namespace).start());
    tail.until("Synced").await;

    peer.etcd_link().freeze_all();
    scene.put("b", "1").await;
    let mut audit = pin!(tail.monitor.catch_up());
    let behind = tail.status_when(|status| status.trouble.is_some()).await;
    assert_eq!((behind.trouble.unwrap().kind, behind.counters.events), (TroubleKind::Behind, 1));
    assert_eq!(audit.as_mut().now_or_never(), None);

    peer.etcd_link().heal();
    timeout(LIMIT, audit).await.unwrap();
    assert_eq!(tail.until("+b").await, "+b");
    tail.status_when(|status| status.trouble.is_none()).await;
}

#[tokio::test]
async fn catching_up_waits_for_delayed_events() {
    let scene = Scene::with(&[]).await;
    let tail = scene.follow(scene.watch()).await;
    let delay = Fault::delay_body(Duration::from_millis(700));
    scene.balancer.inject(Matcher::watch().including_open(), delay);
    scene.put("a", "1").await;
    timeout(LIMIT, tail.monitor.catch_up()).await.unwrap();
    assert_eq!(tail.monitor.status().counters.events, 1);
}

#[tokio::test]
async fn an_idle_watch_keeps_proving_itself_current() {
    let scene = Scene::with(&[]).await;
    let tail = scene.follow(scene.watch()).await;
    let later = Instant::now() + Duration::from_secs(6);
    let status = tail.status_when(|status| status.proven_at > Some(later)).await;
    assert_eq!((status.trouble, status.counters.relists), (None, 0));
    assert_eq!(status.bound, Some(Duration::from_secs(7)));
}
