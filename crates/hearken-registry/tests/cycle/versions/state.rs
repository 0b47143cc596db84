//! State that was written under one version, and is read under the other.

use std::sync::Arc;

use hearken_registry::{
    AnnotationStorage, Cause::*, Conversions, Handler, HandlerSet, Kopf, KopfPlace, Storage,
};
use serde_json::{Value, json};

use super::{forgetful, versions};
use crate::world::{STATE, World, following, handler};

fn ours() -> Arc<dyn Storage> {
    Arc::new(AnnotationStorage::new("op.io"))
}

fn storages() -> [Arc<dyn Storage>; 3] {
    let in_status =
        Kopf::compatible().progress_in(KopfPlace::Status).diff_base_in(KopfPlace::Status);
    [ours(), Kopf::compatible().into_storage("op.io"), in_status.into_storage("op.io")]
}

fn handlers(version: &str) -> Vec<Handler<()>> {
    let field = if version == "v1" { "spec.size" } else { "spec.replicas" };
    vec![handler(Create, "c"), handler(Update, "u"), following(Field, "f", field)]
}

fn start(world: &mut World, storage: Arc<dyn Storage>, handlers: Vec<Handler<()>>) {
    let handlers = handlers.into_iter().map(Arc::new).collect();
    world.restart().set = HandlerSet::with_storage("op.io", handlers, storage);
}

fn handled_as_v1(storage: &Arc<dyn Storage>, spec: Value) -> World {
    let mut world = World::new([]);
    start(&mut world, Arc::clone(storage), handlers("v1"));
    world.patch(json!({ "apiVersion": "example.com/v1", "spec": spec }));
    assert_eq!(world.run(), "c 1, f 1");
    world
}

/// Starts a release whose handlers use `version`, and shows it the object in that version.
fn switch(world: &mut World, storage: &Arc<dyn Storage>, version: &str) {
    let conversions = Conversions::from(versions());
    world.object = conversions.convert(&world.object, version).unwrap();
    start(world, storage.converting(&[conversions]), handlers(version));
}

/// Migrates the state, and starts a release that knows only v2.
fn drop_v1(world: &mut World, storage: &Arc<dyn Storage>) {
    let patch = world.set.storage().convert(&world.current()).unwrap();
    world.patch(patch);
    assert_eq!(world.set.storage().convert(&world.current()), None);
    start(world, Arc::clone(storage), handlers("v2"));
}

