//! State in the status.

use hearken_registry::{
    AnnotationStorage, Cause::*, Outcome, Presence, Situation, Storage as _, Tracker,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::world::{STATE, World, following, handler, in_status, labelled};

fn world() -> World {
    let mut world = World::new([handler(Create, "c"), handler(Update, "u"), handler(Delete, "d")]);
    world.keep_in_status(true);
    world
}

/// Makes the next call, and writes its status and its record as one.
fn call_with_status(world: &mut World) {
    let call = world.next_call().unwrap();
    let mut patch = world.tracker.state_after(&world.set, &call, &world.current()).unwrap();
    patch["status"]["by"] = call.id().into();
    world.patch(patch).writes += 1;
    world.finish(&call, &Outcome::done());
    world.tracker.saved_in(&world.set, &world.current());
}

#[test]
fn a_creation_is_two_writes_an_update_one_and_a_deletion_one() {
    let mut world = world();
    call_with_status(&mut world);
    assert_eq!((world.run(), world.writes, world.places()), (String::new(), 2, "status"));
    call_with_status(world.resize(2));
    assert_eq!((world.run(), world.writes), (String::new(), 3));
    assert_eq!((world.restart().run(), world.writes), (String::new(), 3));
    assert_eq!((world.delete().run(), world.writes), ("d 2".into(), 4));
    assert!(!world.is_held() && !world.tracker.has_unsaved_results());
}

#[test]
fn a_record_does_not_go_with_the_status_over_one_that_it_has_not_read() {
    let mut world = world();
    let call = world.next_call().unwrap();
    let ours = std::mem::take(&mut world.tracker);
    assert_eq!(world.run(), "c 1");
    assert_eq!(ours.state_after(&world.set, &call, &world.current()), None);
}

#[test]
fn a_record_that_the_status_does_not_take_is_in_the_annotation_until_it_does() {
    let mut world = world();
    world.prunes = true;
    assert_eq!((world.run(), world.places()), ("c 1".into(), "annotation"));
    let (state, writes) = (world.state().to_owned(), world.writes);
    assert_eq!(world.restart().run(), "");
    assert_eq!((world.state(), world.writes), (&*state, writes + 1), "it tries once to move it");

    world.prunes = false;
    assert_eq!(world.resize(2).run(), "u 1>2");
    assert_eq!((world.resize(3).run(), world.places()), ("u 2>3".into(), "status"));
}

#[test]
fn a_record_that_is_dropped_from_the_status_stays_out_of_it() {
    let mut world = world();
    assert_eq!(world.run(), "c 1");
    assert!(world.patch(json!({ "status": null })).decide().dropped_from_status);
    assert!(!world.decide().dropped_from_status);
    assert_eq!((world.run(), world.places()), (String::new(), "annotation"));
    assert_eq!((world.resize(2).run(), world.places()), ("u 1>2".into(), "annotation"));
    assert_eq!((world.restart().run(), world.places()), (String::new(), "status"));
}

#[test]
fn a_deletion_that_another_finalizer_outlasts_is_recorded() {
    let mut world = world();
    world.patch(json!({ "metadata": { "finalizers": ["other.io/keep"] } }));
    assert_eq!((world.run(), world.delete().run()), ("c 1".into(), "d 1".into()));
    assert_eq!((world.restart().run(), world.is_held()), (String::new(), false));
    world.presence = Presence::Gone;
    assert_eq!(world.run(), "");
}

#[test]
fn two_processes_that_disagree_about_the_place_come_to_rest() {
    let (mut one, mut other) = (world(), world());
    other.keep_in_status(false);
    assert_eq!(one.run(), "c 1");
    let mut writes = Vec::new();
    for _ in 0..4 {
        other.object = one.object.clone();
        assert_eq!(other.run(), "");
        one.object = other.object.clone();
        assert_eq!(one.run(), "");
        writes.push(one.writes + other.writes);
    }
    assert_eq!(writes[1], writes[3], "{writes:?}");
}

#[test]
fn an_object_that_leaves_keeps_no_state_and_no_empty_status() {
    let mut world = World::new([labelled(Create, "c")]);
    assert_eq!(world.keep_in_status(true).label(true).run(), "c 1");
    assert_eq!(world.places(), "status");
    assert_eq!(world.label(false).run(), "");
    assert_eq!(world.object.get("status"), None);
}

#[test]
fn the_record_is_no_change_to_a_handler_that_follows_the_status() {
    let mut world = World::new([following(Field, "f", "status")]);
    assert_eq!(world.keep_in_status(true).run(), "");
    world.patch(json!({ "status": { "phase": "up" } }));
    assert_eq!(world.run(), r#"f {"phase":"up"}"#);
}

#[test]
fn a_type_needs_no_room_for_the_record() {
    #[derive(Deserialize)]
    struct Widget {
        status: Option<Status>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Status {
        phase: String,
    }
    let phase = |world: &World| {
        let widget = world.current().decode::<Widget>().unwrap();
        widget.status.as_ref().map(|status| status.phase.clone())
    };
    let mut world = world();
    assert_eq!((world.run(), phase(&world)), ("c 1".into(), None));
    assert_eq!(phase(world.patch(json!({ "status": { STATE: null } }))), None);
    world.patch(json!({ "status": { STATE: "" } }));
    assert_eq!(phase(world.patch(json!({ "status": { "phase": "up" } }))).unwrap(), "up");
}

#[test]
fn an_object_whose_record_is_hidden_is_parked_but_a_copy_of_it_is_new() {
    let owned = json!({ "f:status": { format!("f:{STATE}"): {} } });
    let managed =
        json!([{ "manager": "op.io/c", "time": "2026-01-01T10:00:05Z", "fieldsV1": owned }]);
    let (managed, mut world) = (managed.to_string(), world());
    let mut decide = |created: &str| {
        world.patch(json!({ "metadata": { "creationTimestamp": created } }));
        let mut situation = Situation::at(world.now);
        situation.managed_fields = &managed;
        Tracker::default().decide(&world.set, &world.current(), situation).map(drop)
    };
    let parked = decide("2026-01-01T10:00:00Z").unwrap_err().to_string();
    assert!(parked.contains("is hidden, as the CRD has lost that field"), "{parked}");
    assert!(decide("2026-01-02T00:00:00Z").is_ok());
}

#[test]
fn a_crd_gets_the_field_if_it_is_used_or_would_be_pruned() {
    let declared = |schema: &Value, on: bool| {
        let version = json!({ "schema": { "openAPIV3Schema": schema } });
        let spec = json!({ "group": "x.io", "names": { "kind": "Widget" }, "versions": [version] });
        let mut crd = json!({ "spec": spec });
        match on {
            true => in_status("x.io").declare_in(&mut crd),
            false => AnnotationStorage::new("op.io").declare_in(&mut crd),
        }
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"].take()
    };
    let open = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let with_status = |status| json!({ "type": "object", "properties": { "status": status } });
    let closed = with_status(json!({ "type": "object", "properties": { "size": {} } }));
    let map =
        with_status(json!({ "type": "object", "additionalProperties": { "type": "string" } }));
    for (schema, expected) in [
        (&closed, [true, true]),
        (&json!({ "type": "object" }), [true, true]),
        (&open, [false, true]),
        (&with_status(open.clone()), [false, true]),
        (&map, [false, false]),
    ] {
        let has_it = |on| declared(schema, on)["properties"][STATE]["type"] == "string";
        assert_eq!([false, true].map(has_it), expected, "{schema}");
    }
    assert_eq!(declared(&closed, true)["properties"]["size"], json!({}));
    assert_eq!(declared(&open, true)["x-kubernetes-preserve-unknown-fields"], true);
}
