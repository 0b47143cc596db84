//! One term of a field selector, which must mean here what it means to the API server.

use std::{borrow::Cow, fmt};

use kube_core::ApiResource;
use serde_json::Value;

use crate::{FieldPath, Object};

/// The server compares text, in which an absent field is empty.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct FieldTerm {
    pub(super) field: FieldPath,
    pub(super) value: String,
    pub(super) negated: bool,
}

impl FieldTerm {
    pub(super) fn holds(&self, object: &Object) -> bool {
        (selected_value(&self.field, object) == self.value) != self.negated
    }

    /// The term as it stands in a selector, unless its field cannot.
    pub(super) fn text(&self) -> Option<String> {
        // Only values can be escaped.
        let field = self.field.to_string();
        let is_plain = !field.is_empty() && !field.contains(['\\', ',', '=', '!', '[']);
        let value = self.value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        is_plain.then(|| format!("{field}{}={value}", if self.negated { "!" } else { "" }))
    }

    /// Whether it names a place, which an object that is there can never leave.
    pub(super) fn is_place(&self, resource: &ApiResource) -> bool {
        let is_pod = resource.group.is_empty() && resource.plural == "pods";
        let is_fixed = match keys(&self.field) {
            ["metadata", "name" | "namespace", ""] => true,
            ["spec", "nodeName" | "host", ""] => is_pod,
            _ => false,
        };
        // A Pod that has no node yet does leave.
        is_fixed && !self.negated && !self.value.is_empty()
    }
}

impl fmt::Debug for FieldTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let not = if self.negated { " not" } else { "" };
        write!(f, "field {} must{not} equal {:?}", self.field, self.value)
    }
}

/// The first keys of a path, and empty ones past its end.
fn keys(field: &FieldPath) -> [&str; 3] {
    std::array::from_fn(|position| field.keys().get(position).map_or("", String::as_str))
}

/// What the server compares. Mostly that is the JSON at this path, but Kubernetes' own kinds read
/// their Go structs, in each `ToSelectableFields` under `pkg/registry`.
fn selected_value<'a>(field: &FieldPath, object: &'a Object) -> Cow<'a, str> {
    let at = |pointer| text(object.json().pointer(pointer));
    let api_version = object.head()["apiVersion"].as_str().unwrap_or_default();
    let (found, otherwise) = match (api_version, object.kind(), keys(field)) {
        ("v1", "Pod", ["spec", "host", ""]) => (at("/spec/nodeName"), ""),
        ("v1", "Pod", ["spec", "hostNetwork", ""]) => (at("/spec/hostNetwork"), "false"),
        ("v1", "Node", ["spec", "unschedulable", ""]) => (at("/spec/unschedulable"), "false"),
        ("v1", "Event", ["source", "", ""]) => {
            (at("/source/component").or_else(|| at("/reportingComponent")), "")
        }
        ("batch/v1", "Job", ["status", "successful", ""]) => (at("/status/succeeded"), "0"),
        _ => (text(object.field(field)), ""),
    };
    found.unwrap_or(otherwise.into())
}

fn text(value: Option<&Value>) -> Option<Cow<'_, str>> {
    match value? {
        Value::String(text) if !text.is_empty() => Some(text.as_str().into()),
        value @ (Value::Bool(_) | Value::Number(_)) => Some(value.to_string().into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(field: &str, value: &str, negated: bool) -> FieldTerm {
        FieldTerm { field: field.parse().unwrap(), value: value.into(), negated }
    }

    #[test]
    fn a_value_is_escaped_and_a_field_with_syntax_in_it_is_no_term() {
        assert_eq!(term("a.b", r"x,c=\", true).text().as_deref(), Some(r"a.b!=x\,c\=\\"));
        for field in ["a=b", "a,b", "a!", r"a\", r#"a["b.c"]"#] {
            assert_eq!(term(field, "x", false).text(), None, "{field}");
        }
    }

    #[test]
    fn only_what_an_object_cannot_leave_is_a_place() {
        let resource = |group: &str| ApiResource {
            group: group.into(),
            version: "v1".into(),
            api_version: String::new(),
            kind: "Pod".into(),
            plural: "pods".into(),
        };
        let (pods, custom) = (resource(""), resource("example.com"));
        assert!(term("spec.nodeName", "a", false).is_place(&pods));
        assert!(term("metadata.name", "a", false).is_place(&custom));
        assert!(!term("spec.nodeName", "a", false).is_place(&custom));
        assert!(!term("spec.nodeName", "", false).is_place(&pods));
        assert!(!term("spec.nodeName", "a", true).is_place(&pods));
        assert!(!term("status.phase", "Running", false).is_place(&pods));
    }
}
