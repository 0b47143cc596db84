//! An object as a flat list of the fields that runs can be compared by.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// Each leaf's JSON, by a path such as `status.conditions[Ready].reason`.
pub(crate) type Fields = BTreeMap<String, String>;

/// What [`flatten`] leaves out, for the report.
pub(crate) const ALWAYS_MASKED: &str =
    "times, uids, versions, generations, managedFields, and records in JSON that frameworks keep";

/// An object's key holds the first two. The rest depend on the way by which a state was reached.
const SKIPPED_METADATA: [&str; 6] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "managedFields"];

pub(crate) fn flatten(object: &Value) -> Fields {
    let mut fields = Fields::new();
    add(&mut fields, "", object);
    fields
}

/// Whether `path` is `prefix`, or lies below it.
pub(crate) fn is_within(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn add(fields: &mut Fields, path: &str, value: &Value) {
    match value {
        Value::Null => {}
        Value::Object(members) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, member) in members.iter().filter(|(name, it)| !is_skipped(path, name, it)) {
                add(fields, &format!("{path}{dot}{name}"), member);
            }
        }
        Value::Array(items) => {
            let names = item_names(path, items);
            for (index, item) in items.iter().enumerate() {
                let name =
                    names.as_ref().map_or_else(|| index.to_string(), |all| all[index].into());
                add(fields, &format!("{path}[{name}]"), item);
            }
        }
        // Two runs within one second would agree on a time, so it cannot be left to be learned.
        Value::String(text) if is_time(text) => drop(fields.insert(path.into(), "a time".into())),
        leaf => drop(fields.insert(path.into(), leaf.to_string())),
    }
}

fn is_skipped(parent: &str, name: &str, value: &Value) -> bool {
    // Frameworks keep their records so, with counts of calls and retries.
    let is_record = value.as_str().is_some_and(|text| text.starts_with("{\""));
    match parent {
        "metadata" => SKIPPED_METADATA.contains(&name),
        "metadata.annotations" => is_record,
        "status" if name.contains('/') => is_record,
        _ => name == "observedGeneration",
    }
}

/// A restart may change the order of conditions or finalizers, so items go by name if they can.
fn item_names<'a>(path: &str, items: &'a [Value]) -> Option<Vec<&'a str>> {
    let by = |name: fn(&'a Value) -> &'a Value| {
        let names: Vec<_> = items.iter().map(|item| name(item).as_str()).collect::<Option<_>>()?;
        (BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
    };
    match path {
        "metadata.finalizers" => by(|item| item),
        // An owner's name may be generated, while the path must be the same in every run.
        "metadata.ownerReferences" => by(|item| &item["kind"]),
        _ => by(|item| &item["name"]).or_else(|| by(|item| &item["type"])),
    }
}

/// Whether `text` begins as an RFC 3339 time does.
fn is_time(text: &str) -> bool {
    const SHAPE: &[u8] = b"0000-00-00T00:00:00";
    let shape = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape.take(SHAPE.len()).eq(SHAPE.iter().copied())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_record_in_the_status_is_left_out_and_other_json_there_is_not() {
        let status = json!({ "op.io/state": r#"{"serial":1}"#, "config": r#"{"a":1}"# });
        let fields = super::flatten(&json!({ "status": status }));
        assert_eq!(Vec::from_iter(fields.keys()), ["status.config"]);
    }
}
