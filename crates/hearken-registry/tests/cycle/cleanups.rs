//! Which delete handlers an object is owed.

use hearken_registry::{Cause::*, Handler, Presence, SetbackKind};
use serde_json::json;

use crate::world::{World, handler, labelled};

fn held(handlers: impl IntoIterator<Item = Handler<()>>) -> World {
    let mut world = World::new(handlers);
    world.label(true).run();
    assert!(world.is_held());
    world
}

#[test]
fn an_object_that_has_left_is_still_cleaned_up() {
    for cause in [Delete, Cleanup] {
        let mut world = held([labelled(cause, "d")]);
        assert_eq!(world.label(false).run(), "");
        assert!(world.is_held() && world.decide().left);
        assert_eq!((world.restart().delete().run(), world.is_held()), ("d 1".into(), false));
    }
}

#[test]
fn a_handler_that_never_matched_is_not_owed() {
    let mut never = handler(Cleanup, "never");
    never.filter.label("never", "yes");
    let mut world = held([labelled(Cleanup, "once"), never, handler(Cleanup, "always")]);
    assert_eq!(world.restart().label(false).delete().run(), "once 1, always 1");
}

#[test]
fn a_crash_in_the_first_call_changes_nothing_about_whom_the_finalizer_is_for() {
    for in_status in [false, true] {
        let (mut leaves, mut never) = (labelled(Delete, "leaves"), handler(Delete, "never"));
        leaves.release_on_leave = true;
        never.filter.label("never", "yes");
        let mut world = World::new([handler(Create, "c"), leaves, never]);
        world.keep_in_status(in_status).label(true).next_call().unwrap();
        assert!(world.is_held());
        assert_eq!((world.restart().label(false).run(), world.is_held()), ("c 1".into(), false));

        let mut world = World::new([handler(Create, "c"), labelled(Delete, "d")]);
        world.keep_in_status(in_status).label(true).run();
        let copy = json!({ "metadata": { "name": "b", "uid": "2", "finalizers": null } });
        world.patch(copy).restart().next_call().unwrap();
        assert_eq!(world.restart().label(false).run(), "c 1");
        assert_eq!(world.delete().run(), "d 1");
    }
}

#[test]
fn the_finalizer_comes_without_a_record_that_only_the_first_call_fills() {
    let mut world = World::new([handler(Create, "c"), handler(Delete, "d")]);
    world.next_call().unwrap();
    assert_eq!((world.is_held(), world.state()), (true, ""));
}

#[test]
fn a_handler_may_ask_to_let_go_of_what_leaves() {
    let mut delete = labelled(Delete, "d");
    delete.release_on_leave = true;
    let mut world = held([delete]);
    assert_eq!(
        (world.label(false).run(), world.is_held(), world.state()),
        (String::new(), false, "")
    );
}

#[test]
fn giving_up_keeps_the_finalizer_unless_the_handler_asks_otherwise() {
    for (cause, release) in [(Delete, false), (Delete, true), (Leave, false), (Leave, true)] {
        let mut limited = labelled(cause, "x");
        (limited.retry.attempts, limited.release_on_give_up) = (Some(1), release);
        let mut world = held([limited, labelled(Cleanup, "other")]);
        world.failing = vec!["x"];
        if cause == Delete { world.delete() } else { world.label(false) }.run();
        assert_eq!(world.is_held(), !release);
        if !release {
            assert_eq!(world.restart().decide().setback.unwrap().kind, SetbackKind::GaveUp);
            world.failing.clear();
            let retry = json!({ "metadata": { "annotations": { "op.io/hearken-retry": "1" } } });
            assert_eq!((world.patch(retry).run(), world.is_held()), ("x 1".into(), false));
        }
    }
}

#[test]
fn an_object_out_of_scope_is_marked_and_let_go_once_somebody_takes_the_mark_off() {
    let mut world = held([labelled(Create, "c"), labelled(Delete, "d")]);
    (world.scope, world.presence) = (Some("team-*"), Presence::OutOfScope);
    world.run();
    assert_eq!(world.set.left_scope(&world.current()), Some("team-*"));
    assert!(world.restart().decide().owes);

    let writes = world.annotate("op.io/hearken-left", ()).writes;
    assert_eq!((world.run(), world.writes, world.decide().owes), (String::new(), writes, false));
}

#[test]
fn whoever_serves_an_object_takes_the_mark_off() {
    let mut world = held([labelled(Delete, "d")]);
    world.annotate("op.io/hearken-left", "team-*").run();
    assert_eq!((world.set.left_scope(&world.current()), world.is_held()), (None, true));
}
