//! The refusals of an apply that there is a way around. The server tells them apart only in words.

use serde_json::{Value, json};

use crate::model::Failure;

/// How the built-in kinds, and the usual rules of custom ones, say that a field cannot change.
const IMMUTABLE: [&str; 5] = [
    "immutable",
    "may not change",
    "may not be changed",
    "cannot change",
    "updates to statefulset spec",
];

pub(crate) fn is_immutable(failure: &Failure) -> bool {
    failure.is(422) && IMMUTABLE.iter().any(|phrase| failure.message.contains(phrase))
}

/// Whether we lack the right to set `blockOwnerDeletion`, on a server that asks for one.
pub(crate) fn is_about_owner_deletion(failure: &Failure) -> bool {
    failure.is(403) && failure.message.contains("cannot set blockOwnerDeletion")
}

/// A merge patch for a refusal of fields that we did not send: defaults which the server once
/// filled in, and which do not go with our change, as `rollingUpdate` does not with `Recreate`.
/// An apply cannot remove what nobody owns. The patch does, and sets the fields beside them.
pub(crate) fn forbidden_defaults(failure: &Failure, body: &Value, live: &Value) -> Option<Value> {
    let mut patch = json!({});
    let complaints = failure.message.match_indices(": Forbidden: ").filter(|_| failure.is(422));
    for (end, _) in complaints {
        let path = failure.message[..end].rsplit([' ', '[']).next()?;
        let (parent, field) = path.rsplit_once('.')?;
        let pointer = format!("/{}", parent.replace('.', "/"));
        let (wanted, stored) = (body.pointer(&pointer)?.as_object()?, live.pointer(&pointer)?);
        if wanted.contains_key(field) || stored.get(field).is_none() {
            return None;
        }
        let place = parent.split('.').fold(&mut patch, |place, key| &mut place[key]);
        for (key, value) in wanted.iter().filter(|(_, it)| !it.is_object() && !it.is_array()) {
            place[key] = value.clone();
        }
        place[field] = Value::Null;
    }
    (patch != json!({})).then_some(patch)
}
