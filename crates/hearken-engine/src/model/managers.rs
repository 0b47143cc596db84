//! Who wrote which field, as the API server records it in `managedFields`.
//!
//! That record outlives this process and costs no write of ours. It tells what a handler has put
//! in the status, and whether somebody else has put back our state.

use hearken_watch::RawObject;
use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// The API server's limit.
const MANAGER_BYTES: usize = 128;

struct Entry {
    manager: Value,
    subresource: Value,
    fields_v1: Value,
}

impl Entry {
    fn has_conditions_by(&self, operator: &str) -> bool {
        self.manager.as_str().and_then(|name| name.split('/').next()) == Some(operator)
            && self.fields_v1["f:status"].get("f:conditions").is_some()
    }
}

fn entries(object: &RawObject) -> Vec<Entry> {
    let entry = |text| {
        let mut entry = hearken_json::parse(text).ok()?;
        let mut take = |key| entry.get_mut(key).map(Value::take).unwrap_or_default();
        Some(Entry {
            manager: take("manager"),
            subresource: take("subresource"),
            fields_v1: take("fieldsV1"),
        })
    };
    split(object).into_iter().filter_map(entry).collect()
}

/// The field managers of one handler.
#[derive(Clone, Debug)]
pub(crate) struct Author {
    /// For all but the status.
    pub(crate) operator: String,
    pub(crate) status: String,
    /// Status fields under the operator's own name are this handler's, since it has no peer.
    only: bool,
}

impl Author {
    pub(crate) fn new(operator: &str, handler: &str, only: bool) -> Self {
        let mut status = format!("{operator}/{handler}");
        if status.len() > MANAGER_BYTES {
            let hash = Sha256::digest(handler).into_iter().take(8);
            let hash = String::from_iter(hash.map(|byte| format!("{byte:02x}")));
            status.truncate(status.floor_char_boundary(MANAGER_BYTES - hash.len()));
            status.push_str(&hash);
        }
        Self { operator: operator.to_owned(), status, only }
    }

    /// The operator itself, and no handler.
    pub(crate) fn engine(operator: &str) -> Self {
        Self { operator: operator.to_owned(), status: operator.to_owned(), only: false }
    }

    pub(crate) fn is_engine(&self) -> bool {
        self.status == self.operator
    }

    /// Takes out of `status` what this author wrote to `object`, except the fields in `keep`.
    pub(crate) fn withdraw(&self, object: &RawObject, status: &mut Value, keep: &[&str]) {
        let is_ours = |entry: &Entry| {
            entry.manager == self.status || (self.only && entry.manager == self.operator)
        };
        let (ours, others): (Vec<_>, Vec<_>) = entries(object).into_iter().partition(is_ours);
        let others = Vec::from_iter(others.iter().map(|entry| &entry.fields_v1["f:status"]));
        for Entry { mut fields_v1, .. } in ours {
            if let Some(Value::Object(owned)) = fields_v1.get_mut("f:status") {
                owned
                    .retain(|key, _| !keep.iter().any(|kept| key.strip_prefix("f:") == Some(kept)));
                remove(status, &fields_v1["f:status"], &others);
            }
        }
    }
}

/// In `owned` and in each of `others`, a field is a key `f:<name>`. One that has nothing below it
/// is owned whole, as an atomic map is. One that has the key `.` goes once it is empty.
fn remove(value: &mut Value, owned: &Value, others: &[&Value]) {
    let Value::Object(fields) = value else { return };
    fields.retain(|name, field| {
        let key = format!("f:{name}");
        let Some(below) = owned[&key].as_object() else { return true };
        let others = Vec::from_iter(others.iter().filter_map(|other| other.get(&key)));
        if below.is_empty() {
            return others.iter().any(|other| other.as_object().is_some_and(|it| !it.is_empty()));
        }
        remove(field, &owned[&key], &others);
        field.as_object().is_some_and(|rest| !rest.is_empty()) || !below.contains_key(".")
    });
}

/// Whether the operator, or one of its handlers, has written the object's conditions.
pub(crate) fn has_written_conditions(object: &RawObject, operator: &str) -> bool {
    entries(object).iter().any(|entry| entry.has_conditions_by(operator))
}

