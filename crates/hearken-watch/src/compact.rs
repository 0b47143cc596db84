//! Turns an object's JSON into a [`RawObject`] in one pass.
//!
//! Only the top level and `metadata` are looked into. Every other value is checked and copied as a
//! [`RawValue`], which serde_json scans without recursion, so no nesting is too deep.

use std::{borrow::Cow, fmt};

use kube_core::ApiResource;
use serde::{
    Deserializer, Serialize,
    de::{DeserializeSeed, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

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
        let text = str::from_utf8(json).map_err(|_| DecodeError::new(".", "it is not UTF-8"))?;
        // Room for the identity too, so that the buffer never has to grow.
        self.scratch.clear();
        self.scratch.reserve(text.len() + 128);
        let mut parser = serde_json::Deserializer::from_str(text);
        let scanned = (&mut *self).deserialize(&mut parser);
        let scanned = scanned.and_then(|scanned| parser.end().map(|()| scanned));
        self.finish(&scanned.map_err(|error| DecodeError::from_serde(".", &error))?)
    }

    pub(crate) fn resource(&mut self, resource: &impl Serialize) -> Result<RawObject, DecodeError> {
        let json = serde_json::to_vec(resource)
            .map_err(|_| DecodeError::new(".", "it does not serialize to JSON"))?;
        self.object(&json)
    }

    /// Whether the object that was scanned last is the bookmark that ends a streamed list.
    pub(crate) fn ends_list(&self) -> bool {
        self.scratch.contains(r#""k8s.io/initial-events-end""#)
    }

    /// Completes the object that was scanned last.
    pub(crate) fn finish(&mut self, scanned: &Scanned<'_>) -> Result<RawObject, DecodeError> {
        if scanned.name.is_empty() {
            return Err(DecodeError::new("metadata.name", "it is missing, or not a string"));
        }
        let own = scanned.api_version.zip(scanned.kind);
        let (api_version, kind) = match (own, &self.types) {
            (None | Some((_, r#""PartialObjectMetadata""#)), Some((api_version, kind))) => {
                (api_version.as_str(), kind.as_str())
            }
            (Some(own), _) => own,
            (None, None) => return Err(DecodeError::new(".", "it lacks apiVersion or kind")),
        };
        let key = scanned.namespace.len() + 1 + scanned.name.len();
        let uid = key + scanned.uid.len();
        let identity_len = u32::try_from(uid + scanned.version.len())
            .map_err(|_| DecodeError::new("metadata.resourceVersion", "it is too long"))?;
        let (Ok(key), Ok(uid)) = (key.try_into(), uid.try_into()) else {
            return Err(DecodeError::new("metadata", "namespace, name and uid exceed 64 KiB"));
        };
        let out = &mut self.scratch;
        out.extend([r#""apiVersion":"#, api_version, r#","kind":"#, kind, "}"]);
        let json_len = out.len();
        out.extend([&*scanned.namespace, "/", &scanned.name, &scanned.uid, &scanned.version]);
        if self.keeps_managed_fields && scanned.managed_fields.starts_with('[') {
            out.push_str(scanned.managed_fields);
        }
        Ok(RawObject::new(out, json_len, identity_len, Layout { key, uid }))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Compactor {
    type Value = Scanned<'de>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut Compactor {
    type Value = Scanned<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut scanned = Scanned::default();
        let out = &mut self.scratch;
        out.clear();
        out.push('{');
        while let Some(key) = map.next_key::<&RawValue>()? {
            match key.get() {
                r#""apiVersion""# => {
                    scanned.api_version = Some(map.next_value::<&RawValue>()?.get())
                }
                r#""kind""# => scanned.kind = Some(map.next_value::<&RawValue>()?.get()),
                r#""metadata""# => map.next_value_seed(Metadata { out, scanned: &mut scanned })?,
                key => out.extend([key, ":", map.next_value::<&RawValue>()?.get(), ","]),
            }
        }
        Ok(scanned)
    }
}

struct Metadata<'a, 'de> {
    out: &'a mut String,
    scanned: &'a mut Scanned<'de>,
}

impl<'de> DeserializeSeed<'de> for Metadata<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Metadata<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of metadata")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.out.push_str(r#""metadata":{"#);
        let mut separator = "";
        while let Some(key) = map.next_key::<&RawValue>()? {
            let value = map.next_value::<&RawValue>()?.get();
            match key.get() {
                r#""managedFields""# => {
                    self.scanned.managed_fields = value;
                    continue;
                }
                r#""namespace""# => self.scanned.namespace = unquote(value),
                r#""name""# => self.scanned.name = unquote(value),
                r#""uid""# => self.scanned.uid = unquote(value),
                r#""resourceVersion""# => self.scanned.version = unquote(value),
                _ => {}
            }
            self.out.extend([separator, key.get(), ":", value]);
            separator = ",";
        }
        self.out.push_str("},");
        Ok(())
    }
}

/// The text of a JSON string; empty for any other value. Go escapes `<`, `>` and `&`, which the
/// names of some kinds may hold.
fn unquote(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) if !text.contains('\\') => text.into(),
        Some(_) => serde_json::from_str::<String>(json).unwrap_or_default().into(),
        None => "".into(),
    }
}
