//! One version of one object, and what can be told of it without parsing it whole.

use std::cmp::Ordering;

use hearken_registry::{Object, without_state};
use hearken_watch::{DecodeError, RawObject, compare_versions};
use kube_core::ApiResource;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

/// One version of an object, both compact and parsed.
#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) raw: RawObject,
    pub(crate) object: Object,
}

impl Version {
    pub(crate) fn parse(raw: RawObject) -> Result<Self, DecodeError> {
        let object = Object::lazy(raw.json()).map_or_else(|| raw.decode().map(Object::new), Ok)?;
        Ok(Self { object, raw })
    }
}

/// Decodes an object. Its type need have no room for state in the status.
pub(crate) fn decode<K: DeserializeOwned>(raw: &RawObject) -> Result<K, DecodeError> {
    raw.decode().or_else(|error| {
        let bare = raw.decode().ok().and_then(|json| without_state(&json)).ok_or(error)?;
        RawObject::from_resource(&bare)?.decode()
    })
}

/// Versions that have no order can only be told apart, so any other one counts as newer.
pub(crate) fn is_newer(version: &RawObject, than: &RawObject) -> bool {
    let order = compare_versions(version.resource_version(), than.resource_version());
    matches!(order, Some(Ordering::Greater) | None)
}

/// Just the identity of an object, which is enough to address an Event to.
pub(crate) fn outline(resource: &ApiResource, raw: &RawObject) -> Object {
    Object::new(json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": { "namespace": raw.namespace(), "name": raw.name(), "uid": raw.uid() },
    }))
}

/// Answers even for an object that cannot be parsed whole.
pub(crate) fn is_terminating(raw: &RawObject) -> bool {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        deletion_timestamp: Option<IgnoredAny>,
    }
    raw.json().contains("deletionTimestamp")
        && raw.decode::<Head>().is_ok_and(|head| head.metadata.deletion_timestamp.is_some())
}
