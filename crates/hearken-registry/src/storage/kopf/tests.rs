//! The tracker on kopf's state, with each write applied as the API server would.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Kopf, KopfPlace, diff_base::same};
use crate::{
    Call, Cause, Handler, HandlerSet, Kind, Object, Old, Outcome, Parked, Registry, Situation,
    Tracker,
};

const BASE: &str = "kopf.zalando.org/last-handled-configuration";
const FINALIZER: &str = "kopf.zalando.org/KopfFinalizerMarker";

struct Rig {
    set: HandlerSet<()>,
    tracker: Tracker,
    json: Value,
    now: Timestamp,
    writes: usize,
    /// The id of a handler that fails.
    failing: &'static str,
    calls: Vec<Call>,
}

fn handler(cause: Cause, id: &str) -> Handler<()> {
    Handler::new(Kind::named("widgets"), cause, id, ())
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return *target = patch.clone() };
    for (key, value) in fields {
        merge(&mut target[key], value);
        target.as_object_mut().unwrap().retain(|own, _| own != key || !value.is_null());
    }
}

impl Rig {
    /// Create and update handlers `a` and `b`, and the delete handler `b`.
    fn new(kopf: Kopf, object: Value) -> Self {
        let causes = [Cause::Create, Cause::Update];
        let changes = causes.into_iter().flat_map(|cause| ["a", "b"].map(|id| handler(cause, id)));
        let handlers = changes.chain([handler(Cause::Delete, "b")]).map(Into::into).collect();
        let set = HandlerSet::with_storage("op.io", handlers, kopf.into_storage("op.io"));
        let metadata = json!({ "name": "w", "uid": "1", "finalizers": [FINALIZER] });
        let mut json = json!({ "kind": "Widget", "metadata": metadata, "spec": { "size": 1 } });
        merge(&mut json, &object);
        let (tracker, now) = (Tracker::default(), "2030-01-01T00:00:00Z".parse().unwrap());
        Self { set, tracker, json, now, writes: 0, failing: "", calls: Vec::new() }
    }

    fn annotated(kopf: Kopf, annotations: Value) -> Self {
        Self::new(kopf, json!({ "metadata": { "annotations": annotations } }))
    }

    fn try_run(&mut self) -> Result<Vec<String>, Parked> {
        self.calls.clear();
        for _ in 0..20 {
            let object = Object::new(self.json.clone());
            let decision = self.tracker.decide(&self.set, &object, Situation::at(self.now))?;
            if let Some(patch) = decision.write {
                merge(&mut self.json, &patch);
                self.writes += 1;
                self.tracker.saved();
            } else if let Some(call) = decision.calls.into_iter().next() {
                let outcome =
                    if call.id() == self.failing { Outcome::failed("no") } else { Outcome::done() };
                self.tracker.finish(&self.set, &call, &outcome, self.now);
                self.calls.push(call);
            } else {
                return Ok(self
                    .calls
                    .iter()
                    .map(|call| format!("{} {}", call.cause, call.id()))
                    .collect());
            }
        }
        panic!("it does not come to rest: {}", self.json);
    }

    fn run(&mut self) -> Vec<String> {
        self.try_run().unwrap()
    }

    fn edit(&mut self, patch: Value) -> &mut Self {
        merge(&mut self.json, &patch);
        self
    }

    fn restart(&mut self) -> &mut Self {
        (self.tracker, self.failing) = (Tracker::default(), "");
        self.now += jiff::SignedDuration::from_hours(1);
        self
    }

    fn annotation(&self, key: &str) -> Value {
        let text = self.json["metadata"]["annotations"][key].as_str();
        text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
    }

    fn old_size(&self, call: usize) -> Value {
        self.calls[call].old::<Value>().unwrap().known().unwrap()["spec"]["size"].clone()
    }
}

fn size(size: i64) -> Value {
    json!({ "spec": { "size": size } })
}

const NOTHING: [&str; 0] = [];

#[test]
fn equality_is_pythons() {
    assert!(same(&json!({ "a": 1, "b": null, "c": [true] }), &json!({ "a": 1.0, "c": [1] })));
    assert!(!same(&json!({ "a": {} }), &json!({})));
    assert!(!same(&json!([{ "a": null }]), &json!([{}])));
    assert!(!same(&json!(9_007_199_254_740_993_i64), &json!(9_007_199_254_740_992.0)));
}

