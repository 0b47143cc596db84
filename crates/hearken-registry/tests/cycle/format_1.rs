//! Objects that carry state of format 1, and what that state means to every build.
//!
//! The files in `format_1/` stand for objects in users' clusters. Add to them, and never edit one.

use hearken_registry::{Cause::*, Handler, Presence};
use serde_json::{Value, json};

use crate::world::{World, following, handler, labelled};

/// A new process that meets the object a second after the times in the files begin.
fn meet(object: &str, handlers: impl IntoIterator<Item = Handler<()>>) -> World {
    let mut world = World::new(handlers);
    world.object = serde_json::from_str(object).unwrap();
    world.now = "2026-01-01T10:00:01Z".parse().unwrap();
    world
}

#[test]
fn each_handler_goes_on_from_its_own_baseline() {
    let mut leave = handler(Leave, "l");
    leave.filter.label("stay", "yes");
    let handlers = [
        handler(Create, "c"),
        labelled(Create, "off"),
        handler(Update, "u"),
        handler(Update, "behind"),
        following(Field, "f", "spec.size"),
        following(Field, "absent", "spec.spare"),
        leave,
    ];
    let mut world = meet(include_str!("format_1/baselines.json"), handlers);
    assert_eq!(world.run(), "behind 1>2");
    world.patch(json!({ "spec": { "size": 3, "spare": 7 } }));
    assert_eq!(world.run(), "u 2>3, behind 2>3, f 2>3, absent 7");
    world.patch(json!({ "metadata": { "labels": { "on": "yes", "stay": null } } }));
    assert_eq!(world.run(), "off 3, l 3, u 3>3, behind 3>3");
}

#[test]
fn a_digest_tells_whether_the_object_has_changed() {
    // The second is cluster-scoped, and salted with the uid that it had before a restore.
    for object in [include_str!("format_1/secret.json"), include_str!("format_1/restored.json")] {
        let world = || meet(object, [handler(Create, "c"), handler(Update, "u")]);
        assert_eq!(world().run(), "");
        assert_eq!(world().resize(2).run(), "u ?>2");
    }
}

#[test]
fn a_retry_keeps_its_time_its_count_and_its_idempotency_key() {
    let handlers = [following(Update, "u", "spec.size")];
    let mut world = meet(include_str!("format_1/retrying.json"), handlers);
    assert_eq!(world.run(), "");
    assert_eq!(world.decide().wake_at.unwrap().to_string(), "2026-01-01T10:00:03Z");

    let call = world.wait(2).next_call().unwrap();
    assert_eq!(call.failures(), 2);
    assert_eq!(call.since().to_string(), "2026-01-01T10:00:00Z");
    assert_eq!(call.idempotency_key(), "N45dvLrkKszkkr6HVxwMeg");
    assert_eq!(world.run(), "u 1>2");
}

#[test]
fn finished_steps_keep_their_results_and_outdated_ones_cause_another_round() {
    let mut world = meet(include_str!("format_1/steps.json"), [handler(Update, "u")]);
    let call = world.next_call().unwrap();
    assert_eq!(json!(call.steps()), json!({ "disk": { "id": "d-7" }, "dns": null }));
    assert_eq!(world.run(), "u 1>3, u 1>3");
}

#[test]
fn a_handler_that_gave_up_waits_for_an_edit_or_a_request() {
    let world = || meet(include_str!("format_1/given_up.json"), [handler(Create, "c")]);
    assert_eq!(world().wait(86_400).run(), "");
    assert_eq!(world().resize(2).run(), "c 2");
    assert_eq!(world().annotate("op.io/hearken-retry", "second").run(), "c 1");
    assert_eq!(world().annotate("op.io/hearken-pause", "true").resize(2).run(), "");
}

#[test]
fn what_a_later_build_added_is_written_back() {
    let mut world = meet(include_str!("format_1/unknown_fields.json"), [handler(Update, "u")]);
    assert_eq!(world.resize(2).run(), "u 1>2");

    let state: Value = serde_json::from_str(world.state()).unwrap();
    let (known, novel) = (&state["handlers"]["update/u"], &state["handlers"]["novel/x"]);
    let kept = [&state["later"], &known["later"], &novel["progress"]["later"]];
    assert_eq!(json!(kept), json!([[1], 2, 3]));
    let baseline = &state["baselines"][novel["baseline"].as_u64().unwrap() as usize];
    assert_eq!(baseline["value"], json!({ "spec": { "size": 1 } }));
    assert_eq!(state["serial"], 4);
}

#[test]
fn a_deletion_is_finished_and_only_our_finalizer_comes_off() {
    let handlers = [handler(Delete, "first"), handler(Delete, "second")];
    let mut world = meet(include_str!("format_1/deleting.json"), handlers);
    assert_eq!(world.run(), "second 1");
    assert_eq!(world.object["metadata"]["finalizers"], json!(["other.io/keep"]));
}

#[test]
fn a_replica_set_has_its_state_under_a_key_of_its_own() {
    let handlers = [handler(Create, "c"), handler(Resume, "r")];
    let mut world = meet(include_str!("format_1/replica_set.json"), handlers);
    assert_eq!(world.resize(1).run(), "r 1");
}

#[test]
fn the_epoch_is_part_of_the_key_and_a_copy_stays_one() {
    let mut world = meet(include_str!("format_1/returned_copy.json"), [labelled(Create, "c")]);
    let call = world.next_call().unwrap();
    assert_eq!((call.idempotency_key().as_str(), call.is_copy()), ("sdGw4q6EI61-dvQwDi2aMA", true));
}

#[test]
fn an_object_that_has_left_is_owed_the_delete_handlers_that_are_not_idle() {
    let handlers = [labelled(Delete, "owed"), labelled(Delete, "never")];
    let mut world = meet(include_str!("format_1/left.json"), handlers);
    (world.scope, world.presence) = (Some("team-*"), Presence::OutOfScope);
    assert_eq!((world.run(), world.writes), (String::new(), 0));
    assert_eq!((world.delete().run(), world.is_held()), ("owed 1".into(), false));
}

#[test]
fn only_a_record_that_names_its_generation_can_be_found_to_be_put_back() {
    for (object, calls) in [
        (include_str!("format_1/put_back.json"), "u ?>1"),
        (include_str!("format_1/restored.json"), ""),
    ] {
        let mut world = meet(object, [handler(Update, "u")]);
        world.overwritten = true;
        assert_eq!(world.run(), calls);
    }
}

#[test]
fn the_later_record_counts_in_either_place_and_with_either_setting() {
    for object in [
        include_str!("format_1/in_status.json"),
        include_str!("format_1/later_in_status.json"),
        include_str!("format_1/later_in_annotation.json"),
    ] {
        for in_status in [false, true] {
            let mut world = meet(object, [handler(Create, "c"), handler(Update, "u")]);
            assert_eq!(world.keep_in_status(in_status).run(), "");
            assert_eq!(world.places(), if in_status { "status" } else { "annotation" });
            assert_eq!(world.restart().resize(3).run(), "u 2>3");
        }
    }
}
