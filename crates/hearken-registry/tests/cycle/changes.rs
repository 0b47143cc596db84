//! Create, update, field, leave and delete handlers.

use hearken_registry::{Cause::*, Outcome, Presence};
use serde_json::json;

use crate::world::{World, following, handler, labelled};

fn basic() -> World {
    let causes = [(Create, "create"), (Update, "update"), (Delete, "delete"), (Resume, "resume")];
    World::new(causes.map(|(cause, id)| handler(cause, id)))
}

#[test]
fn a_life_takes_one_state_write_for_each_call_and_one_for_the_finalizer() {
    let mut world = basic();
    assert_eq!((world.run(), world.writes, world.is_held()), ("create 1".into(), 2, true));
    assert_eq!((world.resize(2).run(), world.writes), ("update 1>2".into(), 3));
    assert_eq!((world.restart().run(), world.writes), ("resume 2".into(), 3));
    assert_eq!(world.patch(json!({ "status": { "a": 1 } })).run(), "");
    assert_eq!(
        (world.delete().run(), world.writes, world.is_held()),
        ("delete 2".into(), 4, false)
    );
    world.presence = Presence::Gone;
    assert_eq!(world.run(), "");
}

#[test]
fn an_edit_during_a_retry_reaches_the_handler_that_had_finished() {
    let mut world = World::new([handler(Update, "a"), handler(Update, "b")]);
    assert_eq!(world.run(), "");
    world.failing = vec!["b"];
    assert_eq!(world.resize(2).run(), "a 1>2, b 1>2!");
    assert_eq!(world.restart().run(), "");
    assert_eq!(world.resize(3).run(), "a 2>3, b 1>3!");
    world.failing.clear();
    assert_eq!(world.wait(1).run(), "b 1>3");
}

#[test]
fn updates_start_from_the_earliest_version_that_a_create_finished_on() {
    let mut world = World::new([handler(Create, "a"), handler(Create, "b"), handler(Update, "u")]);
    world.failing = vec!["a", "b"];
    assert_eq!(world.run(), "a 1!, b 1!");
    world.failing = vec!["b"];
    assert_eq!(world.resize(2).run(), "a 2, b 2!");
    world.failing.clear();
    assert_eq!(world.resize(3).run(), "b 3, u 2>3");
}

#[test]
fn an_edit_that_is_undone_after_a_failed_attempt_is_still_handled() {
    let mut world = basic();
    world.run();
    world.failing = vec!["update"];
    assert_eq!(world.resize(2).run(), "update 1>2!");
    world.failing.clear();
    assert_eq!(world.resize(1).run(), "update 1>1");
}

