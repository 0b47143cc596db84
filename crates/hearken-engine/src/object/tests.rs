//! The machine's answers, step by step. The simulation runs it against everything else.

use std::sync::Arc;

use hearken_registry::{Cause, DecodeError, Filter, Handler, HandlerSet, Kind, Outcome};
use hearken_watch::RawObject;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_core::ApiResource;
use serde_json::{Value, json};

use super::*;
use crate::model::{Failure, KindId, Next, Notice, Patch, Reach, Reason, Reply, Verify, Wait};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

impl Code for () {
    fn fits(&self, _: &Object) -> Result<(), DecodeError> {
        Ok(())
    }

    fn has_hook(&self) -> bool {
        false
    }

    fn is_read(&self) -> bool {
        false
    }
}

/// One object on a server that takes every write, unless it is told to fail them.
struct Scene {
    kind: Served<()>,
    life: Lifecycle,
    json: Value,
    failure: Option<Failure>,
    outcome: Outcome,
    served: bool,
}

impl Scene {
    /// The handlers ask for the label `on`, which the object has.
    fn new(causes: &[Cause]) -> Self {
        let mut selector = Filter::default();
        selector.label("on", "yes");
        let handlers = causes.iter().map(|cause| {
            let mut handler = Handler::new(Kind::named("maps"), *cause, cause.as_str(), ());
            handler.filter = selector.clone();
            Arc::new(handler)
        });
        let kind = Served {
            id: KindId(0),
            operator: "op.io".into(),
            label: "maps".into(),
            resource: ApiResource::erase::<ConfigMap>(&()),
            namespaced: true,
            set: HandlerSet::new("op.io", handlers.collect()),
            sinks: Vec::new(),
            selector: selector.clone(),
            place: Filter::default(),
            given: false,
            scope: None,
        };
        let metadata =
            json!({ "name": "a", "uid": "1", "resourceVersion": "1", "labels": { "on": "yes" } });
        let json = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata });
        Self {
            kind,
            life: Lifecycle::new(raw(&json)),
            json,
            failure: None,
            outcome: Outcome::done(),
            served: true,
        }
    }

    /// Changes the object, and gives what the watch would say.
    fn edit(&mut self, patch: Value) -> Input {
        apply(&mut self.json, patch);
        Input::Noticed(match self.json["metadata"]["labels"]["on"].is_null() {
            true => Notice::Missing { last: Some(raw(&self.json)), deleted: false },
            false => Notice::Version { raw: raw(&self.json), listed: true },
        })
    }

    /// Runs a turn, in which each call sets the status. Gives its steps, and its wait unless it forgot.
    fn turn(&mut self, input: impl Into<Option<Input>>) -> (String, Option<Wait>) {
        let mut machine = Machine::new(&self.kind, &mut self.life, Class::Fresh);
        let (mut input, mut steps) = (input.into(), Vec::new());
        loop {
            input = Some(match machine.step(input, Conditions::default(), NOW) {
                Step::Request(Request::Read) => {
                    steps.push("read".to_owned());
                    Input::Replied(if self.served {
                        Reply::Object(raw(&self.json))
                    } else {
                        Reply::Unserved
                    })
                }
                Step::Request(Request::Write { patch: Patch::Merge(patch), status, .. }) => {
                    steps.push(if status { "status" } else { "state" }.to_owned());
                    Input::Replied(
                        self.failure.clone().filter(|_| status).map(Reply::Failed).unwrap_or_else(
                            || {
                                apply(&mut self.json, patch);
                                Reply::Object(raw(&self.json))
                            },
                        ),
                    )
                }
                Step::Call(Invocation { call, .. }) => {
                    steps.push(call.id().to_owned());
                    let (mut edits, status) = (Edits::default(), json!({ "by": call.id() }));
                    edits.push(Reach::Status, move |object| {
                        object["status"] = status.clone();
                        Ok(())
                    });
                    Input::Returned { outcome: self.outcome.clone(), edits }
                }
                Step::Wait(wait) => return (steps.join(" "), Some(wait)),
                Step::Forget => return (steps.join(" "), None),
                _ => panic!("nothing runs beside this turn"),
            });
        }
    }

    fn after(&mut self, patch: Value) -> (String, Option<Reason>) {
        let news = self.edit(patch);
        let (steps, wait) = self.turn(news);
        (steps, wait.unwrap().trouble.map(|trouble| trouble.reason))
    }
}

fn raw(json: &Value) -> RawObject {
    RawObject::from_resource(json).unwrap()
}

