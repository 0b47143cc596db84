//! Replicas that leave the work to one that takes over, or to one that hears more.

use hearken_lease::{Search, TroubleKind};
use hearken_testkit::{Fault, Matcher, Permission};
use tokio::time::sleep;

use crate::replica::*;

#[tokio::test]
async fn two_laptops_take_turns_and_no_one_needs_to_delete() {
    let site = Site::new().await;
    let account = site.plane.service_account(&site.namespace, "operator").await.unwrap();
    let verbs = ["get", "list", "watch", "create", "update"];
    let rights = [Permission::new("coordination.k8s.io", "leases", verbs)];
    account.grant(&site.namespace, rights).await.unwrap();
    let token = account.token().await.unwrap();
    let client = site.plane.kubeconfig().token(token.expose()).client().await.unwrap();
    let laptop = |name| {
        site.start(name, site.lasting(client.clone()).shards(7).namespaces([name]).take_over())
    };
    let deployed = site.start("deployed", site.lasting(client.clone()));
    until(|| deployed.held() == 1).await;

    site.may_drain.send_replace(false);
    let mut one = laptop("one");
    assert!(one.trouble(TroubleKind::TakingOver).await.contains("replica \"deployed_"));
    site.may_drain.send_replace(true);
    until(|| one.is_ready()).await;
    let status = deployed.ownership.status();
    assert!(status.is_ready(), "{status:?}");
    assert_eq!(status.taken_over_by, Some(one.ownership.status().identity));
    assert_eq!(site.story(0), "deployed acquired, deployed drained, deployed lost, one acquired");

    let mut two = laptop("two");
    assert!(two.trouble(TroubleKind::TakingOver).await.contains("waiting for \"one_"));
    one.stop().await;
    until(|| two.held() == 1).await;
    two.stop().await;
    until(|| deployed.held() == 1 && deployed.is_ready()).await;
    assert!(site.story(0).ends_with("two acquired, two drained, two lost, deployed acquired"));
}

/// The old replica has two of four shards, and a third is free.
#[tokio::test]
async fn a_take_over_names_an_old_replica_and_waits_until_that_stops_renewing() {
    let site = Site::new().await;
    let leases = include_str!("format_1/shards.yaml").replace("Seconds: 600", "Seconds: 5");
    site.plane.apply_manifest(&site.namespace, &leases).await.unwrap();
    let builder = site.lasting(site.plane.client()).shards(4).namespaces(["lab", "shop"]);
    let builder = builder.timings(3 * SEC, 2 * SEC, SEC / 2).drain_timeout(SEC);
    let laptop = site.start("laptop", builder.take_over());
    let old_replica = async {
        loop {
            for name in ["", "-shard-3", "-member-38eadb1abcb3e575"] {
                site.renew(&format!("{OPERATOR}{name}")).await;
            }
            sleep(SEC / 2).await;
        }
    };
    let trouble = tokio::select! {
        trouble = laptop.trouble(TroubleKind::NotHandedOver) => trouble,
        never = old_replica => never,
    };
    assert!(trouble.contains("old_5f0c") && trouble.contains("upgrade it"), "{trouble}");
    assert_eq!(laptop.ownership.status().transitions, 0);
    until(|| laptop.held() == 1 && laptop.is_ready()).await;
}

#[tokio::test]
async fn a_holder_that_cannot_even_watch_the_leases_hands_over() {
    let hands_over = async |shards| {
        let site = Site::new().await;
        let balancer = site.plane.balancer().await.unwrap();
        let client = site.plane.kubeconfig().server(balancer.url()).client().await.unwrap();
        let a = site.start("a", site.brief(client).shards(shards));
        until(|| a.held() == shards as usize).await;
        let b = site.start("b", site.brief(site.plane.client()).shards(shards));
        until(|| b.is_ready() && b.held() == shards as usize / 2).await;
        balancer.inject(Matcher::watch(), Fault::api_status(503));
        until(|| b.held() == shards as usize).await;
        assert_eq!(site.story(0), "a acquired, a drained, a lost, b acquired");
    };
    tokio::join!(hands_over(1), hands_over(2));
}

#[tokio::test]
async fn a_search_tells_a_running_holder_from_a_dead_one_with_any_right_to_read() {
    let site = Site::new().await;
    let mut leader = site.start("leader", site.brief(site.plane.client()));
    until(|| leader.held() == 1).await;
    let look = async |client| {
        let search = Search::new(client, &site.namespace, OPERATOR);
        search.timings(Some([9 * SEC, 6 * SEC, SEC])).run().await.unwrap()
    };
    for verb in ["watch", "get", "list"] {
        let account = site.plane.service_account(&site.namespace, verb).await.unwrap();
        let right = Permission::new("coordination.k8s.io", "leases", [verb]);
        account.grant(&site.namespace, [right]).await.unwrap();
        let token = account.token().await.unwrap();
        let found =
            look(site.plane.kubeconfig().token(token.expose()).client().await.unwrap()).await;
        let running = found.running().await.unwrap().map(|running| running.to_string());
        assert_eq!(found.is_forbidden(), verb == "watch");
        assert_eq!(running.is_some_and(|text| text.contains("leader_")), verb != "watch");
    }

    leader.kill().await;
    sleep(SEC).await;
    assert_eq!(look(site.plane.client()).await.running().await, Ok(None));
    // Once the server's clock shows that it is old, one look is enough.
    sleep(4 * SEC).await;
    let balancer = site.plane.balancer().await.unwrap();
    let client = site.plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    assert_eq!(look(client).await.running().await, Ok(None));
    assert_eq!(balancer.requests().len(), 1);
}
