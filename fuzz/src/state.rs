//! Stored state, ours and kopf's.

use std::sync::Arc;

use hearken_registry::{
    AnnotationStorage, Cause, Handler, HandlerSet, Kind, Kopf, KopfPlace, Object, Outcome,
    Situation, Storage, Tracker, fuzzing,
};
use jiff::Timestamp;
use serde_json::{Value, json};

const OPERATOR: &str = "op.io";
/// Far more writes and calls than the handlers below can need.
const MOST_STEPS: usize = 60;

/// Whatever state an object carries, it is parked or its handlers come to rest. What was written
/// then opens again, and a restart repeats no call.
pub fn state(input: &[u8]) {
    let Some(object) = stored(&String::from_utf8_lossy(input)) else { return };
    fuzzing::assert_state_survives_rewriting(OPERATOR, &Object::new(object.clone()));

    let in_status =
        Kopf::compatible().progress_in(KopfPlace::Status).diff_base_in(KopfPlace::Status);
    let kopfs =
        [Kopf::compatible(), in_status, Kopf::adopt()].map(|kopf| kopf.into_storage(OPERATOR));
    for storage in kopfs.into_iter().chain([Arc::new(AnnotationStorage::new(OPERATOR)) as _]) {
        let (set, mut object) = (handlers(storage), object.clone());
        if run(&set, &mut object).is_some() {
            assert_eq!(run(&set, &mut object), Some(0), "{:?} leaves {object}", set.storage());
        }
    }
}

/// The input as the API server could have stored it. An annotation that is no string stands for
/// its own text, since the fuzzer is poor at editing JSON through a layer of escapes.
fn stored(text: &str) -> Option<Value> {
    let mut object = hearken_json::parse(text).ok()?;
    let metadata =
        hearken_json::members(hearken_json::members(text).ok()?.get("metadata")?).ok()?;
    let annotations = hearken_json::members(metadata.get("annotations").unwrap_or(&"{}")).ok()?;
    let as_text = |(key, json)| (key, hearken_json::string(json).unwrap_or(json.into()));
    object["metadata"]["annotations"] = annotations.into_iter().map(as_text).collect();
    object["metadata"]["resourceVersion"] = "1".into();

    let metadata = &object["metadata"];
    let are_texts = |key: &str| match &metadata[key] {
        Value::Array(all) => key == "finalizers" && all.iter().all(Value::is_string),
        Value::Object(all) => key == "labels" && all.values().all(Value::is_string),
        other => other.is_null(),
    };
    let is_named = [&object["kind"], &metadata["name"], &metadata["uid"]].map(Value::is_string);
    (is_named == [true; 3] && are_texts("labels") && are_texts("finalizers")).then_some(object)
}

/// The ids are those in the fixtures.
fn handlers(storage: Arc<dyn Storage>) -> HandlerSet<()> {
    let handler = |(cause, id)| {
        let mut handler = Handler::new(Kind::named("widgets"), cause, id, ());
        handler.field = (cause == Cause::Field).then(|| "spec.size".parse().unwrap());
        Arc::new(handler)
    };
    let all =
        [(Cause::Create, "c"), (Cause::Update, "u"), (Cause::Field, "f"), (Cause::Delete, "d")];
    HandlerSet::with_storage(OPERATOR, all.map(handler).into(), storage)
}

/// Has a new process make every write and call that is due. Counts the calls, unless it is parked.
fn run(set: &HandlerSet<()>, object: &mut Value) -> Option<usize> {
    let now: Timestamp = "2026-06-01T00:00:00Z".parse().unwrap();
    let (mut tracker, mut calls) = (Tracker::default(), 0);
    for step in 0..MOST_STEPS {
        let version = Object::new(object.clone());
        let decision = tracker.decide(set, &version, Situation::at(now));
        assert!(decision.is_ok() || step == 0, "{:?} parks its own {object}", set.storage());
        let decision = decision.ok()?;
        if let Some(patch) = decision.write {
            let next = (version.version().parse::<u64>().unwrap() + 1).to_string();
            json_patch::merge(object, &patch);
            object["metadata"]["resourceVersion"] = json!(next);
            tracker.saved();
            tracker.wrote(version.version(), &next, None);
        } else if version.is_terminating() && version.finalizers().next().is_none() {
            return Some(0);
        } else if let Some(call) = decision.calls.first() {
            _ = call.diff();
            tracker.begin(call);
            tracker.finish(set, call, &Outcome::done(), now);
            calls += 1;
        } else {
            return Some(calls);
        }
    }
    panic!("{:?} never comes to rest on {object}", set.storage());
}
