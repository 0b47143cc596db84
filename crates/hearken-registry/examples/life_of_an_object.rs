//! Drives one object by hand, with a JSON value for a cluster and a number for a clock.

use std::{error::Error, time::Duration};

use hearken_registry::{
    Call, Cause, Handler, HandlerSet, Kind, Object, Outcome, Registry, Situation, Tracker,
};
use jiff::Timestamp;
use serde_json::{Value, json};

/// The registry carries this without looking at it.
type Action = fn(&Call) -> Outcome;

fn main() -> Result<(), Box<dyn Error>> {
    let widgets = || Kind::named("widgets");
    let mut resize = Handler::<Action>::new(widgets(), Cause::Update, "resize", resize);
    resize.field = Some("spec.size".parse()?);
    let registry = Registry::new()
        .on(Handler::<Action>::new(widgets(), Cause::Create, "provision", provision))
        .on(resize);
    let set = HandlerSet::new("widgets.example.com", registry.handlers().to_vec());
    let mut widget = json!({ "metadata": { "name": "a", "uid": "1" }, "spec": { "size": 1 } });
    let mut now = Timestamp::UNIX_EPOCH;

    println!("The widget is created.");
    settle(&set, &mut widget, &mut now)?;
    println!("The operator restarts, and has nothing to do.");
    settle(&set, &mut widget, &mut now)?;
    println!("The widget is edited while the operator is down.");
    merge(&mut widget, &json!({ "spec": { "size": 2 } }));
    settle(&set, &mut widget, &mut now)
}

fn provision(call: &Call) -> Outcome {
    match call.failures() {
        0 => Outcome::Failed { message: "busy".into(), delay: Some(Duration::from_secs(5)) },
        _ => Outcome::done(),
    }
}

fn resize(call: &Call) -> Outcome {
    if let (Ok(old), Ok(new)) = (call.old::<u32>(), call.current::<u32>()) {
        println!("  the size goes from {:?} to {new:?}", old.known());
    }
    Outcome::done()
}

/// Does what the tracker asks until it asks for nothing. A new tracker knows only what the
/// object says, as after a restart.
fn settle(
    set: &HandlerSet<Action>,
    widget: &mut Value,
    now: &mut Timestamp,
) -> Result<(), Box<dyn Error>> {
    let mut tracker = Tracker::default();
    loop {
        let decision = tracker.decide(set, &Object::new(widget.clone()), Situation::at(*now))?;
        if let Some(patch) = &decision.write {
            merge(widget, patch);
            tracker.saved();
        } else if let Some(call) = decision.calls.first() {
            tracker.begin(call);
            let outcome = (set[call.handler].action)(call);
            println!("  at {} s, {}: {outcome:?}", now.as_second(), call.id());
            tracker.finish(set, call, &outcome, *now);
        } else if let Some(later) = decision.wake_at {
            *now = later;
        } else {
            return Ok(());
        }
    }
}

/// A JSON merge patch, as the API server applies it.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return target.clone_from(patch) };
    for (key, value) in fields {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(target)) => drop(target.remove(key)),
            (Value::Null, None) => {}
            _ => merge(&mut target[key], value),
        }
    }
}