/// As a release writes it that does not note the version.
fn forget_version(world: &mut World) {
    let state = world.state().replace(r#","version":"v1""#, "").replace(r#","version":"v2""#, "");
    if !state.is_empty() {
        world.annotate(STATE, state);
    }
}

fn replicas(from: i64, to: i64) -> String {
    format!(r#"u {{"spec":{{"replicas":{from}}}}}>{{"spec":{{"replicas":{to}}}}}"#)
}

/// The calls, with only the spec of each whole object.
fn run(world: &mut World) -> String {
    let identity = r#""apiVersion":"example.com/v2","kind":"Widget","metadata":{"name":"a","namespace":"ns","uid":"1"},"#;
    world.run().replace(identity, "")
}

#[test]
fn only_a_real_edit_is_an_update_before_and_after_the_migration() {
    for storage in &storages() {
        for case in 0..8 {
            let [is_edited, is_noted, is_dropped] = [1, 2, 4].map(|bit| case & bit != 0);
            let mut world = handled_as_v1(storage, json!({}));
            if is_edited {
                world.resize(2);
            }
            if !is_noted {
                forget_version(&mut world);
            }
            switch(&mut world, storage, "v2");
            if is_dropped {
                drop_v1(&mut world, storage);
            }
            let writes = world.writes;
            let expected = if is_edited { replicas(1, 2) + ", f 1>2" } else { String::new() };
            assert_eq!(run(&mut world), expected, "{case} {storage:?}");
            assert!(is_edited || world.writes == writes, "an upgrade alone writes nothing");
            assert_eq!(run(world.restart()), "");
        }
    }
}

#[test]
fn unnoted_state_of_the_present_version_is_left_as_it_is() {
    let mut world = handled_as_v1(&ours(), json!({}));
    switch(&mut world, &ours(), "v2");
    drop_v1(&mut world, &ours());
    forget_version(&mut world);
    switch(&mut world, &ours(), "v2");
    world.patch(json!({ "spec": { "replicas": 2 } }));
    assert_eq!(run(&mut world), replicas(1, 2) + ", f 1>2");
}

#[test]
fn a_digest_still_tells_whether_a_large_object_was_edited() {
    let large = json!({ "note": "x".repeat(40_000) });
    let calls = |edit: Value, conversions: Conversions| {
        let mut world = handled_as_v1(&ours(), large.clone());
        forget_version(&mut world);
        switch(&mut world, &ours(), "v2");
        start(
            world.patch(json!({ "spec": edit })),
            ours().converting(&[conversions]),
            handlers("v2"),
        );
        world.next_call().map(|call| call.id().to_owned())
    };
    assert_eq!(calls(json!({}), versions().into()), None);
    assert_eq!(calls(json!({ "replicas": 2 }), versions().into()).unwrap(), "u");
    // v1 cannot show this edit, so it proves nothing that the object is the same there.
    assert_eq!(calls(json!({ "colour": "red" }), forgetful().into()).unwrap(), "u");
}

#[test]
fn a_rollback_goes_on_from_what_the_newer_release_handled() {
    for storage in &storages() {
        let mut world = handled_as_v1(storage, json!({}));
        switch(&mut world, storage, "v2");
        world.patch(json!({ "spec": { "replicas": 2, "colour": "red" } })).run();
        switch(&mut world, storage, "v1");
        assert_eq!(world.run(), "");
        assert_eq!(world.resize(3).restart().run(), "u 2>3, f 2>3");
    }
}

#[test]
fn a_failing_handler_keeps_its_backoff_and_a_finished_one_does_not_repeat() {
    for storage in &storages() {
        for is_dropped in [false, true] {
            let mut world = handled_as_v1(storage, json!({}));
            let two = || vec![handler(Update, "u"), handler(Update, "stuck")];
            start(&mut world, Arc::clone(storage), two());
            world.run();
            world.failing = vec!["stuck"];
            assert_eq!(world.resize(2).run(), "u 1>2, stuck 1>2!");

            switch(&mut world, storage, "v2");
            start(&mut world, storage.converting(&[versions().into()]), two());
            if is_dropped {
                drop_v1(&mut world, storage);
                start(&mut world, Arc::clone(storage), two());
            }
            assert_eq!(world.run(), "", "{storage:?}");
            let call = world.wait(3600).next_call().unwrap();
            assert_eq!((call.id(), call.failures()), ("stuck", 1));
        }
    }
}

#[test]
fn format_1_keeps_a_retry_with_its_key_and_what_gave_up() {
    let meet = |fixture: &str| {
        let mut world = World::new([]);
        world.object = serde_json::from_str(fixture).unwrap();
        world.now = "2026-01-01T10:00:01Z".parse().unwrap();
        switch(&mut world, &ours(), "v2");
        world
    };
    let converting = || ours().converting(&[versions().into()]);
    let mut gave_up = meet(include_str!("../format_1/given_up.json"));
    start(&mut gave_up, converting(), vec![handler(Create, "c")]);
    assert_eq!(gave_up.wait(3600).run(), "");

    let converted = include_str!("../format_1/converted.json");
    for (fixture, storage) in
        [(include_str!("../format_1/retrying.json"), converting()), (converted, ours())]
    {
        let mut world = meet(fixture);
        start(&mut world, storage, vec![following(Update, "u", "spec.replicas")]);
        assert_eq!(world.run(), "");
        let call = world.wait(2).next_call().unwrap();
        assert_eq!((call.failures(), &*call.idempotency_key()), (2, "N45dvLrkKszkkr6HVxwMeg"));

        let edited = world.patch(json!({ "spec": { "replicas": 3 } })).next_call().unwrap();
        assert_ne!(edited.idempotency_key(), call.idempotency_key());
        assert_eq!(world.run(), "u 1>3");
    }
}
