//! What counts as a change.
//!
//! The *essence* of an object is its raw JSON without `apiVersion`, `kind`, `status`, and all
//! metadata but labels and annotations. These annotations are left out too: kubectl's last applied
//! configuration, any whose name starts with `hearken-`, and kopf's. An update is a difference in
//! the essence. A handler with a field compares only that field, which may be in the status.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde_json::{Map, Value};

use super::{Object, canonical, partial::is_head, status};
use crate::{FieldPath, baseline::digest};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const KOPF_DOMAIN: &str = "kopf.zalando.org";

/// Everything but the type, the status, and metadata other than labels and users' annotations.
pub(crate) fn of(object: &Object) -> Arc<str> {
    let mut fields = body(object);
    let mut metadata = Map::new();
    let labels = object.meta("labels").as_object().filter(|labels| !labels.is_empty());
    metadata.extend(labels.map(|labels| ("labels".to_owned(), labels.clone().into())));
    metadata.extend(user_annotations(object).map(|kept| ("annotations".to_owned(), kept)));
    if !metadata.is_empty() {
        fields.insert("metadata".into(), canonical(metadata.into()).to_string().into());
    }
    join(fields)
}

/// What the owner asks for: the spec, or whatever the kind has in place of one.
pub(crate) fn without_metadata(object: &Object) -> Arc<str> {
    join(body(object))
}

/// Top-level fields, each as canonical JSON.
type Fields<'a> = BTreeMap<Cow<'a, str>, Cow<'a, str>>;

fn body(object: &Object) -> Fields<'_> {
    match object.partial() {
        Some(partial) => partial.canonical_body().collect(),
        None => {
            let all = object.json().as_object().into_iter().flatten();
            let body = all.filter(|(key, _)| !is_head(key));
            body.map(|(key, value)| (key.into(), canonical(value.clone()).to_string().into()))
                .collect()
        }
    }
}

fn join(fields: Fields<'_>) -> Arc<str> {
    let room = fields.iter().map(|(key, value)| key.len() + value.len() + 4).sum::<usize>();
    let mut text = String::with_capacity(room + 2);
    for (key, value) in fields {
        text.extend([
            if text.is_empty() { "{" } else { "," },
            &Value::from(key).to_string(),
            ":",
            &value,
        ]);
    }
    text.push_str(if text.is_empty() { "{}" } else { "}" });
    text.into()
}

/// The part of an object that a handler follows: its field, or else the essence. An absent
/// field is `null`.
pub(crate) fn view(object: &Object, field: Option<&FieldPath>) -> Arc<str> {
    let Some(field) = field else { return Arc::clone(object.essence()) };
    // Following our own state would make every write look like a change.
    let value = if field.is(&["metadata", "annotations"]) {
        user_annotations(object)
    } else if field.is(&["status"]) {
        status::users_part(&object.head()["status"])
    } else {
        object.field(field).cloned()
    };
    canonical(value.unwrap_or_default())
}

/// Changes when the object is edited, or when its owner asks for a retry.
pub(crate) fn fingerprint(operator: &str, field: Option<&FieldPath>, object: &Object) -> String {
    let field = field.map(|field| view(object, Some(field)));
    let retry = object.annotation(&format!("{operator}/hearken-retry")).unwrap_or_default();
    digest(&[object.uid(), object.essence(), field.as_deref().unwrap_or_default(), retry])
}

fn user_annotations(object: &Object) -> Option<Value> {
    let all = object.meta("annotations").as_object()?;
    let kept: Map<_, _> = all
        .iter()
        .filter(|(key, _)| !is_bookkeeping(key, all))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    (!kept.is_empty()).then(|| kept.into())
}

/// Whether an annotation belongs to kubectl, or to any Hearken or kopf operator.
fn is_bookkeeping(key: &str, all: &Map<String, Value>) -> bool {
    let Some((prefix, name)) = key.split_once('/') else { return false };
    let kopf = prefix.strip_suffix(KOPF_DOMAIN).is_some_and(|s| s.is_empty() || s.ends_with('.'));
    kopf || key == LAST_APPLIED
        || name.starts_with("hearken-")
        || all.contains_key(&format!("{prefix}/kopf-managed"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn status_and_every_operators_state_are_no_change() {
        let object = Object::new(json!({
            "apiVersion": "v1", "kind": "X", "status": { "a": 1 }, "data": { "k": null },
            "metadata": { "name": "a", "finalizers": ["f"], "labels": {}, "annotations": {
                LAST_APPLIED: "", "other.io/hearken-state": "", "kopf.zalando.org/a": "",
                "x.kopf.zalando.org/a": "", "py.io/kopf-managed": "yes", "py.io/fn": "",
                "notkopf.zalando.org/kept": "1",
            } },
        }));
        let kept = r#"{"notkopf.zalando.org/kept":"1"}"#;
        let expected = format!(r#"{{"data":{{"k":null}},"metadata":{{"annotations":{kept}}}}}"#);
        assert_eq!(*view(&object, None), expected);
        assert_eq!(&*view(&object, Some(&"metadata.annotations".parse().unwrap())), kept);
        assert_eq!(&*view(&object, Some(&"status.a".parse().unwrap())), "1");
    }
}