#[test]
fn giving_up_leaves_a_trace_and_lasts_until_an_edit_or_a_request() {
    let mut create = handler(Create, "c");
    create.retry.attempts = Some(2);
    let mut world = World::new([create]);
    world.failing = vec!["c"];
    assert_eq!(
        [world.run(), world.wait(1).run(), world.wait(999).restart().run()],
        ["c 1!", "c 1!", ""]
    );
    assert!(world.state().contains(r#""message":"boom","gaveUp":true"#), "{}", world.state());
    world.failing.clear();
    assert_eq!(world.annotate("op.io/hearken-retry", "1").run(), "c 1");
    assert!(!world.state().contains("boom"));
}

#[test]
fn a_new_id_replays_nothing_and_an_object_that_begins_to_match_is_created() {
    let mut world = World::new([handler(Create, "c")]);
    world.run();
    let new = [
        handler(Create, "new"),
        handler(Update, "u"),
        labelled(Create, "l"),
        labelled(Update, "l"),
    ];
    assert_eq!(world.deploy(new).run(), "");
    assert_eq!(world.label(true).run(), "l 1, u 1>1");
    assert_eq!(world.resize(2).run(), "u 1>2, l 1>2");
}

#[test]
fn a_field_handler_follows_its_path_for_itself_only() {
    let mut ready = following(Update, "ready", "status.phase");
    ready.new = Some("Ready".into());
    let mut world =
        World::new([following(Field, "size", "spec.size"), handler(Update, "u"), ready]);
    assert_eq!(world.run(), "size 1");
    let mut phase = |phase| world.patch(json!({ "status": { "phase": phase } })).run();
    assert_eq!([phase("Pending"), phase("Ready")], ["", r#"ready "Pending">"Ready""#]);
    assert_eq!(
        world.patch(json!({ "spec": { "size": null, "other": 1 } })).run().get(..9),
        Some("size 1>-,")
    );
}

#[test]
fn leaving_releases_the_object_without_a_delete_call() {
    let mut world =
        World::new([labelled(Create, "c"), labelled(Delete, "d"), labelled(Leave, "l")]);
    assert_eq!((world.run(), world.writes), (String::new(), 0));
    assert_eq!(world.label(true).run(), "c 1");
    assert_eq!(world.label(false).restart().run(), "l 1");
    assert_eq!((world.is_held(), world.state()), (false, ""));
    assert!(world.tracker.is_blank());
    assert_eq!(world.label(true).run(), "c 1");
}

#[test]
fn other_finalizers_stay_and_a_failing_delete_holds_ours() {
    let mut world = basic();
    world.patch(json!({ "metadata": { "finalizers": ["a.io/x"] } })).run();
    world.failing = vec!["delete"];
    assert_eq!((world.delete().run(), world.is_held()), ("delete 1!".into(), true));
    world.failing.clear();
    assert_eq!(world.wait(1).run(), "delete 1");
    assert_eq!(world.object["metadata"]["finalizers"], json!(["a.io/x"]));
    assert_eq!(world.restart().run(), "");
}

#[test]
fn a_paused_object_is_left_alone_until_it_is_resumed() {
    let mut world = basic();
    world.run();
    assert_eq!(world.annotate("op.io/hearken-pause", "true").resize(2).run(), "");
    assert_eq!(world.annotate("op.io/hearken-pause", ()).run(), "update 1>2");
}

#[test]
fn a_finished_step_survives_a_crash_and_an_edit_sends_the_handler_round_again() {
    let mut world = World::new([handler(Update, "u")]);
    world.run();
    let call = world.resize(2).next_call().unwrap();
    world.tracker.finish_step(&world.set, &call, "first", json!(7));
    world.next_call();

    let call = world.restart().resize(3).next_call().unwrap();
    assert_eq!(call.steps()["first"], 7);
    world.finish(&call, &Outcome::done());
    assert!(world.next_call().unwrap().steps().is_empty());
    assert_eq!(world.run(), "u 1>3");
}

#[test]
fn the_idempotency_key_is_the_same_only_for_the_same_work() {
    let mut world = basic();
    world.run();
    let first = world.resize(2).next_call().unwrap().idempotency_key();
    world.restart().patch(json!({ "status": {} }));
    let repeated = world.decide().calls.pop().unwrap();
    assert_eq!((repeated.cause, repeated.idempotency_key()), (Update, first.clone()));
    world.run();
    world.resize(1).run();
    assert_ne!(world.resize(2).next_call().unwrap().idempotency_key(), first);
}

#[test]
fn an_update_handler_sees_the_edit_that_makes_it_match() {
    let mut two = following(Update, "u", "spec.size");
    two.filter.field("spec.size".parse().unwrap(), 2);
    let mut world = World::new([two]);
    let calls = [1, 2, 3, 2].map(|size| world.restart().resize(size).run());
    assert_eq!(calls, ["", "u 1>2", "", "u 3>2"]);

    let mut world = World::new([labelled(Update, "u")]);
    assert_eq!((world.run(), world.writes), (String::new(), 0));
    assert_eq!(world.label(true).resize(2).run(), "u 1>2");
}

#[test]
fn an_object_that_returns_is_new_work_and_a_crash_is_not() {
    let mut world = World::new([labelled(Create, "c")]);
    let key = |world: &mut World| world.next_call().unwrap().idempotency_key();
    let first = key(world.label(true));
    assert_eq!(key(world.restart().patch(json!({ "status": {} }))), first);
    world.run();
    world.label(false).run();
    assert_ne!(key(world.label(true)), first);
}