#[test]
fn what_kopf_has_handled_is_neither_called_nor_written() {
    let base = r#"{"spec":{"size":1.0,"g":1e-07,"h":1e+16,"n":null,"k":"\u00e9\ud83d\ude00"}}"#;
    let spec = json!({ "spec": { "g": 0.000_000_1, "h": 10_000_000_000_000_000_i64, "k": "é😀" } });
    let mut rig = Rig::annotated(Kopf::compatible(), json!({ BASE: base }));
    assert_eq!(rig.edit(spec.clone()).run(), NOTHING);
    assert_eq!(rig.edit(json!({ "spec": { "size": true } })).run(), NOTHING);
    assert_eq!(rig.writes, 0);

    let mut rig = Rig::annotated(Kopf::adopt(), json!({ BASE: base }));
    assert_eq!(rig.edit(spec).edit(size(2)).run(), ["update a", "update b"]);
    assert_eq!(format!("{:?}", rig.calls[0].diff().unwrap()), "[changed spec.size]");
}

#[test]
fn a_cycle_leaves_only_the_diff_base() {
    let mut rig = Rig::annotated(Kopf::compatible(), json!({ "x.io/hearken-pause": "false" }));
    rig.failing = "b";
    assert_eq!(rig.run(), ["create a", "create b"]);
    assert_eq!(rig.annotation(BASE), Value::Null);
    assert_eq!(rig.annotation("kopf.zalando.org/a")["success"], true);
    let note = rig.annotation("kopf.zalando.org/b");
    assert_eq!(note["started"], "2030-01-01T00:00:00.000000+00:00");
    assert_eq!((&note["purpose"], &note["retries"]), (&json!("create"), &json!(1)));

    assert_eq!(rig.restart().run(), ["create b"]);
    assert_eq!(rig.calls[0].failures(), 1);
    let base = r#"{"metadata":{"annotations":{"x.io/hearken-pause":"false"}},"spec":{"size":1}}"#;
    assert_eq!(rig.annotation(BASE), serde_json::from_str::<Value>(base).unwrap());
    assert_eq!(rig.json["metadata"]["annotations"].as_object().unwrap().len(), 2);
}

#[test]
fn an_edit_during_downtime_reaches_a_handler_that_had_finished() {
    let mut rig = Rig::new(Kopf::compatible(), json!({}));
    rig.failing = "b";
    rig.run();
    assert_eq!(rig.restart().edit(size(2)).run(), ["create b", "update a", "update b"]);
    assert_eq!(rig.calls[1].old::<Value>(), Ok(Old::Unknown));

    rig.failing = "b";
    assert_eq!(rig.edit(size(3)).run(), ["update a", "update b"]);
    assert_eq!(rig.restart().edit(size(4)).run(), ["update a", "update b"]);
    assert_eq!(rig.old_size(0), 2, "all handlers share the diff-base");
}

#[test]
fn an_edit_during_creation_is_left_for_whoever_comes_next() {
    let mut rig = Rig::new(Kopf::compatible(), json!({}));
    rig.failing = "b";
    rig.run();
    rig.failing = "a";
    assert_eq!(rig.edit(size(2)).run(), ["create b", "update a", "update b"]);
    assert_eq!(rig.annotation(BASE), size(1));
    assert_eq!(rig.restart().run(), ["update a"]);
    assert_eq!((rig.old_size(0), rig.annotation(BASE)), (json!(1), size(2)));
}

#[test]
fn an_old_kopfs_retry_goes_on_when_it_is_due() {
    let notes = json!({
        "a": { "started": "2029-12-31T23:00:00.081683", "success": true, "message": null },
        "b": { "delayed": "2030-01-01T00:30:00.000001", "retries": 3, "subrefs": null },
    });
    let mut rig = Rig::new(Kopf::adopt(), json!({ "status": { "kopf": { "progress": notes } } }));
    assert_eq!(rig.run(), NOTHING);
    assert_eq!(rig.json["status"], json!({}));
    assert_eq!(rig.json["metadata"]["finalizers"], json!(["op.io/hearken"]));
    assert_eq!(rig.restart().run(), ["create b"]);
    assert_eq!(rig.calls[0].failures(), 3);
}

#[test]
fn a_note_holds_only_for_its_purpose() {
    let done = r#"{"purpose":"update","success":true}"#;
    let annotations = json!({ BASE: size(0).to_string(), "kopf.zalando.org/b": done });
    assert_eq!(Rig::annotated(Kopf::compatible(), annotations.clone()).run(), ["update a"]);
    for kopf in [Kopf::compatible(), Kopf::adopt()] {
        let mut rig = Rig::annotated(kopf, annotations.clone());
        rig.edit(json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } }));
        rig.failing = "b";
        assert_eq!(rig.run(), ["delete b"]);
        assert_eq!(rig.json["metadata"]["finalizers"], json!([FINALIZER]));
        assert_eq!(rig.restart().run(), ["delete b"]);
        assert_eq!(rig.json["metadata"]["finalizers"], json!([]));
    }
}

