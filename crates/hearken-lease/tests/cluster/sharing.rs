use hearken_lease::{Elector, TroubleKind};
use tokio::time::sleep;

use crate::replica::*;

#[tokio::test]
async fn three_replicas_share_twelve_shards_and_drain_before_each_hand_over() {
    let site = Site::new().await;
    let start = |name| site.start(name, site.lasting(site.plane.client()).shards(12));
    let mut a = start("a");
    until(|| a.held() == 12).await;

    site.may_drain.send_replace(false);
    let b = start("b");
    until(|| a.ownership.status().members.len() == 2).await;
    let version = async || site.api().get(&format!("{OPERATOR}-shard-11")).await.unwrap().metadata;
    for _ in 0..2 {
        let before = version().await;
        while version().await == before {
            sleep(SEC / 5).await;
        }
    }
    assert_eq!((a.held(), b.held()), (12, 0), "renewed, and not handed over while draining");
    site.may_drain.send_replace(true);
    until(|| [a.held(), b.held()] == [6, 6]).await;

    let c = start("c");
    until(|| [a.held(), b.held(), c.held()] == [4, 4, 4]).await;
    a.stop().await;
    until(|| [b.held(), c.held()] == [6, 6]).await;

    let mut hand_overs = 0;
    for story in (0..12).map(|shard| site.story(shard)) {
        let owners: Vec<_> =
            story.split(", ").filter_map(|e| e.strip_suffix(" acquired")).collect();
        let tenures = owners.iter().map(|o| format!("{o} acquired, {o} drained, {o} lost, "));
        assert!(tenures.collect::<String>().starts_with(&story), "{story}");
        hand_overs += owners.len() - 1;
    }
    assert_eq!(hand_overs, 6 + 4 + 4);
    assert_eq!(site.lease_names().await.len(), 12 + 2);
}

#[tokio::test]
async fn a_killed_replica_loses_its_shards_and_its_membership() {
    let site = Site::new().await;
    let [mut a, b] = ["a", "b"].map(|n| site.start(n, site.brief(site.plane.client()).shards(4)));
    until(|| [a.held(), b.held()] == [2, 2]).await;
    a.kill().await;
    until(|| b.held() == 4).await;
    for _ in 0..300 {
        if site.lease_names().await.len() > 4 + 1 {
            sleep(SEC / 5).await;
        }
    }
    assert_eq!(site.lease_names().await.len(), 4 + 1);
}

#[tokio::test]
async fn a_newcomer_that_disagrees_says_so_and_waits_for_the_others_to_stop() {
    let site = Site::new().await;
    let start = |name, shards, served: [&str; 2]| {
        site.start(name, site.lasting(site.plane.client()).shards(shards).namespaces(served))
    };
    let mut old = start("old", 1, ["lab", "shop"]);
    until(|| old.held() == 1).await;
    let mut same = start("same", 1, ["shop", "lab"]);
    let mut moved = start("moved", 1, ["lab", "web"]);
    let new = start("new", 3, ["lab", "shop"]);

    let trouble = moved.trouble(TroubleKind::Disagreement).await;
    assert!(trouble.contains(r#""lab,shop", and this one with 1 shard over namespaces "lab,web""#));
    let trouble = new.trouble(TroubleKind::Disagreement).await;
    assert!(trouble.contains("old_") && trouble.contains("with 3 shards"), "{trouble}");
    until(|| same.is_ready()).await;
    assert!(old.is_ready() && !new.is_ready());
    assert_eq!([0, 1, 2].map(|shard| site.story(shard)), ["old acquired", "", ""]);

    for replica in [&mut moved, &mut same, &mut old] {
        replica.stop().await;
    }
    until(|| new.held() == 3 && new.is_ready()).await;
}

#[tokio::test]
async fn any_operator_name_works_and_bad_settings_are_all_listed() {
    let site = Site::new().await;
    let odd = Elector::builder(site.plane.client(), &site.namespace, "Odd,name=/".repeat(30));
    let a = site.start("a", odd.shards(2));
    until(|| a.held() == 2).await;

    let bad = Elector::builder(site.plane.client(), "a/b", "").shards(0).timings(SEC, SEC, SEC);
    let error = bad.build().unwrap_err().to_string();
    for mistake in ["name is empty", "\"a/b\"", "from 1 to 256", "must exceed"] {
        assert!(error.contains(mistake), "{error}");
    }
}
