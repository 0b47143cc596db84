//! Turns an object's JSON into a [`RawObject`] in one pass.
//!
//! Only the top level and `metadata` are looked into. Every other value is checked for its grammar
//! alone and copied, so nothing that an object holds can fail the list or the stream that it is in.

use std::borrow::Cow;

use hearken_json::{Malformed, Reader};
use kube_core::ApiResource;
use serde::Serialize;
use serde_json::Value;

use crate::{DecodeError, RawObject, object::Layout};

impl RawObject {
    /// Takes an object from its JSON, such as the response to a write. Its managed fields are kept.
    ///
    /// # Errors
    /// If it is not a JSON object with `apiVersion`, `kind` and `metadata.name`.
    pub fn from_json(json: &[u8]) -> Result<Self, DecodeError> {
        Compactor::default().keep_managed_fields(true).object(json)
    }

    /// Takes an object from its typed form. Its managed fields are kept.
    ///
    /// # Errors
    /// If it does not serialize to what [`from_json`](Self::from_json) accepts.
    pub fn from_resource(resource: &impl Serialize) -> Result<Self, DecodeError> {
        Compactor::default().keep_managed_fields(true).resource(resource)
    }
}

#[derive(Default)]
pub(crate) struct Compactor {
    /// `apiVersion` and `kind` as JSON strings, for objects that come without their own.
    types: Option<(String, String)>,
    keeps_managed_fields: bool,
    scratch: String,
}

/// The parts of an object that were set aside while the rest went to the scratch buffer.
#[derive(Default)]
pub(crate) struct Scanned<'de> {
    api_version: Option<&'de str>,
    kind: Option<&'de str>,
    pub(crate) metadata: Metadata<'de>,
}

#[derive(Default)]
pub(crate) struct Metadata<'de> {
    namespace: Cow<'de, str>,
    name: Cow<'de, str>,
    uid: Cow<'de, str>,
    pub(crate) version: Cow<'de, str>,
    managed_fields: &'de str,
}

impl Compactor {
    pub(crate) fn new(resource: &ApiResource) -> Self {
        let quote = |text: &str| Value::from(text).to_string();
        let types = Some((quote(&resource.api_version), quote(&resource.kind)));
        Self { types, ..Self::default() }
    }

    pub(crate) fn keep_managed_fields(self, keeps_managed_fields: bool) -> Self {
        Self { keeps_managed_fields, ..self }
    }

    pub(crate) fn object(&mut self, json: &[u8]) -> Result<RawObject, DecodeError> {
        let text = hearken_json::text(json);
        // Room for the identity too, so that the buffer never has to grow.
        self.scratch.clear();
        self.scratch.reserve(text.len() + 128);
        let scanned = Reader::whole(&text, |json| self.scan(json));
        self.finish(&scanned.map_err(|fault| DecodeError::new(".", &fault.to_string()))?)
    }

    pub(crate) fn resource(&mut self, resource: &impl Serialize) -> Result<RawObject, DecodeError> {
        let json = serde_json::to_vec(resource)
            .map_err(|_| DecodeError::new(".", "it does not serialize to JSON"))?;
        self.object(&json)
    }

    /// Reads the next value. One that is no object comes out as an object without a name.
    pub(crate) fn scan<'de>(&mut self, json: &mut Reader<'de>) -> Result<Scanned<'de>, Malformed> {
        let (mut scanned, out) = (Scanned::default(), &mut self.scratch);
        out.clear();
        if !json.is_object() {
            return json.skip().map(|_| scanned);
        }
        out.push('{');
        json.object(|key, value| {
            match &*key.name {
                "apiVersion" => scanned.api_version = Some(value.skip()?),
                "kind" => scanned.kind = Some(value.skip()?),
                "metadata" => scanned.metadata = Metadata::scan(value, out)?,
                _ => out.extend([key.json, ":", value.skip()?, ","]),
            }
            Ok(())
        })?;
        Ok(scanned)
    }

    /// Whether the object that was scanned last is the bookmark that ends a streamed list.
    pub(crate) fn ends_list(&self) -> bool {
        self.scratch.contains(r#""k8s.io/initial-events-end""#)
    }

    /// Completes the object that was scanned last.
    pub(crate) fn finish(&mut self, scanned: &Scanned<'_>) -> Result<RawObject, DecodeError> {
        let Metadata { namespace, name, uid, version, managed_fields } = &scanned.metadata;
        if name.is_empty() {
            return Err(DecodeError::new("metadata.name", "it is missing, or not a string"));
        }
        // The first slash of a key ends its namespace.
        if namespace.contains('/') {
            return Err(DecodeError::new("metadata.namespace", "it holds a slash"));
        }
        let own = scanned.api_version.zip(scanned.kind);
        let (api_version, kind) = match (own, &self.types) {
            (None | Some((_, r#""PartialObjectMetadata""#)), Some((api_version, kind))) => {
                (api_version.as_str(), kind.as_str())
            }
            (Some(own), _) => own,
            (None, None) => return Err(DecodeError::new(".", "it lacks apiVersion or kind")),
        };
        let key_end = namespace.len() + 1 + name.len();
        let uid_end = key_end + uid.len();
        let identity_len = u32::try_from(uid_end + version.len())
            .map_err(|_| DecodeError::new("metadata.resourceVersion", "it is too long"))?;
        let (Ok(key_end), Ok(uid_end)) = (key_end.try_into(), uid_end.try_into()) else {
            return Err(DecodeError::new("metadata", "namespace, name and uid exceed 64 KiB"));
        };
        let out = &mut self.scratch;
        out.extend([r#""apiVersion":"#, api_version, r#","kind":"#, kind, "}"]);
        let json_len = out.len();
        out.extend([&**namespace, "/", name, uid, version]);
        if self.keeps_managed_fields && managed_fields.starts_with('[') {
            out.push_str(managed_fields);
        }
        Ok(RawObject::new(out, json_len, identity_len, Layout { key: key_end, uid: uid_end }))
    }
}

impl<'de> Metadata<'de> {
    fn scan(json: &mut Reader<'de>, out: &mut String) -> Result<Self, Malformed> {
        let mut metadata = Self::default();
        if !json.is_object() {
            return json.skip().map(|_| metadata);
        }
        out.push_str(r#""metadata":{"#);
        let mut separator = "";
        json.object(|key, value| {
            let value = value.skip()?;
            // Go escapes `<`, `>` and `&`, which the names of some kinds may hold.
            let text = || hearken_json::string(value).unwrap_or_default();
            match &*key.name {
                "managedFields" => {
                    metadata.managed_fields = value;
                    return Ok(());
                }
                "namespace" => metadata.namespace = text(),
                "name" => metadata.name = text(),
                "uid" => metadata.uid = text(),
                "resourceVersion" => metadata.version = text(),
                _ => {}
            }
            out.extend([separator, key.json, ":", value]);
            separator = ",";
            Ok(())
        })?;
        out.push_str("},");
        Ok(metadata)
    }
}
