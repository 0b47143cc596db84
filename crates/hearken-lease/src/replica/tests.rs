use std::time::Duration;

use super::{News, sim::Sim};
use crate::names::Key;

pub(super) const SEC: Duration = Duration::from_secs(1);

/// Replicas that joined one after another, and have settled.
pub(super) fn settled(seed: u64, replicas: usize, shards: u32) -> Sim {
    let mut sim = Sim::new(seed);
    for _ in 0..replicas {
        sim.join(shards, "shop");
        sim.run(3.0);
    }
    sim
}

/// Kills, stops, partitions, pauses, slow networks, deafness and take-overs, with replicas of any
/// of `layouts` and of both releases joining. In the end all hear, and none takes over.
pub(super) fn storm(sim: &mut Sim, layouts: &[(u32, &str)]) {
    for _ in 0..25 {
        while sim.nodes.len() < 3 {
            let (shards, namespace) = layouts[sim.rng.usize(..layouts.len())];
            sim.join(shards, namespace);
        }
        let (index, now) = (sim.rng.usize(..sim.nodes.len()), sim.now);
        let (node, lasts) = (&mut sim.nodes[index], sim.rng.u32(1..25) * SEC);
        let watches = ["", "a", "a", "b", "ab"][sim.rng.usize(..5)];
        match sim.rng.u8(..14) {
            0 => drop(sim.nodes.remove(index)),
            1 => node.stop(now),
            2 => node.cut_until = now + lasts,
            3 => node.paused_until = now + lasts,
            4 => node.deaf_until = now + lasts,
            5 => (node.cursor, node.deaf_until) = (None, now + lasts / 4),
            6 => node.drain_takes = lasts / 2,
            7 => sim.latency = [0, 300, 2500][sim.rng.usize(..3)],
            8 | 9 => node.deafen(watches, now),
            10 => node.ending_takes = lasts,
            11 => sim.take_over(if watches.is_empty() { "lab" } else { "shop" }),
            12 => sim.join_old(layouts[0].0, layouts[0].1),
            _ => sim.join(layouts[0].0, layouts[0].1),
        }
        let wait = sim.rng.f32() * 8.0;
        sim.run(wait);
    }
    sim.latency = 50;
    for node in &mut sim.nodes {
        node.deafen("", sim.now);
        if node.replica.me.takes_over {
            node.stop(sim.now);
        }
    }
    sim.join(layouts[0].0, layouts[0].1);
    sim.run(70.0);
}

#[test]
fn no_shard_has_two_workers_and_shares_become_fair() {
    for seed in 0..40 {
        let (mut sim, shards) = (Sim::new(seed), [1, 2, 5, 7][seed as usize % 4]);
        storm(&mut sim, &[(shards, "shop")]);
        let shares = sim.shares();
        assert_eq!(shares.iter().sum::<usize>(), shards as usize, "seed {seed}");
        let spread = shares.iter().max().unwrap() - shares.iter().min().unwrap();
        assert!(spread <= 1, "seed {seed}: {shares:?}");
        let members = sim.store.keys().filter(|key| matches!(key, Key::Member(_))).count();
        assert_eq!(members, if shards == 1 { 0 } else { shares.len() }, "seed {seed}");
    }
}

#[test]
fn two_layouts_never_work_at_once_and_one_prevails() {
    for seed in 0..60 {
        let mut sim = Sim::new(seed);
        sim.latency = seed % 3 * 400;
        storm(&mut sim, &[(3, "shop"), (1, "shop"), (5, "shop"), (3, "lab")]);
        let winner = sim.nodes.iter().find(|node| !node.working.is_empty()).unwrap();
        let layout = &winner.replica.me.layout;
        assert_eq!(sim.shares().iter().sum::<usize>(), layout.shards as usize, "seed {seed}");
        for node in &sim.nodes {
            let complains = node.replica.rival(sim.now).is_some();
            assert_eq!(complains, node.replica.me.layout != *layout, "seed {seed}");
        }
    }
}

