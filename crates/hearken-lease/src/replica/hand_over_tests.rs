//! Take-overs, deaf replicas, and stops with work that does not end.

use super::{
    sim::Sim,
    tests::{SEC, settled, storm},
};
use crate::names::Key;

fn acquisitions(sim: &Sim) -> usize {
    sim.nodes.iter().map(|node| node.acquisitions).sum()
}

/// The shares of the first two replicas, the larger first.
fn deployed(sim: &Sim) -> [usize; 2] {
    let shares = sim.shares();
    [shares[0].max(shares[1]), shares[0].min(shares[1])]
}

fn holds_none(sim: &Sim, key: &Key) -> bool {
    sim.store.get(key).is_none_or(|record| record.holder.is_none())
}

#[test]
fn a_take_over_gets_all_the_work_and_gives_it_back() {
    for (seed, (shards, fair)) in (0..).zip([(1, [1, 0]), (4, [2, 2])].repeat(4)) {
        let (mut sim, is_killed) = (settled(seed, 2, shards), seed & 2 == 0);
        sim.take_over(if seed < 4 { "shop" } else { "lab" });
        sim.run(1.0);
        assert_eq!(sim.shares(), [0, 0, 1], "seed {seed}");
        if is_killed {
            sim.nodes.pop();
        } else {
            sim.nodes[2].stop(sim.now);
        }
        for tick in 0..if is_killed { 18 * 20 } else { 20 } {
            sim.run(0.04);
            for node in &sim.nodes[..2] {
                assert!(node.replica.rival(sim.now).is_none(), "seed {seed}: it is not ready");
                let waits =
                    node.replica.taken_over_by(sim.now).is_some() && node.working.is_empty();
                assert!(waits || !is_killed || tick > 12 * 20, "seed {seed}: it did not wait");
            }
        }
        assert_eq!(deployed(&sim), fair, "seed {seed}");
        assert!(holds_none(&sim, &Key::TakeOver), "seed {seed}: newcomers would wait for it");
    }
}

#[test]
fn a_second_take_over_waits_for_the_first() {
    let mut sim = settled(0, 1, 3);
    for shares in [&[0, 1][..], &[0, 1, 0]] {
        sim.take_over("shop");
        sim.run(30.0);
        assert_eq!(sim.shares(), shares);
    }
    let first = sim.nodes[1].replica.me.identity.as_str();
    assert_eq!(sim.nodes[2].replica.taken_over_by(sim.now), Some(first));
    sim.nodes[1].stop(sim.now);
    sim.run(1.0);
    assert_eq!(sim.shares(), [0, 1]);
}

#[test]
fn a_take_over_waits_for_old_replicas_which_do_all_the_work_meanwhile() {
    for shards in [1, 4] {
        let mut sim = Sim::new(0);
        sim.join_old(shards, "shop");
        sim.run(1.0);
        sim.join(shards, "shop");
        sim.run(5.0);
        sim.take_over("shop");
        sim.run(60.0);
        assert_eq!(sim.shares(), [shards as usize, 0, 0]);
        let awaited = sim.nodes[2].replica.awaited(sim.now).and_then(|it| it.holder.as_ref());
        assert_eq!(awaited, Some(&sim.nodes[0].replica.me.identity));
        sim.nodes[0].stop(sim.now);
        sim.run(1.0);
        sim.join_old(shards, "shop");
        sim.run(60.0);
        assert_eq!(sim.shares(), [0, 1, 0]);
    }
}

#[test]
fn a_take_over_prevails_after_any_storm() {
    for seed in 0..12 {
        let mut sim = Sim::new(seed);
        storm(&mut sim, &[([1, 3][seed as usize % 2], "shop"), (2, "lab")]);
        sim.nodes.retain(|node| !node.is_old);
        sim.take_over("shop");
        sim.run(40.0);
        let shares = sim.shares();
        assert_eq!((shares.iter().sum::<usize>(), shares.last()), (1, Some(&1)), "seed {seed}");
    }
}