/// Whether it wrote them to the object itself, as it must if the kind has no status subresource.
pub(crate) fn has_written_conditions_inline(object: &RawObject, operator: &str) -> bool {
    entries(object).iter().any(|it| it.has_conditions_by(operator) && it.subresource.is_null())
}

/// When anybody last changed a field that they still own.
pub(crate) fn last_write(object: &RawObject) -> Option<Timestamp> {
    let time = |entry| hearken_json::parse(entry).ok()?["time"].as_str()?.parse().ok();
    split(object).into_iter().filter_map(time).max()
}

/// The entries that an [`Author`] or the tracker can need, as a JSON array, or nothing if there
/// are none.
pub(crate) fn of_interest(object: &RawObject, operator: &str) -> String {
    let (state, ours) =
        (format!("\"f:{operator}/hearken-state"), format!("\"manager\":\"{operator}"));
    if ![&state, &ours].into_iter().any(|sign| object.managed_fields().contains(sign)) {
        return String::new();
    }
    let mut kept = split(object);
    let is_status = |entry: &str| entry.contains("\"f:status\"");
    let shares_status = kept.iter().any(|entry| entry.contains(&ours) && is_status(entry));
    kept.retain(|entry| {
        (shares_status && is_status(entry)) || (!entry.contains(&ours) && entry.contains(&state))
    });
    if kept.is_empty() { String::new() } else { format!("[{}]", kept.join(",")) }
}

/// Each entry as text. Most are of no interest, and a search is far cheaper than a parse.
fn split(object: &RawObject) -> Vec<&str> {
    hearken_json::elements(object.managed_fields()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn managed(entries: Value) -> RawObject {
        let metadata = json!({ "name": "a", "managedFields": entries });
        RawObject::from_resource(&json!({ "apiVersion": "v1", "kind": "X", "metadata": metadata }))
            .unwrap()
    }

    #[test]
    fn a_handler_withdraws_its_own_fields_and_no_others() {
        let ours = json!({ "f:a": {}, "f:conditions": {}, "f:map": { ".": {}, "f:x": {} },
            "f:emptied": { ".": {}, "f:x": {} }, "f:atomic": {}, "f:filled": {} });
        let object = managed(json!([
            { "manager": "op.io/h", "fieldsV1": { "f:status": ours } },
            { "manager": "op.io/other", "fieldsV1": { "f:status": { "f:b": {}, "f:filled": { "f:z": {} } } } },
            { "manager": "op.io", "fieldsV1": { "f:status": { "f:old": {} } } },
        ]));
        let left = |only| {
            let mut status = json!({ "a": 1, "b": 2, "old": 3, "conditions": [1],
                "map": { "x": 1, "y": 2 }, "emptied": { "x": 1 }, "atomic": { "x": 1 }, "filled": { "z": 1 } });
            Author::new("op.io", "h", only).withdraw(&object, &mut status, &["conditions"]);
            assert_eq!(status.as_object_mut().unwrap().remove("filled"), Some(json!({ "z": 1 })));
            status
        };
        assert_eq!(left(false), json!({ "b": 2, "old": 3, "conditions": [1], "map": { "y": 2 } }));
        assert_eq!(left(true), json!({ "b": 2, "conditions": [1], "map": { "y": 2 } }));
    }

    #[test]
    fn what_is_of_interest_still_tells_who_wrote_the_state() {
        let state = json!({ "f:metadata": { "f:annotations": { "f:op.io/hearken-state": {} } } });
        for (manager, overwritten) in [("op.io", false), ("kubectl", true)] {
            let object = managed(json!([
                { "manager": "helm", "fieldsV1": { "f:spec": {} } },
                { "manager": manager, "fieldsV1": state },
            ]));
            let kept = of_interest(&object, "op.io");
            assert!(!kept.contains("helm"));
            assert_eq!(kept.contains("f:op.io/hearken-state"), overwritten, "{kept}");
        }
    }

    #[test]
    fn long_ids_get_managers_that_fit_and_differ() {
        let [a, b] =
            ["a", "b"].map(|end| Author::new("op.io", &("x".repeat(252) + end), false).status);
        assert!(a.len() == MANAGER_BYTES && a != b, "{a} {b}");
    }
}
