//! An admission request before its objects are given a type.

use std::{collections::BTreeMap, sync::Arc};

use http::{Extensions, HeaderMap};
use kube_core::{GroupVersionKind, GroupVersionResource};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Denial, Operation, UserInfo};

/// The body that the API server posts. kube's own type cannot keep the objects raw.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Envelope {
    pub(crate) api_version: String,
    pub(crate) request: Posted,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Posted {
    pub(crate) uid: String,
    pub(crate) kind: GroupVersionKind,
    pub(crate) resource: GroupVersionResource,
    sub_resource: Option<String>,
    #[serde(default)]
    name: String,
    namespace: Option<String>,
    operation: Operation,
    #[serde(default)]
    user_info: UserInfo,
    dry_run: Option<bool>,
    // Parsed later, so that an object that nests too deeply still gets a denial.
    #[serde(skip)]
    object: Option<String>,
    #[serde(skip)]
    old_object: Option<String>,
    #[serde(skip)]
    options: Option<String>,
}

impl Envelope {
    /// The error says where the body is at fault, and quotes nothing of it.
    pub(crate) fn read(body: &[u8]) -> Result<Self, String> {
        let body = hearken_json::text(body);
        let mut envelope: Self = hearken_json::from_str(&body).map_err(|error| {
            format!("line {}, column {}", error.cause().line(), error.cause().column())
        })?;
        let request = hearken_json::members(&body)
            .and_then(|review| hearken_json::members(review.get("request").unwrap_or(&"")))
            .map_err(|fault| format!("column {}", fault.column()))?;
        let Posted { object, old_object, options, .. } = &mut envelope.request;
        [*object, *old_object, *options] = ["object", "oldObject", "options"]
            .map(|key| request.get(key).copied().map(String::from));
        Ok(envelope)
    }
}

impl Posted {
    /// For a Namespace, its own name.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }

    /// The labels of the object or, on a deletion, of the old one.
    pub(crate) fn labels(&self) -> Option<BTreeMap<String, String>> {
        let raw = self.object.as_ref().or(self.old_object.as_ref())?;
        let metadata = *hearken_json::members(raw).ok()?.get("metadata")?;
        hearken_json::from_str(hearken_json::members(metadata).ok()?.get("labels")?).ok()
    }
}

/// What the server adds to a request.
#[derive(Clone, Default)]
pub(crate) struct Surroundings {
    pub(crate) headers: HeaderMap,
    pub(crate) peer: Option<Arc<[u8]>>,
    pub(crate) state: Arc<Extensions>,
    pub(crate) warnings: Arc<Mutex<Vec<String>>>,
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) uid: String,
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
    pub(crate) subresource: Option<String>,
    pub(crate) operation: Operation,
    pub(crate) user: UserInfo,
    pub(crate) dry_run: bool,
    pub(crate) new: Value,
    pub(crate) old: Value,
    pub(crate) options: Value,
    pub(crate) around: Surroundings,
}

impl Request {
    pub(crate) fn parse(posted: Posted, around: Surroundings) -> Result<Self, Denial> {
        let parse = |raw: Option<String>| match raw {
            None => Ok(Value::Null),
            Some(raw) => hearken_json::parse(&raw)
                .map_err(|error| Denial::new(format!("cannot read the object: {error}"))),
        };
        Ok(Self {
            uid: posted.uid,
            name: posted.name,
            namespace: posted.namespace.filter(|namespace| !namespace.is_empty()),
            subresource: posted.sub_resource.filter(|subresource| !subresource.is_empty()),
            operation: posted.operation,
            user: posted.user_info,
            dry_run: posted.dry_run.unwrap_or(false),
            new: parse(posted.object)?,
            old: parse(posted.old_object)?,
            options: parse(posted.options)?,
            around,
        })
    }

    /// The object that the request is about: a deletion has only the old one.
    pub(crate) fn subject(&self) -> &Value {
        if self.new.is_null() { &self.old } else { &self.new }
    }
}

/// Gives `raw` its type. A denial names the field, and never its value, which may be a secret.
pub(crate) fn decode<K: DeserializeOwned>(raw: &Value, what: &str) -> Result<K, Denial> {
    let decoded = hearken_json::from_value(raw).or_else(|error| {
        hearken_json::from_value(&hearken_registry::without_state(raw).ok_or(error)?)
    });
    decoded.map_err(|error| {
        let text = error.cause().to_string();
        let standard = ["invalid type: ", "invalid value: ", "invalid length ", "unknown variant "];
        let cause = match text.rsplit_once(", expected ") {
            Some((_, expected)) if standard.iter().any(|start| text.starts_with(start)) => {
                format!("expected {expected}")
            }
            _ if text.starts_with("missing field `") => text,
            _ => "the value does not fit".to_owned(),
        };
        Denial::new(format!("cannot decode the {what} at {}: {cause}", error.path()))
    })
}
