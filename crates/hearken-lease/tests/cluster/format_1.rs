//! Leases of format 1, and what they mean to every build.
//!
//! The files in `format_1/` stand for the replicas that an upgrade replaces. Add to them, and never
//! edit one.

use hearken_lease::{Elector, TroubleKind};
use tokio::time::sleep;

use crate::replica::*;

const OLD: &str = "old_5f0c3a91d27e8b46";

async fn site_with(leases: &str) -> Site {
    let site = Site::new().await;
    site.plane.apply_manifest(&site.namespace, leases).await.unwrap();
    site
}

/// Fails unless the replica agrees with the leader's layout, and stands by.
async fn stands_by(replica: &Replica) {
    until(|| replica.ownership.status().synced).await;
    let status = replica.ownership.status();
    assert_eq!(status.holders, [Some(OLD.into())]);
    assert!(status.is_ready() && status.held.is_empty(), "{status:?}");
}

#[tokio::test]
async fn a_leader_is_respected_and_its_layout_is_understood() {
    let site = site_with(include_str!("format_1/leader.yaml")).await;
    stands_by(&site.start("same", site.lasting(site.plane.client()))).await;

    let other = site.start("other", site.lasting(site.plane.client()).namespaces(["lab"]));
    let trouble = other.trouble(TroubleKind::Disagreement).await;
    assert!(
        trouble.contains(OLD) && trouble.contains(r#"1 shard over namespaces "*""#),
        "{trouble}"
    );
}

#[tokio::test]
async fn a_member_keeps_its_shards_and_a_released_one_is_taken() {
    let site = site_with(include_str!("format_1/shards.yaml")).await;
    let builder = site.lasting(site.plane.client()).shards(4).namespaces(["shop", "lab"]);
    let new = site.start("new", builder);
    until(|| new.held() == 2 && new.is_ready()).await;

    let status = new.ownership.status();
    let me = status.identity.as_str();
    assert_eq!(status.members, [me, OLD]);
    assert_eq!(status.holders, [OLD, me, me, OLD].map(|holder| Some(holder.into())));

    // The old member must be able to read what the new one writes.
    let get = async |shard| site.api().get(&format!("{OPERATOR}-shard-{shard}")).await.unwrap();
    let (taken, created, old) = (get(1).await, get(2).await, get(3).await);
    assert_eq!(created.metadata.labels, old.metadata.labels);
    assert_eq!(created.metadata.annotations, old.metadata.annotations);
    assert_eq!(taken.spec.unwrap().lease_transitions, Some(3));
}

#[tokio::test]
async fn hashed_names_and_namespaces_are_recognised() {
    let site = site_with(include_str!("format_1/hashed.yaml")).await;
    let builder = Elector::builder(site.plane.client(), &site.namespace, "My Widgets");
    stands_by(&site.start("new", builder.namespaces((100..130).map(|n| format!("team-{n}")))))
        .await;
}

#[tokio::test]
async fn either_lease_of_a_take_over_makes_a_replica_stand_by() {
    let request = include_str!("format_1/take_over_request.yaml");
    for lease in [request, include_str!("format_1/take_over_leader.yaml")] {
        let site = site_with(lease).await;
        let new = site.start("new", site.lasting(site.plane.client()).shards(2));
        until(|| new.is_ready()).await;
        sleep(SEC).await;
        assert_eq!(new.ownership.status().taken_over_by.as_deref(), Some(OLD));
        assert_eq!(site.lease_names().await.len(), 1);
    }
}

#[tokio::test]
async fn a_deaf_leader_gets_an_offer() {
    let site = site_with(include_str!("format_1/deaf_leader.yaml")).await;
    let new = site.start("new", site.lasting(site.plane.client()).timings(3 * SEC, 2 * SEC, SEC));
    stands_by(&new).await;
    let offer = format!("{OPERATOR}-shard-standby");
    for _ in 0..100 {
        if site.lease_names().await.contains(&offer) {
            break;
        }
        site.renew(OPERATOR).await;
        sleep(SEC / 2).await;
    }
    let holder = site.api().get(&offer).await.unwrap().spec.unwrap().holder_identity;
    assert_eq!(holder, Some(new.ownership.status().identity));
}

#[tokio::test]
async fn a_standbys_offer_makes_a_leader_yield_once_it_is_deaf() {
    let site = site_with(include_str!("format_1/standby.yaml")).await;
    let new = site.start("new", site.lasting(site.plane.client()));
    until(|| new.held() == 1).await;
    new.deaf_to.lock().push("watch/widgets.example.com".into());
    until(|| new.held() == 0).await;
    assert_eq!(site.story(0), "new acquired, new drained, new lost");
}