fn apply(json: &mut Value, patch: Value) {
    let version: u32 = json["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
    json_patch::merge(json, &patch);
    json["metadata"]["resourceVersion"] = (version + 1).to_string().into();
}

fn unlabel() -> Value {
    json!({ "metadata": { "labels": null } })
}

#[test]
fn the_finalizer_comes_before_the_call_and_its_edits_before_the_record() {
    let mut scene = Scene::new(&[Cause::Create, Cause::Delete]);
    assert_eq!(scene.after(json!({})), ("state create status state".into(), None));
}

#[test]
fn a_failed_write_is_a_reason_to_wait_and_not_to_call_again() {
    let mut scene = Scene::new(&[Cause::Create]);
    scene.failure = Some(Failure::other("no route"));
    let failing = Some(Reason::WriteFailing);
    assert_eq!(scene.after(json!({})), ("state create status".into(), failing));
    assert_eq!(scene.after(json!({})), ("status".into(), failing));
    scene.failure = None;
    assert_eq!(scene.after(json!({})), ("status state".into(), None));
}

#[test]
fn a_burst_of_edits_does_not_lengthen_a_backoff() {
    let mut scene = Scene::new(&[Cause::Create]);
    scene.failure = Some(Failure::other("no route"));
    for _ in 0..10 {
        let news = scene.edit(json!({}));
        let Next::At(retry) = scene.turn(news).1.unwrap().next else { panic!("it is not retried") };
        assert!(retry <= NOW + std::time::Duration::from_millis(200));
    }
}

#[test]
fn a_refused_write_fails_the_call() {
    let mut scene = Scene::new(&[Cause::Create]);
    scene.failure = Some(Failure::invalid("too large"));
    assert_eq!(scene.after(json!({})), ("state create status state".into(), Some(Reason::Failing)));
}

#[test]
fn an_object_that_has_left_is_forgotten_only_if_it_is_owed_nothing() {
    let mut held = Scene::new(&[Cause::Delete]);
    held.after(json!({}));
    assert_eq!(held.after(unlabel()), ("read".into(), Some(Reason::Left)));

    let mut scene = Scene::new(&[Cause::Delete, Cause::Leave]);
    scene.after(json!({}));
    let news = scene.edit(unlabel());
    assert_eq!(scene.turn(news), ("read leave status state".into(), None));
}

#[test]
fn a_restore_drops_the_edits_for_the_lost_version_and_asks_the_handler_to_undo() {
    let mut scene = Scene::new(&[Cause::Update]);
    scene.after(json!({}));
    let snapshot = scene.json.clone();
    scene.failure = Some(Failure::other("no route"));
    assert_eq!(scene.after(json!({ "data": { "a": "2" } })).0, "update status");

    (scene.json, scene.failure) = (snapshot, None);
    assert_eq!(scene.turn(Input::Verify(Verify::Restored)).0, "read state update status state");
    assert_eq!(scene.turn(Input::Verify(Verify::Restored)).0, "read");
}

#[test]
fn a_reconciler_that_spins_is_slowed_until_somebody_edits_the_object() {
    let mut scene = Scene::new(&[Cause::Reconcile]);
    scene.outcome = Outcome::Done { requeue: Some(std::time::Duration::ZERO) };
    scene.after(json!({}));
    let mut turns = std::iter::repeat_with(|| scene.turn(None).1.unwrap().next);
    assert_eq!(turns.position(|next| matches!(next, Next::At(_))), Some(29));
    assert_eq!(scene.after(json!({ "status": { "x": 1 } })).0, "");
    assert_eq!(scene.after(json!({ "data": { "a": "2" } })).0, "reconcile status");
}

#[test]
fn a_kind_that_is_not_served_deletes_nothing() {
    for observed in [false, true] {
        let mut scene = Scene::new(&[Cause::Delete]);
        if observed {
            scene.kind.set = HandlerSet::observing("op.io", scene.kind.set.to_vec());
        }
        scene.after(json!({}));
        scene.served = false;
        let (steps, wait) = scene.turn(Input::Verify(Verify::Restored));
        assert!(
            steps == "read" && matches!(wait.unwrap().next, Next::At(_)),
            "one 404 proves nothing"
        );
        assert_eq!(
            scene.turn(Input::Noticed(Notice::Missing { last: None, deleted: false })),
            ("read".into(), None)
        );
    }
}

#[test]
fn an_object_that_was_met_as_metadata_is_replaced_by_the_whole_of_it() {
    let mut scene = Scene::new(&[Cause::Create]);
    scene.json["data"] = json!({ "a": "1" });
    let whole = raw(&scene.json);
    let mut machine = Machine::new(&scene.kind, &mut scene.life, Class::Fresh);
    let news = Input::Noticed(Notice::Version { raw: whole.clone(), listed: false });
    machine.hear([news], Conditions::default(), NOW);
    assert_eq!(scene.life.object, whole);
}
