//! Timers and reconcilers.

use std::time::Duration;

use hearken_registry::{Cause::*, Outcome, Schedule};
use serde_json::json;

use crate::world::{World, handler};

const fn seconds(seconds: u64) -> Option<Duration> {
    Some(Duration::from_secs(seconds))
}

/// The seconds, out of the first 30, at which a timer starts a call that lasts 2 s.
fn ticks(schedule: impl FnOnce(&mut Schedule), edits_at: &[i64]) -> Vec<i64> {
    let mut timer = handler(Timer, "t");
    schedule(&mut timer.schedule);
    let mut world = World::new([timer]);
    let mut starts = Vec::new();
    while let second @ ..30 = world.now.as_second() {
        if edits_at.contains(&second) {
            world.resize(second);
        }
        match world.next_call() {
            Some(call) => {
                starts.push(second);
                world.wait(2).finish(&call, &Outcome::done());
            }
            None => _ = world.wait(1),
        }
    }
    assert_eq!(world.writes, 0, "a timer stores nothing");
    starts
}

#[test]
fn timers_keep_their_schedules() {
    assert_eq!(ticks(|_| {}, &[9]), [0]);
    assert_eq!(ticks(|s| s.interval = seconds(10), &[]), [0, 12, 24]);
    assert_eq!(ticks(|s| (s.interval, s.sharp) = (seconds(10), true), &[]), [0, 10, 20]);
    assert_eq!(
        ticks(|s| (s.interval, s.initial_delay) = (seconds(10), Duration::from_secs(5)), &[]),
        [5, 17, 29]
    );
    assert_eq!(ticks(|s| s.idle = seconds(5), &[3, 15]), [8, 20]);
    assert_eq!(ticks(|s| (s.interval, s.idle) = (seconds(10), seconds(5)), &[15]), [5, 20]);
}

#[test]
fn a_reconciler_runs_for_every_change_but_its_own_writes() {
    let mut world = World::new([handler(Reconcile, "r"), handler(Cleanup, "r")]);
    assert_eq!((world.run(), world.writes, world.state()), ("r 1".into(), 1, ""));
    world.write(json!({ "status": { "ours": 1 } }));
    assert_eq!(world.run(), "");
    assert_eq!(world.patch(json!({ "status": { "theirs": 1 } })).run(), "r 1");
    world.tracker.wake(&world.set, 0);
    assert_eq!(world.run(), "r 1");
    assert_eq!((world.delete().run(), world.is_held()), ("r 1".into(), false));
}

#[test]
fn a_failing_reconciler_backs_off_whatever_happens_to_the_status() {
    let mut world = World::new([handler(Reconcile, "r")]);
    world.failing = vec!["r"];
    assert_eq!(world.run(), "r 1!");
    assert_eq!(world.patch(json!({ "status": { "attempt": 1 } })).run(), "");
    assert_eq!(world.wait(1).run(), "r 1!");
    assert_eq!(world.resize(2).run(), "r 2!");
}

#[test]
fn a_requeue_comes_due() {
    let mut world = World::new([handler(Reconcile, "r")]);
    let call = world.next_call().unwrap();
    world.finish(&call, &Outcome::Done { requeue: seconds(5) });
    assert_eq!(world.decide().wake_at.map(|at| at.as_second()), Some(5));
    assert_eq!([world.wait(4).run(), world.wait(1).run(), world.wait(99).run()], ["", "r 1", ""]);
}

fn waiting() -> Outcome {
    Outcome::Waiting { message: "for it".into(), delay: Duration::from_secs(600) }
}

#[test]
fn a_wake_up_during_a_call_that_gives_up_causes_one_more() {
    let mut world = World::new([handler(Reconcile, "r")]);
    let call = world.next_call().unwrap();
    world.tracker.wake(&world.set, 0);
    world.finish(&call, &Outcome::Permanent { message: "no".into() });
    assert_eq!([world.run(), world.run()], ["r 1", ""]);
}

#[test]
fn a_wait_ends_with_a_change_of_status_or_a_wake_up_for_a_cleanup_too() {
    let mut world = World::new([handler(Reconcile, "r"), handler(Cleanup, "r")]);
    for _ in ["reconciler", "cleanup"] {
        for signalled in [false, true] {
            let call = world.next_call().unwrap();
            world.finish(&call, &waiting());
            assert_eq!(world.run(), "");
            match signalled {
                true => world.tracker.wake(&world.set, 0),
                false => _ = world.patch(json!({ "status": { "at": world.writes } })),
            }
        }
        assert!(world.next_call().is_some());
        world.delete();
    }
}

#[test]
fn only_a_reconcilers_own_writes_pass_it_by() {
    let mut world = World::new([handler(Reconcile, "r"), handler(Timer, "t")]);
    assert_eq!(world.run(), "r 1, t 1");
    for (author, calls) in [(0, ""), (1, "r 2")] {
        let from = world.current();
        let to = world.resize(2).current();
        world.tracker.wrote(from.version(), to.version(), Some(author));
        assert_eq!(world.run(), calls);
    }
}

#[test]
fn a_reconciler_whose_step_missed_an_edit_goes_round_again() {
    let mut world = World::new([handler(Reconcile, "r")]);
    let call = world.next_call().unwrap();
    world.tracker.finish_step(&world.set, &call, "first", json!(1));
    world.finish(&call, &waiting());
    assert_eq!(world.resize(2).run(), "r 2, r 2");
}

#[test]
fn for_a_reconciler_the_same_spec_is_the_same_work() {
    let mut world = World::new([handler(Reconcile, "r")]);
    let key = |world: &mut World| world.next_call().unwrap().idempotency_key();
    let first = key(&mut world);
    world.run();
    assert_eq!(key(world.wait(9).restart().label(true)), first);
    assert_ne!(key(world.resize(2)), first);
}
