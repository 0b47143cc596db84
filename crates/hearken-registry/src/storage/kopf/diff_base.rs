//! kopf's essence, which it stores as the diff-base, and kopf's idea of equality.

use serde_json::{Value, json};

use super::{KopfStorage, keys};
use crate::{
    Object,
    path::{put, remove},
};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub(super) const NOT_CONTENT: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

impl KopfStorage {
    /// What kopf would store for `json`, which is some version of `object`.
    pub(super) fn essence(&self, json: &Value, object: &Object) -> Value {
        let fields = json.as_object().into_iter().flatten();
        let content = fields.filter(|(key, _)| !NOT_CONTENT.contains(&key.as_str()));
        let mut essence = Value::from_iter(content.map(|(key, value)| (key, value.clone())));

        let all = &json["metadata"]["annotations"];
        let is_state = |key: &str| {
            key.split_once('/').is_some_and(|(prefix, _)| {
                keys::is_kopfs(prefix) || all.get(format!("{prefix}/{}", keys::MARKER)).is_some()
            })
        };
        let kept = all.as_object().into_iter().flatten();
        let kept = kept.filter(|(key, _)| *key != LAST_APPLIED && !is_state(key));
        let kept = Value::from_iter(kept.map(|(key, value)| (key, value.clone())));
        essence["metadata"] = json!({ "labels": json["metadata"]["labels"], "annotations": kept });

        // A field that any handler names counts for all of them.
        for path in self.handlers.iter().flat_map(|h| h.field.iter().chain(h.filter.fields())) {
            if let Some(value) = get(json, path.keys()) {
                put(&mut essence, path.keys(), value.clone());
            }
        }
        self.drop_ignored(&mut essence, object);
        essence
    }

    /// Removes the ignored fields and our own state.
    pub(super) fn drop_ignored(&self, json: &mut Value, object: &Object) {
        self.kopf.ignored.iter().for_each(|path| remove(json, path.keys()));
        self.drop_state(json, object);
    }

    pub(super) fn drop_state(&self, json: &mut Value, object: &Object) {
        let (kopf, own) = (&self.kopf, self.diff_base_keys(object));
        if let Some(Value::Object(all)) = json.pointer_mut("/metadata/annotations") {
            // A prefix counts as marked even before our first write has marked it.
            let hides = |prefix: &str| {
                (kopf.progress.has_annotations() && prefix == kopf.progress_prefix)
                    || (kopf.prefixes().any(|own| own == prefix) && keys::marker(prefix).is_some())
            };
            all.retain(|key, _| {
                !own.contains(key) && !key.split_once('/').is_some_and(|(p, _)| hides(p))
            });
        }
        remove(json, kopf.progress_field.keys());
        if kopf.diff_base.has_status() {
            remove(json, kopf.diff_base_field.keys());
        }
        let parts: [&[&str]; 4] =
            [&["metadata", "annotations"], &["metadata", "labels"], &["metadata"], &["status"]];
        for path in parts {
            if get(json, path).is_some_and(|part| part.is_null() || *part == json!({})) {
                remove(json, path);
            }
        }
    }

    /// The version of `object` that a diff-base describes. It differs from `object` only where
    /// kopf would see a change.
    pub(super) fn version(&self, diff_base: &Value, object: &Object) -> Object {
        let current = self.essence(object.json(), object);
        if same(diff_base, &current) {
            return object.clone();
        }
        let mut old = aligned(diff_base, &current);
        for path in &self.kopf.ignored {
            if let Some(value) = get(object.json(), path.keys()) {
                put(&mut old, path.keys(), value.clone());
            }
        }
        self.seen(&Object::new(old))
    }
}

/// Whether kopf's diff is empty. It takes `null` for an absent key, but not inside a list.
pub(super) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(one), Value::Object(two)) => one
            .keys()
            .chain(two.keys().filter(|key| !one.contains_key(*key)))
            .all(|key| same(&a[key], &b[key])),
        _ => equal_in_python(a, b),
    }
}

pub(super) fn same_text(a: &str, b: &str) -> bool {
    let parse = |text| hearken_json::parse(text).ok();
    a == b || parse(a).zip(parse(b)).is_some_and(|(a, b)| same(&a, &b))
}

/// In Python, `1`, `1.0` and `True` are equal.
fn equal_in_python(a: &Value, b: &Value) -> bool {
    let whole = |value: &Value| match value {
        Value::Bool(flag) => Some(i128::from(*flag)),
        Value::Number(number) => number.as_i128().or_else(|| {
            number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e38).map(|n| n as i128)
        }),
        _ => None,
    };
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal_in_python(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equal_in_python(a, b)))
        }
        _ => a == b || whole(a).is_some_and(|a| Some(a) == whole(b)),
    }
}

/// `old`, spelled as `new` wherever kopf finds them equal.
fn aligned(old: &Value, new: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (old, new) else {
        return if same(old, new) { new.clone() } else { old.clone() };
    };
    let kept = before.iter().map(|(key, value)| (key, aligned(value, &new[key])));
    let nulls = after.iter().filter(|(key, value)| value.is_null() && old[key].is_null());
    let nulls = nulls.map(|(key, _)| (key, Value::Null));
    kept.filter(|(_, value)| !value.is_null()).chain(nulls).collect()
}

pub(super) fn get<'a>(json: &'a Value, path: &[impl AsRef<str>]) -> Option<&'a Value> {
    path.iter().try_fold(json, |value, key| value.get(key.as_ref()))
}