#[test]
fn takeover_takes_a_second_after_a_stop_and_seventeen_after_a_kill() {
    for (seed, shards) in [(1, 1), (2, 1), (3, 12), (4, 12)] {
        let mut sim = settled(seed, 3, shards);
        sim.nodes[0].stop(sim.now);
        sim.run(1.0);
        assert_eq!((sim.nodes.len(), sim.shares().iter().sum::<usize>()), (2, shards as usize));

        let victim = sim.nodes.iter().position(|node| !node.working.is_empty()).unwrap();
        sim.nodes.remove(victim);
        sim.run(12.0);
        assert!(sim.shares()[0] < shards as usize);
        sim.run(5.0);
        assert_eq!(sim.shares(), [shards as usize]);
    }
}

#[test]
fn idle_replicas_write_once_per_lease_and_retry_period() {
    for (shards, expected) in [(1, [30, 0, 0]), (12, [150; 3])] {
        let mut sim = settled(0, 3, shards);
        sim.nodes.iter_mut().for_each(|node| node.writes = 0);
        sim.run(60.0);
        assert_eq!(sim.nodes.iter().map(|node| node.writes).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_drain_that_times_out_is_followed_by_a_margin() {
    let mut sim = settled(0, 1, 2);
    sim.nodes[0].drain_takes = 60 * SEC;
    sim.join(2, "shop");
    for (wait, shares) in [(11.5, [2, 0]), (1.5, [1, 0]), (3.5, [1, 0]), (1.5, [1, 1])] {
        sim.run(wait);
        assert_eq!(sim.shares(), shares);
    }
}

#[test]
fn a_stop_is_bounded_when_the_server_is_unreachable() {
    let mut sim = settled(0, 1, 4);
    sim.nodes[0].cut_until = sim.now + 600 * SEC;
    sim.nodes[0].stop(sim.now);
    sim.run(7.0);
    assert!(sim.nodes.is_empty());
}

#[test]
fn shards_of_a_dead_layout_are_cleared_for_later_replicas() {
    let mut sim = settled(0, 1, 4);
    sim.nodes.clear();
    sim.join(1, "shop");
    sim.run(17.0);
    sim.join(1, "shop");
    sim.run(1.0);
    assert_eq!(sim.shares(), [1, 0]);
    assert!(sim.nodes[1].replica.rival(sim.now).is_none());
}

#[test]
fn a_deleted_lease_stays_with_its_holder() {
    let mut sim = settled(0, 2, 1);
    sim.store.clear();
    for node in &mut sim.nodes {
        node.replica.on_news(News::Deleted(Key::Shard(0)), sim.now);
    }
    // The standby would be first to create it anew.
    sim.nodes[0].paused_until = sim.now + 3 * SEC;
    sim.nodes[1].cursor = None;
    sim.run(30.0);
    assert_eq!((sim.shares(), sim.store.len()), (vec![1, 0], 1));
}

#[test]
fn a_lease_that_a_restore_frees_is_not_taken_from_under_its_worker() {
    let mut sim = settled(0, 2, 1);
    let record = sim.store.get_mut(&Key::Shard(0)).unwrap();
    (record.version, record.holder) = ("1".into(), None);
    sim.nodes[0].cut_until = sim.now + 600 * SEC;
    sim.nodes[1].replica.on_news(News::RolledBack, sim.now);
    sim.nodes[1].cursor = None;
    sim.run(17.0);
    assert_eq!(sim.shares(), [0, 1]);
}

#[test]
fn a_replica_that_cannot_watch_is_given_no_more_shards() {
    let mut sim = settled(0, 2, 4);
    sim.nodes[1].replica.set_following(false);
    sim.nodes[1].deaf_until = sim.now + 600 * SEC;
    sim.nodes.remove(0);
    sim.join(4, "shop");
    sim.run(40.0);
    let members = sim.nodes[1].replica.members(sim.now).len();
    assert_eq!((members, sim.shares().iter().sum::<usize>()), (1, 4));
}
