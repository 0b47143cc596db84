//! One version of one object.

pub(crate) mod essence;
mod partial;
pub(crate) mod status;

use std::{
    any::Any,
    fmt,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::partial::is_head;
use self::{partial::Partial, status::without_state};
use crate::FieldPath;

/// Velero puts this label on everything that it restores.
const VELERO_RESTORE: &str = "velero.io/restore-name";

/// One version of an object as raw JSON. Clones share it, and whatever was derived from it.
#[derive(Clone)]
pub struct Object(Arc<Inner>);

struct Inner {
    /// The whole object or, if there is a `partial`, its head.
    head: Value,
    partial: Option<Partial>,
    essence: OnceLock<Arc<str>>,
    decoded: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

/// JSON that does not fit a Rust type. It never quotes a value, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode {path}: {reason}")]
pub struct DecodeError {
    path: String,
    reason: String,
}

impl Object {
    /// Wraps an object as the API server sent it.
    pub fn new(json: Value) -> Self {
        Self::of(json, None)
    }

    /// Wraps JSON text, and parses no more than its head until the rest is asked for. Gives `None`
    /// unless all of it would parse.
    pub fn lazy(json: &str) -> Option<Self> {
        Partial::split(json).map(|(head, partial)| Self::of(head, Some(partial)))
    }

    fn of(head: Value, partial: Option<Partial>) -> Self {
        Self(Arc::new(Inner { head, partial, essence: OnceLock::new(), decoded: Mutex::default() }))
    }

    /// The raw JSON.
    pub fn json(&self) -> &Value {
        self.0.partial.as_ref().map_or(&self.0.head, Partial::whole)
    }

    /// JSON that has at least the object's `apiVersion`, `kind`, `metadata` and `status`.
    pub fn head(&self) -> &Value {
        &self.0.head
    }

    /// The cheapest JSON that has all of these top-level fields.
    pub fn covering<'a>(&self, keys: impl IntoIterator<Item = &'a String>) -> &Value {
        if keys.into_iter().all(|key| is_head(key)) { self.head() } else { self.json() }
    }

    pub(crate) fn field(&self, path: &FieldPath) -> Option<&Value> {
        path.get(path.keys().first().map_or_else(|| self.json(), |key| self.covering([key])))
    }

    fn partial(&self) -> Option<&Partial> {
        self.0.partial.as_ref()
    }

    /// The object as a `K`, decoded at most once for each type.
    pub fn decode<K>(&self) -> Result<Arc<K>, DecodeError>
    where
        K: DeserializeOwned + Send + Sync + 'static,
    {
        let mut decoded = self.0.decoded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = decoded.iter().find_map(|any| Arc::clone(any).downcast().ok()) {
            return Ok(known);
        }
        let direct = self.partial().and_then(|partial| hearken_json::from_str(partial.text()).ok());
        let bare = |error| decode(&without_state(self.json()).ok_or(error)?);
        let whole = || decode::<K>(self.json()).or_else(bare);
        let typed = Arc::new(direct.map_or_else(whole, Ok)?);
        decoded.push(typed.clone());
        Ok(typed)
    }

    /// The kind, such as `Widget`.
    pub fn kind(&self) -> &str {
        self.head()["kind"].as_str().unwrap_or_default()
    }

    /// The API group, which is empty for the core kinds.
    pub(crate) fn group(&self) -> &str {
        let both = self.head()["apiVersion"].as_str().unwrap_or_default();
        both.rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// The version of its kind, such as `v1`.
    pub(crate) fn kind_version(&self) -> &str {
        let both = self.head()["apiVersion"].as_str().unwrap_or_default();
        both.rsplit_once('/').map_or(both, |(_, version)| version)
    }

    /// The namespace, unless the kind is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.meta("namespace").as_str()
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.meta("name").as_str().unwrap_or_default()
    }

    /// The uid, which tells this object from others that had its name.
    pub fn uid(&self) -> &str {
        self.meta("uid").as_str().unwrap_or_default()
    }

    /// The resource version.
    pub fn version(&self) -> &str {
        self.meta("resourceVersion").as_str().unwrap_or_default()
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.meta("annotations")[key].as_str()
    }

    /// The finalizers, in order.
    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        self.meta("finalizers").as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// Whether its deletion has been requested.
    pub fn is_terminating(&self) -> bool {
        !self.meta("deletionTimestamp").is_null()
    }

    /// Whether it is marked as restored from a backup, for the operator of this name. What that
    /// operator stored on it then counts under the new uid.
    pub fn is_restored(&self, operator: &str) -> bool {
        let mark = self.annotation(&format!("{operator}/hearken-restored"));
        mark.is_some_and(|value| value != "false")
            || self.meta("labels").get(VELERO_RESTORE).is_some()
    }

    /// The generation, if the kind counts them.
    pub fn generation(&self) -> Option<u64> {
        self.meta("generation").as_u64()
    }

    /// Whether it is a core Secret, whose content must never be written down.
    pub fn is_secret(&self) -> bool {
        self.kind() == "Secret" && self.head()["apiVersion"] == "v1"
    }

    pub(crate) fn meta(&self, key: &str) -> &Value {
        &self.head()["metadata"][key]
    }

    /// The same version, with another idea of what counts as a change.
    pub(crate) fn with_essence(&self, essence: Arc<str>) -> Self {
        let head = self.json().clone();
        Self(Arc::new(Inner {
            head,
            partial: None,
            essence: essence.into(),
            decoded: Mutex::default(),
        }))
    }

    /// The canonical text of all that counts as a change.
    pub(crate) fn essence(&self) -> &Arc<str> {
        self.0.essence.get_or_init(|| essence::of(self))
    }
}

/// Names the object and leaves its content out.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} at version {:?}", self.kind(), self.name(), self.version())
    }
}

/// Equal values get equal text, even if some other crate turned on serde_json's `preserve_order`.
fn canonical(mut value: Value) -> Arc<str> {
    value.sort_all_objects();
    value.to_string().into()
}

pub(crate) fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, DecodeError> {
    hearken_json::from_value(json).map_err(|error| {
        let path = match error.path() {
            "." => "the object",
            path => path,
        };
        DecodeError { path: path.to_owned(), reason: without_values(&error.cause().to_string()) }
    })
}

/// Keeps what serde expected, which comes from the type, and drops what it found.
fn without_values(message: &str) -> String {
    let standard = ["invalid type", "invalid value", "invalid length", "unknown variant"];
    match (standard.iter().find(|s| message.starts_with(**s)), message.rsplit_once(", expected ")) {
        (Some(fault), Some((_, expected))) => format!("{fault}, expected {expected}"),
        _ if message.starts_with("missing field") => message.to_owned(),
        _ => "invalid value".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_decode_error_gives_the_path_and_not_the_value() {
        let object = Object::new(json!({ "spec": { "size": "hunter2, expected x" } }));
        let error = object.decode::<BTreeMap<String, BTreeMap<String, i64>>>().unwrap_err();
        assert_eq!(error.to_string(), "cannot decode spec.size: invalid type, expected i64");
    }

    #[test]
    fn json_of_any_shape_reads_as_nameless() {
        for json in [json!(null), json!([1]), json!({ "metadata": 3 })] {
            let object = Object::new(json);
            assert_eq!((object.name(), object.finalizers().count()), ("", 0));
        }
    }
}