#[test]
fn custom_prefixes_and_ignored_fields_are_no_change() {
    for prefix in ["kopf.dev", "example.com"] {
        let kopf = Kopf::compatible().prefix(prefix).ignoring("spec.noise");
        let mut rig = Rig::annotated(kopf, json!({ format!("{prefix}/mine"): "1" }));
        rig.failing = "b";
        assert_eq!(rig.run(), ["create a", "create b"]);
        assert_eq!(rig.edit(json!({ "spec": { "noise": 1 } })).run(), NOTHING);
        assert_eq!(rig.restart().run(), ["create b"]);
        assert_eq!(rig.annotation(&format!("{prefix}/last-handled-configuration")), size(1));
        let marker = &rig.json["metadata"]["annotations"][format!("{prefix}/kopf-managed")];
        assert_eq!(marker.is_string(), prefix == "example.com");

        let kopf = Kopf::adopt().prefix(prefix).ignoring("spec.noise");
        let mut rig = Rig::new(kopf, rig.json);
        assert_eq!(rig.run(), NOTHING);
        assert_eq!(Rig::new(Kopf::adopt(), rig.json).run(), NOTHING, "{prefix}");
    }
}

#[test]
fn status_storage_replaces_a_note_whole() {
    let kopf = Kopf::compatible().progress_in(KopfPlace::Status).diff_base_in(KopfPlace::Status);
    let notes = json!({ "a": { "retries": 1, "delayed": "2020-01-01T00:00:00", "message": "x" } });
    let mut rig = Rig::new(kopf, json!({ "status": { "kopf": { "progress": notes } } }));
    rig.failing = "b";
    assert_eq!(rig.run(), ["create a", "create b"]);
    assert_eq!(rig.json["status"]["kopf"]["progress"]["a"].get("message"), None);
    assert_eq!(rig.restart().run(), ["create b"]);
    let expected = json!({ "progress": {}, "last-handled-configuration": size(1).to_string() });
    assert_eq!(
        (&rig.json["status"]["kopf"], rig.json["metadata"].get("annotations")),
        (&expected, None)
    );
}

#[test]
fn corrupt_state_is_named_and_not_quoted() {
    for (key, text, reason) in [
        (BASE, "{hunter2", "it is not JSON, from column 2"),
        (BASE, "[\"hunter2\"]", "it is not a JSON object"),
        ("kopf.zalando.org/a", r#"{"retries":"hunter2"}"#, "cannot decode retries"),
        ("kopf.zalando.org/a", r#"{"delayed":"hunter2"}"#, "cannot decode delayed"),
    ] {
        for kopf in [Kopf::compatible(), Kopf::adopt()] {
            let error =
                Rig::annotated(kopf, json!({ key: text })).try_run().unwrap_err().to_string();
            assert!(error.contains(key) && error.contains(reason), "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
    let mut rig = Rig::annotated(Kopf::compatible(), json!({ BASE: "null" }));
    assert_eq!(rig.run(), ["create a", "create b"]);
}

#[test]
fn a_secrets_data_is_written_only_on_request() {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "data": { "k": "aHVudGVy" } });
    let error = Rig::new(Kopf::compatible(), secret.clone()).try_run().unwrap_err();
    assert!(error.to_string().contains("exposing_secrets"), "{error}");

    let mut rig = Rig::new(Kopf::compatible().exposing_secrets(), secret);
    rig.run();
    assert_eq!(rig.annotation(BASE)["data"]["k"], "aHVudGVy");

    let mut rig = Rig::new(Kopf::adopt(), rig.json);
    assert_eq!(rig.run(), NOTHING);
    assert!(!rig.json["metadata"].to_string().contains("aHVudGVy"));
}

#[test]
fn every_mistake_in_the_settings_is_listed() {
    let kopf = Kopf::compatible().finalizer("a b").ignoring("spec..x").progress_field("spec.p");
    let registry = Registry::new().on(handler(Cause::Create, "lambda:file:1")).on(Handler::new(
        Kind::named("secrets"),
        Cause::Update,
        "copy",
        (),
    ));
    let mistakes = registry.mistakes_with(&*kopf.into_storage("op.io"));
    let expected =
        ["spec..x", "bad finalizer", "spec.p is not", "annotation key", "exposing_secrets"];
    assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
    assert!(
        mistakes.iter().zip(expected).all(|(found, word)| found.contains(word)),
        "{mistakes:#?}"
    );
}
