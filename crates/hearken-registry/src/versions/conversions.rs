//! The versions of a kind, as the webhook, the stored state and the commands use them.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{
    convert, schema,
    version::{Fault, Version},
};
use crate::diff;

/// A longer error probably holds much of the object.
const MESSAGE_BYTES: usize = 512;
/// Hiding shorter values would make a message unreadable.
const SHORTEST_HIDDEN: usize = 3;

/// [`Versions`](crate::Versions) without their Rust types. Clones share everything.
#[derive(Clone)]
pub struct Conversions(Arc<Inner>);

struct Inner {
    crd: CustomResourceDefinition,
    /// The oldest first, each with its schema in the CRD.
    versions: Vec<(Version, Value)>,
    mistakes: Vec<String>,
}

/// An object that cannot be converted. It names the object, and quotes none of its values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot convert {0}")]
pub struct ConversionError(String);

impl Conversions {
    pub(super) fn new(
        crd: CustomResourceDefinition,
        mut versions: Vec<Version>,
        mistakes: Vec<String>,
    ) -> Self {
        versions.sort_by_key(|version| kube_core::Version::parse(&version.name).generation());
        let with_schema = |version: Version| {
            let own = crd.spec.versions.iter().find(|own| own.name == version.name);
            (version, json!(own.and_then(|own| own.schema.as_ref()?.open_api_v3_schema.as_ref())))
        };
        let versions = versions.into_iter().map(with_schema).collect();
        Self(Arc::new(Inner { crd, versions, mistakes }))
    }

    /// The CRD's name, such as `widgets.example.com`.
    pub fn name(&self) -> &str {
        self.0.crd.metadata.name.as_deref().unwrap_or_default()
    }

    /// The CRD with all its versions. It does not yet say where the conversion webhook is.
    pub fn crd(&self) -> &CustomResourceDefinition {
        &self.0.crd
    }

    /// Every mistake in the set-up, one sentence each.
    pub fn mistakes(&self) -> Vec<String> {
        let unserved = self.crd().spec.versions.iter().filter(|it| it.storage && !it.served);
        let unserved = unserved.map(|it| format!("{} is stored, so it must be served", it.name));
        let all = self.0.mistakes.iter().cloned().chain(unserved);
        all.map(|mistake| format!("the versions of {}: {mistake}", self.name())).collect()
    }

    /// Whether the object is of this kind, in any version.
    pub fn is_for(&self, object: &Value) -> bool {
        let spec = &self.crd().spec;
        let group = object["apiVersion"].as_str().and_then(|both| Some(both.split_once('/')?.0));
        object["kind"] == spec.names.kind && group == Some(spec.group.as_str())
    }

    /// The object in another version, such as `v2`.
    ///
    /// # Errors
    /// A version is unknown, the object does not fit its type, or a conversion fails or panics.
    pub fn convert(&self, object: &Value, version: &str) -> Result<Value, ConversionError> {
        self.attempt(object, version).map_err(|fault| {
            let cause = match fault {
                Fault::Unfit(cause) => cause,
                Fault::Refused(cause) => without_values(cause, object),
                Fault::Panicked => "the conversion panicked".to_owned(),
            };
            let names = ["namespace", "name"].map(|key| object["metadata"][key].as_str());
            let name = Vec::from_iter(names.into_iter().flatten()).join("/");
            let (kind, from) = (&self.crd().spec.names.kind, version_of(object));
            let text = format!("{kind} {name} from {from} to {version}: {cause}");
            ConversionError(text.replace(char::is_control, " "))
        })
    }

    pub(super) fn attempt(&self, object: &Value, version: &str) -> Result<Value, Fault> {
        let ((from, _), (to, schema)) = (self.find(version_of(object))?, self.find(version)?);
        if from.name == to.name {
            return Ok(object.clone());
        }
        let mut converted = contained(|| convert::object(object, from, to))?;
        // The API server adds these only to what is stored in `to`, so a migration would be an edit.
        schema::add_defaults(&mut converted, schema);
        Ok(converted)
    }

    fn find(&self, name: &str) -> Result<&(Version, Value), Fault> {
        let found = self.0.versions.iter().find(|(version, _)| version.name == name);
        found.ok_or_else(|| Fault::Unfit(format!("this build does not know the version {name:?}")))
    }

    pub(super) fn versions(&self) -> impl Iterator<Item = &Version> {
        self.0.versions.iter().map(|(version, _)| version)
    }

    /// The versions' names, the oldest first.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.versions().map(|version| version.name.as_str())
    }

    /// The object without what the API server would drop from it.
    pub(crate) fn pruned(&self, mut object: Value) -> Value {
        if let Ok((_, schema)) = self.find(version_of(&object)) {
            schema::prune(&mut object, schema);
        }
        object
    }

    /// The object as its Rust type writes it.
    pub(super) fn known(&self, object: &Value) -> Result<Value, Fault> {
        let (version, _) = self.find(version_of(object))?;
        contained(|| (version.known)(object))
    }

    /// How many of the object's fields its Rust type does not know, or the most if it does not fit.
    pub(crate) fn misfit(&self, object: &Value) -> usize {
        self.known(object).map_or(usize::MAX, |known| {
            diff(Some(object), Some(&known)).iter().filter(|field| field.new.is_none()).count()
        })
    }
}

impl fmt::Debug for Conversions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versions = Vec::from_iter(self.names());
        f.debug_tuple("Conversions").field(&self.name()).field(&versions).finish()
    }
}

fn version_of(object: &Value) -> &str {
    object["apiVersion"].as_str().and_then(|both| both.rsplit('/').next()).unwrap_or_default()
}

fn contained(users_code: impl FnOnce() -> Result<Value, Fault>) -> Result<Value, Fault> {
    catch_unwind(AssertUnwindSafe(users_code)).unwrap_or(Err(Fault::Panicked))
}

/// The message goes to the log, and to everybody whose list the object spoils.
fn without_values(mut message: String, object: &Value) -> String {
    if message.len() > MESSAGE_BYTES {
        return "the conversion failed, with an error that is too long to show".to_owned();
    }
    let content = object.as_object().into_iter().flatten();
    let content = content.filter(|(key, _)| !["apiVersion", "kind", "metadata"].contains(&&***key));
    let mut pending = Vec::from_iter(content.map(|(_, value)| value));
    pending.push(&object["metadata"]["annotations"]);
    let mut quoted = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.values()),
            Value::Array(items) => pending.extend(items),
            Value::String(text) => quoted.extend([text.clone(), text.escape_debug().to_string()]),
            Value::Number(number) => quoted.push(number.to_string()),
            Value::Null | Value::Bool(_) => {}
        }
    }
    quoted.retain(|text| text.len() >= SHORTEST_HIDDEN && message.contains(text));
    // A value that is part of another must not break that one up first.
    quoted.sort_by_key(|text| std::cmp::Reverse(text.len()));
    quoted.iter().for_each(|text| message = message.replace(text, "…"));
    message
}
