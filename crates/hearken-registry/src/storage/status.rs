//! The status as a place for records. Each operator's record is one string there, under the key
//! and with the text that its annotation would have.

use json_patch::merge;
use serde_json::{Value, json};

use crate::Object;

const DESCRIPTION: &str = "What the operator has done for this object. Do not edit it.";

/// A merge patch that takes the field out. An empty status may not fit the kind's Rust type, so
/// none is left behind.
pub(super) fn removal(object: &Object, key: &str) -> Value {
    match object.head()["status"].as_object().is_some_and(|fields| fields.len() == 1) {
        true => json!({ "status": null }),
        false => json!({ "status": { key: null } }),
    }
}

/// Whether the field was written to this very object, and never removed. If it is missing all the
/// same, then the API server hides it, as it does when a CRD loses a field from its schema.
pub(super) fn is_owned(object: &Object, key: &str, managed_fields: &str) -> bool {
    let field = format!("f:{key}");
    if !managed_fields.contains(&field) {
        return false;
    }
    let entries = hearken_json::parse(managed_fields).unwrap_or_default();
    // A copy or a restored backup may bring managed fields, which are then older than it is.
    entries.as_array().into_iter().flatten().any(|entry| {
        entry["fieldsV1"]["f:status"].get(&field).is_some()
            && entry["time"].as_str() >= object.meta("creationTimestamp").as_str()
    })
}

/// Declares the field in the schema of one version of a CRD. Unless it is `in_use`, that is done
/// only where the API server would otherwise hide a record that is still there.
pub(super) fn declare(schema: &mut Value, key: &str, in_use: bool) {
    const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
    let status = &schema["properties"]["status"];
    // A map cannot have named fields too.
    if !schema.is_object() || !status["additionalProperties"].is_null() {
        return;
    }
    let is_closed = if status.is_null() { schema[OPEN] != true } else { status[OPEN] != true };
    let mut addition =
        json!({ "properties": { key: { "type": "string", "description": DESCRIPTION } } });
    if status.is_null() {
        addition["type"] = "object".into();
        addition[OPEN] = (!is_closed).then_some(true).into();
    }
    if in_use || is_closed {
        merge(schema, &json!({ "properties": { "status": addition } }));
    }
}