#[test]
fn a_replica_that_wakes_from_sleep_works_no_more_until_it_has_claimed_anew() {
    let mut sim = settled(0, 1, 1);
    sim.nodes[0].cut_until = sim.now + 3 * SEC;
    sim.nodes[0].replica.on_woken(sim.now);
    sim.nodes[0].deafen("", sim.now);
    sim.run(0.1);
    assert_eq!(sim.shares(), [0]);
    sim.run(8.0);
    assert_eq!(sim.shares(), [1]);
}

#[test]
fn a_deaf_replica_hands_over_to_one_that_hears_more() {
    for (shards, mine, theirs) in [(1, "a", ""), (1, "ab", "a"), (4, "a", ""), (4, "ab", "a")] {
        let mut sim = settled(0, 2, shards);
        sim.nodes[1].deafen(theirs, sim.now);
        sim.nodes[0].deafen(mine, sim.now);
        sim.run(13.0);
        assert_eq!(sim.shares(), [0, shards as usize]);
        assert!(holds_none(&sim, &Key::Standby));

        let before = acquisitions(&sim);
        sim.run(60.0);
        assert_eq!(acquisitions(&sim), before);
        sim.nodes[0].deafen(theirs, sim.now);
        sim.run(5.0);
        assert_eq!(sim.shares(), if shards == 1 { [0, 1] } else { [2, 2] });
    }
}

#[test]
fn nothing_moves_when_all_are_deaf_alike_or_each_in_its_own_way() {
    for (seed, shards) in (0..16).zip([1, 4].repeat(8)) {
        let mut sim = settled(seed, 2, shards);
        let before = acquisitions(&sim);
        // They notice the fault, and then its end, up to seven seconds apart.
        for (node, watches) in [(0, "a"), (1, ["a", "b"][seed as usize / 8]), (1, ""), (0, "")] {
            sim.nodes[node].deafen(watches, sim.now);
            let wait =
                if node == usize::from(watches.is_empty()) { sim.rng.f32() * 7.0 } else { 60.0 };
            sim.run(wait);
        }
        assert_eq!(acquisitions(&sim), before, "seed {seed}");
    }
}

#[test]
fn a_deaf_replica_takes_a_shard_only_if_no_healthy_one_can() {
    for (seed, shards) in (0..16).zip([1, 4].repeat(8)) {
        let mut sim = settled(seed, 1, shards);
        sim.join(shards, "shop");
        // It finds that out only after it has read the Leases.
        sim.run(0.5);
        sim.nodes[1].deafen("a", sim.now);
        if seed < 8 {
            sim.join(shards, "shop")
        } else {
            sim.join_old(shards, "shop")
        }
        sim.run(10.0);
        sim.nodes[0].stop(sim.now);
        sim.run(10.0);
        assert_eq!((sim.shares(), sim.nodes[0].acquisitions), (vec![0, shards as usize], 0));
        sim.nodes.pop();
        sim.run(20.0);
        assert_eq!(sim.shares(), [shards as usize]);
    }
}

#[test]
fn a_deaf_member_hands_over_to_an_old_one() {
    let mut sim = settled(0, 1, 4);
    sim.join_old(4, "shop");
    sim.run(3.0);
    assert_eq!(sim.shares(), [2, 2]);
    sim.nodes[0].deafen("a", sim.now);
    sim.run(13.0);
    assert_eq!(sim.shares(), [0, 4]);
}

#[test]
fn a_stop_with_a_hung_call_releases_once_that_has_ended() {
    let mut sim = settled(0, 2, 1);
    (sim.nodes[0].drain_takes, sim.nodes[0].ending_takes) = (600 * SEC, SEC);
    sim.nodes[0].stop(sim.now);
    sim.run(14.5);
    assert_eq!(sim.shares(), [0, 0]);
    sim.run(1.0);
    assert_eq!(sim.shares(), [1]);
}

#[test]
fn a_call_that_cannot_be_cancelled_keeps_the_lease_past_the_end_of_its_process() {
    let mut sim = settled(0, 2, 1);
    (sim.nodes[0].drain_takes, sim.nodes[0].ending_takes) = (600 * SEC, 600 * SEC);
    sim.nodes[0].stop(sim.now);
    sim.run(27.0);
    assert_eq!(sim.shares(), [0]);
    sim.run(4.0);
    assert_eq!(sim.shares(), [1]);
}
