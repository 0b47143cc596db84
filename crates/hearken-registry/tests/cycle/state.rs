//! What is stored, and what happens when somebody meddles with it.

use hearken_registry::{Cause::*, Situation};
use serde_json::{Value, json};

use crate::world::{STATE, World, handler};

fn handled() -> World {
    let mut world = World::new([handler(Create, "c"), handler(Update, "u"), handler(Resume, "r")]);
    assert_eq!(world.run(), "c 1");
    world
}

#[test]
fn format_1_is_read_and_written_exactly() {
    let stored = concat!(
        r#"{"format":1,"serial":1,"object":{"kind":"Widget","namespace":"ns","name":"a","uid":"1","#,
        r#""version":"v1"},"generation":0,"handlers":{"create/c":{"runs":1,"done":true},"update/u":{"baseline":0}},"#,
        r#""baselines":[{"value":{"spec":{"size":1}}}]}"#,
    );
    assert_eq!(handled().state(), stored);
    assert_eq!(handled().annotate(STATE, stored).resize(2).restart().run(), "r 2, u 1>2");
}

#[test]
fn unknown_ids_and_fields_survive_a_rewrite() {
    let mut world = handled();
    let mut state: Value = serde_json::from_str(world.state()).unwrap();
    state["later"] = json!([1]);
    state["handlers"]["update/u"]["later"] = json!(2);
    state["handlers"]["novel/x"] = json!({ "baseline": 0, "progress": { "on": "", "later": 3 } });
    world.annotate(STATE, state.to_string()).restart().resize(2).run();

    let after: Value = serde_json::from_str(world.state()).unwrap();
    assert_eq!(
        (&after["later"], &after["handlers"]["update/u"]["later"]),
        (&json!([1]), &json!(2))
    );
    let novel = &after["handlers"]["novel/x"];
    assert_eq!(novel["progress"]["later"], 3);
    let baseline = &after["baselines"][novel["baseline"].as_u64().unwrap() as usize];
    assert_eq!(baseline["value"]["spec"]["size"], 1);
}

#[test]
fn memory_wins_over_missing_or_stale_state() {
    let mut world = handled();
    let stale = world.state().to_owned();
    assert_eq!(world.annotate(STATE, ()).resize(2).run(), "u 1>2");
    assert_eq!(world.annotate(STATE, stale).resize(1).run(), "u 2>1");
}

#[test]
fn an_unloaded_tracker_takes_its_record_back_from_the_same_version() {
    let mut world = handled();
    let version = world.current();
    assert!(world.tracker.unload(&world.set, &version));
    assert!(!world.tracker.is_blank());
    world.annotate(STATE, ()).resize(2);
    world.tracker.reload(&world.set, &version);
    assert_eq!(world.run(), "u 1>2");
}

#[test]
fn a_copy_is_new_and_knows_it_and_only_a_marked_backup_resumes() {
    let moved = |metadata: Value| {
        let mut world = handled();
        world.patch(json!({ "metadata": metadata })).restart();
        world
    };
    for metadata in [json!({ "name": "b", "uid": "2" }), json!({ "uid": "2" })] {
        let mut world = moved(metadata);
        world.failing = vec!["c"];
        assert_eq!(world.run(), "c 1!");
        assert!(world.restart().wait(1).next_call().unwrap().is_copy());
    }
    for (field, key) in
        [("labels", "velero.io/restore-name"), ("annotations", "op.io/hearken-restored")]
    {
        let mut world = moved(json!({ "uid": "2", field: { key: "yes" } }));
        assert!(world.run().starts_with("r 1"));
    }
}

#[test]
fn an_old_record_that_somebody_put_back_is_not_trusted() {
    let mut world = handled();
    let old = world.state().to_owned();
    world.resize(2).run();
    world.resize(1).annotate(STATE, old).restart().overwritten = true;
    assert_eq!([world.run(), world.restart().run()], ["r 1, u ?>1", "r 1"]);
}

#[test]
fn a_backup_taken_during_a_deletion_is_deleted_anew() {
    let mut world = World::new([handler(Delete, "d")]);
    world.run();
    assert_eq!(world.delete().run(), "d 1");
    world.patch(json!({ "metadata": { "uid": "2", "deletionTimestamp": null } }));
    world.annotate("op.io/hearken-restored", "yes").restart().run();
    assert_eq!(world.delete().run(), "d 1");
}

#[test]
fn after_a_restore_a_handler_goes_from_what_it_last_saw_to_what_was_restored() {
    let mut world = handled();
    let snapshot = world.object.clone();
    world.resize(2).run();
    world.object = snapshot;
    let restored = world.current();
    world.tracker.roll_back(&world.set, &restored);
    assert_eq!(world.run(), "u 2>1");
}

#[test]
fn secrets_and_large_objects_are_stored_as_digests() {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "data": { "k": "marker" } });
    for (patch, large) in [(secret, false), (json!({ "data": "marker".repeat(6000) }), true)] {
        let mut world = World::new([handler(Create, "c"), handler(Update, "u")]);
        world.patch(patch).run();
        assert!(world.state().contains("digest") && !world.state().contains("marker"));
        let version = world.current();
        // Memory holds more than the digest, but a long baseline can be had from the object.
        assert_eq!(world.tracker.unload(&world.set, &version), large);
        world.tracker.reload(&world.set, &version);
        assert_eq!(world.run(), "");
        assert_eq!(world.resize(2).run(), "u 1>2");
        assert_eq!(world.restart().run(), "");
        assert_eq!(world.restart().resize(3).run(), "u ?>3");
    }
}

#[test]
fn state_that_cannot_be_used_parks_the_object_and_says_why() {
    for (state, cause) in [
        ("{", "it is not a JSON object"),
        (r#"{"format":2}"#, "has format 2, which needs a newer build"),
        (r#"{"format":1,"object":7}"#, r#"its field "object" is missing or malformed"#),
    ] {
        let mut world = handled();
        let object = world.annotate(STATE, state).current();
        let parked =
            world.tracker.decide(&world.set, &object, Situation::at(world.now)).unwrap_err();
        assert!(
            parked.to_string().contains(cause) && parked.to_string().contains(STATE),
            "{parked}"
        );
    }
}
