//! Telling the state in a status from the rest of it.

use serde_json::Value;

/// Whether a field of a status holds the state of some Hearken operator.
pub fn is_state_key(key: &str) -> bool {
    key.ends_with("/hearken-state")
}

/// The object as it would be with no state in its status, for a type that has no room for any. A
/// status that is empty goes too: it is what a schema leaves of state that it prunes.
pub fn without_state(object: &Value) -> Option<Value> {
    let status = object["status"].as_object()?;
    if !status.is_empty() && !status.keys().any(|key| is_state_key(key)) {
        return None;
    }
    let mut fields = object.as_object()?.clone();
    if let Some(status) = users_part(&object["status"]).filter(|_| !status.is_empty()) {
        fields.insert("status".to_owned(), status);
    } else {
        fields.remove("status");
    }
    Some(fields.into())
}

/// A status without any state, unless it holds nothing else.
pub(crate) fn users_part(status: &Value) -> Option<Value> {
    let Value::Object(fields) = status else { return Some(status.clone()) };
    let mut rest = fields.clone();
    rest.retain(|key, _| !is_state_key(key));
    (fields.is_empty() || !rest.is_empty()).then(|| rest.into())
}
