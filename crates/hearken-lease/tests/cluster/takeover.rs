use hearken_lease::TroubleKind;
use hearken_testkit::{Fault, Matcher};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tokio::time::Instant;

use crate::replica::*;

#[tokio::test]
async fn a_standby_only_watches_and_takes_over_after_a_clean_stop() {
    let site = Site::new().await;
    let mut a = site.start("a", site.lasting(site.plane.client()));
    until(|| a.held() == 1).await;
    let balancer = site.plane.balancer().await.unwrap();
    let client = site.plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    let b = site.start("b", site.lasting(client));
    until(|| b.is_ready() && balancer.count(&Matcher::watch()) >= 2).await;
    assert!(balancer.requests().iter().all(|request| request.is_watch() || request.is_list()));
    assert_eq!(b.ownership.status().members, [a.ownership.status().identity]);

    a.stop().await;
    until(|| b.held() == 1).await;
    assert_eq!(site.story(0), "a acquired, a drained, a lost, b acquired");
    assert_eq!(site.lease_names().await, [OPERATOR]);
    assert_eq!(a.ownership.status().transitions, 2);
}

#[tokio::test]
async fn a_killed_leader_is_replaced_and_can_run_again() {
    let site = Site::new().await;
    let mut a = site.start("a", site.brief(site.plane.client()));
    until(|| a.held() == 1).await;
    let mut b = site.start("b", site.brief(site.plane.client()));
    until(|| b.is_ready()).await;
    a.kill().await;
    until(|| b.held() == 1).await;
    let a = site.run("a", a.elector);
    b.stop().await;
    until(|| a.held() == 1).await;
    assert_eq!(site.story(0), "a acquired, a lost, b acquired, b drained, b lost, a acquired");
}

#[tokio::test]
async fn a_partitioned_leader_stops_before_another_starts() {
    let site = Site::new().await;
    let proxy = site.plane.tcp_proxy().await.unwrap();
    let client = site.plane.kubeconfig().server(proxy.url()).client().await.unwrap();
    let a = site.start("a", site.brief(client));
    until(|| a.held() == 1).await;
    let b = site.start("b", site.brief(site.plane.client()));
    until(|| b.is_ready()).await;

    proxy.freeze_all();
    until(|| b.held() == 1 && !a.is_ready()).await;
    proxy.heal();
    until(|| a.is_ready()).await;
    assert_eq!(site.story(0), "a acquired, a lost, b acquired");
}

#[tokio::test]
async fn failed_renewals_are_reported_and_a_stop_does_not_wait_for_the_server() {
    let site = Site::new().await;
    let balancer = site.plane.balancer().await.unwrap();
    let client = site.plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    let mut a = site.start("a", site.brief(client));
    until(|| a.held() == 1).await;
    balancer.inject(Matcher::write(), Fault::api_status(503));
    let trouble = a.trouble(TroubleKind::CannotRenew).await;
    assert!(trouble.starts_with("cannot update leases.coordination.k8s.io"), "{trouble}");
    balancer.freeze_upstream();
    a.stop().await;
    assert_eq!(a.held(), 0);
}

#[tokio::test]
async fn a_lost_reply_or_a_deleted_lease_does_not_cost_the_leadership() {
    let site = Site::new().await;
    let balancer = site.plane.balancer().await.unwrap();
    let client = site.plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    let a = site.start("a", site.lasting(client));
    until(|| a.held() == 1).await;
    // With no news from the watch either, only a conflict can tell what became of the Lease.
    balancer.inject(Matcher::watch().including_open(), Fault::swallow_events());
    balancer.inject(Matcher::write().times(1), Fault::reset_reply());
    let answered = |method: &str, status| {
        let requests = balancer.requests();
        requests.iter().filter(|r| r.method() == method && r.status() == Some(status)).count()
    };
    until(|| answered("PUT", 409) > 0).await;
    site.api().delete(OPERATOR, &Default::default()).await.unwrap();
    until(|| answered("POST", 201) == 2).await;
    assert_eq!(site.story(0), "a acquired");
}

#[tokio::test]
async fn the_lease_of_another_election_library_is_waited_out() {
    let site = Site::new().await;
    let lease: Lease = serde_json::from_value(json!({
        "metadata": { "name": OPERATOR, "annotations": { "theirs": "kept" } },
        "spec": {
            "holderIdentity": "old",
            "leaseDurationSeconds": 3,
            "renewTime": "2001-01-01T00:00:00.000000Z",
        },
    }))
    .unwrap();
    site.api().create(&Default::default(), &lease).await.unwrap();
    let began = Instant::now();
    let a = site.start("a", site.lasting(site.plane.client()));
    until(|| a.held() == 1).await;
    assert!(began.elapsed() >= 3 * SEC);
    let lease = site.api().get(OPERATOR).await.unwrap();
    assert_eq!(lease.metadata.annotations.unwrap()["theirs"], "kept");
}
