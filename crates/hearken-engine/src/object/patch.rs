//! Patches, worked out from what an object is and what it should be.

use hearken_registry::{FieldPath, is_state_key};
use serde_json::{Map, Value, json};

/// The smallest merge patch from `from` to `to`, if they differ.
pub(super) fn between(from: &Value, to: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (from, to) else {
        return (from != to).then(|| to.clone());
    };
    let keys = old.keys().chain(new.keys().filter(|key| !old.contains_key(*key)));
    let patch: Map<_, _> = keys
        .filter_map(|key| between(&from[key], &to[key]).map(|part| (key.clone(), part)))
        .collect();
    (!patch.is_empty()).then(|| patch.into())
}

/// Undoes whatever a handler's edits have done to the state in the status.
pub(super) fn keep_state(from: &Value, to: &mut Value) {
    if let Some(Value::Object(status)) = to.get_mut("status") {
        status.retain(|key, _| !is_state_key(key) || from["status"].get(key).is_some());
    }
    let fields = from["status"].as_object().into_iter().flatten();
    for (key, state) in fields.filter(|(key, _)| is_state_key(key)) {
        if to["status"][key] != *state {
            json_patch::merge(to, &json!({ "status": { key: state } }));
        }
    }
}

/// What a merge patch does to the status, and what it does to the rest.
pub(super) fn split(patch: Option<Value>) -> (Option<Value>, Option<Value>) {
    let Some(Value::Object(mut fields)) = patch else { return (None, patch) };
    let status = fields.remove("status").map(|status| json!({ "status": status }));
    (status, (!fields.is_empty()).then(|| fields.into()))
}

/// What a merge patch does to the finalizers, if anything.
pub(super) fn finalizers_only(patch: &Value) -> Option<Value> {
    let finalizers = patch["metadata"].get("finalizers")?;
    Some(json!({ "metadata": { "finalizers": finalizers } }))
}

/// A merge patch as a JSON Patch that holds only if the uid and the values that it replaces are
/// unchanged. Unlike a version precondition, it survives edits to the rest of the object.
pub(super) fn guarded(object: &Value, patch: &Value) -> Value {
    let mut operations =
        vec![json!({ "op": "test", "path": "/metadata/uid", "value": object["metadata"]["uid"] })];
    add_operations("", object, patch, &mut operations);
    operations.into()
}

fn add_operations(path: &str, old: &Value, patch: &Value, operations: &mut Vec<Value>) {
    if let (Value::Object(_), Value::Object(fields)) = (old, patch) {
        for (key, value) in fields {
            let path = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
            add_operations(&path, &old[key], value, operations);
        }
        return;
    }
    // The API server lets a test for null pass on a missing key.
    operations.push(json!({ "op": "test", "path": path, "value": old }));
    match (old, patch) {
        (Value::Null, Value::Null) => {}
        (_, Value::Null) => operations.push(json!({ "op": "remove", "path": path })),
        _ => operations.push(json!({ "op": "add", "path": path, "value": patch })),
    }
}

/// The first field that was sent and that the server dropped, as a schema does without a word.
pub(super) fn first_dropped(sent: &Value, kept: &Value) -> Option<FieldPath> {
    /// Gives the keys from the inside out.
    fn find<'a>(sent: &'a Value, kept: &Value) -> Option<Vec<&'a str>> {
        match (sent, kept) {
            (Value::Object(fields), _) => fields.iter().find_map(|(key, value)| {
                find(value, &kept[key]).map(|inner| [inner, vec![key]].concat())
            }),
            (Value::Array(sent), Value::Array(kept)) if sent.len() == kept.len() => {
                sent.iter().zip(kept).find_map(|(sent, kept)| find(sent, kept))
            }
            // Built-in kinds leave out zero values.
            (_, Value::Null) if !is_zero(sent) => Some(Vec::new()),
            _ => None,
        }
    }
    // The server turns a Secret's `stringData` into `data`.
    let mut fields = sent.as_object()?.iter().filter(|(key, _)| *key != "stringData");
    let (top, inner) = fields.find_map(|(key, value)| Some((key, find(value, &kept[key])?)))?;
    Some(inner.into_iter().rfold(FieldPath::default().join(top), |path, key| path.join(key)))
}

fn is_zero(value: &Value) -> bool {
    [Value::Null, json!(false), json!(0), json!(""), json!([])].contains(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs() {
        let from = json!({ "a": { "same": 1, "gone": 2 }, "list": [1] });
        let to = json!({ "a": { "same": 1 }, "list": [1, 2], "new": { "x": 1 } });
        let expected = json!({ "a": { "gone": null }, "list": [1, 2], "new": { "x": 1 } });
        assert_eq!(between(&from, &to), Some(expected));
        assert_eq!(between(&from, &from), None);
    }

    #[test]
    fn edits_neither_change_state_in_the_status_nor_bring_any() {
        let from = json!({ "status": { "a.io/hearken-state": "ours" } });
        let mut to = json!({ "status": { "b.io/hearken-state": "copied", "size": 1 } });
        keep_state(&from, &mut to);
        assert_eq!(to, json!({ "status": { "a.io/hearken-state": "ours", "size": 1 } }));
    }

    #[test]
    fn a_guarded_patch_tests_what_it_replaces() {
        let object = json!({ "metadata": { "uid": "u", "annotations": { "a/b": "1", "c": "2" } } });
        let patch = json!({ "metadata": { "annotations": { "a/b": "3", "c": null } } });
        let expected = json!([
            { "op": "test", "path": "/metadata/uid", "value": "u" },
            { "op": "test", "path": "/metadata/annotations/a~1b", "value": "1" },
            { "op": "add", "path": "/metadata/annotations/a~1b", "value": "3" },
            { "op": "test", "path": "/metadata/annotations/c", "value": "2" },
            { "op": "remove", "path": "/metadata/annotations/c" },
        ]);
        assert_eq!(guarded(&object, &patch), expected);
    }

    #[test]
    fn a_pruned_field_is_found_but_an_omitted_zero_is_not() {
        let sent = json!({ "status": { "empty": "", "items": [{ "a": 1, "b": 2 }] } });
        let dropped = |kept| first_dropped(&sent, &kept).map(|path| path.to_string());
        assert_eq!(
            dropped(json!({ "status": { "items": [{ "a": 1 }] } })).unwrap(),
            "status.items.b"
        );
        assert_eq!(dropped(json!({ "status": { "items": [{ "a": 1, "b": 2 }] } })), None);
    }
}
