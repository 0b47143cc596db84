//! Converts one object, and keeps what a trip through Rust types would lose or add.

use serde_json::{Map, Value, json};

use super::{
    schema,
    version::{Fault, Version},
};

pub(super) fn object(object: &Value, from: &Version, to: &Version) -> Result<Value, Fault> {
    let fault = match whole(object, from, to) {
        Err(fault @ Fault::Unfit(_)) => fault,
        done => return done,
    };
    // For an apply, the API server converts copies of an object from which it has taken a manager's
    // fields, required ones too. They have no managed fields, and are never stored.
    let may_be_stored = object["metadata"].get("managedFields").is_some();
    let loses_nothing = |converted: &Value| {
        let back = whole(converted, to, from).ok().or_else(|| partial(converted, to, from));
        back.is_some_and(|back| includes(&back, object))
    };
    partial(object, from, to).filter(|it| !may_be_stored || loses_nothing(it)).ok_or(fault)
}

/// Converts an object that lacks required fields. They get two sets of placeholders in turn, and
/// whatever differs between the results came from those.
fn partial(object: &Value, from: &Version, to: &Version) -> Option<Value> {
    let with_placeholders = |second| {
        let mut filled = object.clone();
        schema::add_required(&mut filled, &from.schema, second);
        whole(&filled, from, to).ok()
    };
    common(with_placeholders(false)?, &with_placeholders(true)?)
}

fn common(one: Value, two: &Value) -> Option<Value> {
    match (one, two) {
        (Value::Object(one), Value::Object(two)) => {
            let shared = |(key, value): (String, Value)| {
                common(value, two.get(&key)?).map(|value| (key, value))
            };
            Some(Value::Object(one.into_iter().filter_map(shared).collect()))
        }
        (Value::Array(one), Value::Array(two)) if one.len() == two.len() => {
            Some(one.into_iter().zip(two).filter_map(|(one, two)| common(one, two)).collect())
        }
        (one, two) => (one == *two).then_some(one),
    }
}

fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, it)| includes(&whole[key], it)),
        (Value::Array(whole), Value::Array(part)) if whole.len() == part.len() => {
            whole.iter().zip(part).all(|(whole, part)| includes(whole, part))
        }
        _ => part.is_null() || whole == part,
    }
}

fn whole(object: &Value, from: &Version, to: &Version) -> Result<Value, Fault> {
    let mut given = object["metadata"].as_object().cloned().unwrap_or_default();
    given.remove("managedFields");
    // The uid shows whether the conversion passes the metadata on, and a new object has none yet.
    given.entry("uid").or_insert(json!("none"));
    let mut raw = object.clone();
    raw["metadata"] = given.into();

    let known = (from.known)(&raw)?;
    let typed = (to.from_hub)(&(from.to_hub)(&known)?)?;
    if !typed.is_object() {
        return Err(Fault::Unfit("the result is not an object".to_owned()));
    }
    let is_passed_on = typed["metadata"]["uid"] == raw["metadata"]["uid"];
    let metadata = metadata(&object["metadata"], &typed["metadata"], is_passed_on);

    let mut converted = typed.clone();
    drop_defaults(&mut converted, &raw, &known);
    if converted != typed && !(to.known)(&converted).is_ok_and(|again| again == typed) {
        converted = typed;
    }
    carry_unknown(&mut converted, &raw, &known);
    (converted["apiVersion"], converted["metadata"]) = (json!(to.api_version), metadata);
    Ok(converted)
}

/// The API server takes labels and annotations from a conversion. One that builds its result with
/// `Widget::new` does not mean to remove them all, and our state with them.
fn metadata(original: &Value, converted: &Value, is_passed_on: bool) -> Value {
    let mut metadata = original.as_object().cloned().unwrap_or_default();
    for key in ["labels", "annotations"] {
        let kept = original[key].as_object().filter(|_| !is_passed_on);
        let all: Map<_, _> =
            kept.into_iter().chain(converted[key].as_object()).flat_map(Clone::clone).collect();
        if !all.is_empty() {
            metadata.insert(key.to_owned(), all.into());
        } else if original[key].as_object().is_some_and(|before| !before.is_empty()) {
            metadata.remove(key);
        }
    }
    metadata.into()
}

/// Removes the nulls and defaults that only the Rust types added.
fn drop_defaults(converted: &mut Value, raw: &Value, known: &Value) {
    match converted {
        Value::Object(fields) => fields.retain(|key, value| {
            let is_added = raw.get(key).is_none() && (value.is_null() || known[key] == *value);
            drop_defaults(value, &raw[key], &known[key]);
            !is_added
        }),
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                drop_defaults(item, &raw[at], &known[at]);
            }
        }
        _ => {}
    }
}

/// Copies the fields that the Rust type does not know, such as handlers' results, to the same place.
fn carry_unknown(converted: &mut Value, raw: &Value, known: &Value) {
    match (converted, raw) {
        (Value::Object(fields), Value::Object(raw)) => {
            for (key, value) in raw {
                match (fields.get_mut(key), known.get(key)) {
                    (Some(there), _) => carry_unknown(there, value, &known[key]),
                    (None, None) => drop(fields.insert(key.clone(), value.clone())),
                    // The conversion has moved it, and left its unknown fields behind.
                    (None, Some(known)) => {
                        let mut left = json!({});
                        carry_unknown(&mut left, value, known);
                        if left != json!({}) {
                            fields.insert(key.clone(), left);
                        }
                    }
                }
            }
        }
        (Value::Array(items), Value::Array(raw)) if items.len() == raw.len() => {
            for (at, item) in items.iter_mut().enumerate() {
                carry_unknown(item, &raw[at], &known[at]);
            }
        }
        _ => {}
    }
}
