use std::{fmt, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

use crate::{DecodeError, compact::Compactor, decode};

/// An object as compact JSON, to be decoded on demand. Clones share one exactly-sized allocation.
///
/// The JSON always has `apiVersion` and `kind`, and never `metadata.managedFields`. `Debug` shows
/// only the object's identity, since it may be a Secret.
#[derive(Clone, PartialEq, Eq)]
pub struct RawObject {
    /// The JSON, and then the text of the [`Identity`].
    text: Arc<str>,
    json_len: usize,
    layout: Layout,
}

/// Where the parts of an [`Identity`] end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) key: u16,
    pub(crate) uid: u16,
}

/// `namespace/name`, uid and version, unescaped and back to back.
#[derive(Clone, Copy)]
pub(crate) struct Identity<'a> {
    pub(crate) text: &'a str,
    pub(crate) layout: Layout,
}

impl<'a> Identity<'a> {
    pub(crate) fn key(self) -> &'a str {
        &self.text[..self.layout.key.into()]
    }

    pub(crate) fn namespace(self) -> Option<&'a str> {
        self.key().split_once('/').map(|(namespace, _)| namespace).filter(|text| !text.is_empty())
    }

    pub(crate) fn name(self) -> &'a str {
        self.key().split_once('/').map_or("", |(_, name)| name)
    }

    pub(crate) fn uid(self) -> &'a str {
        &self.text[self.layout.key.into()..self.layout.uid.into()]
    }

    pub(crate) fn version(self) -> &'a str {
        &self.text[self.layout.uid.into()..]
    }
}

impl RawObject {
    pub(crate) fn new(text: &str, json_len: usize, layout: Layout) -> Self {
        Self { text: text.into(), json_len, layout }
    }

    /// Takes an object from its JSON, such as the response to a write.
    ///
    /// # Errors
    /// If it is not a JSON object with `apiVersion`, `kind` and `metadata.name`.
    pub fn from_json(json: &[u8]) -> Result<Self, DecodeError> {
        Compactor::default().object(json)
    }

    /// Takes an object from its typed form.
    ///
    /// # Errors
    /// If it does not serialize to what [`from_json`](Self::from_json) accepts.
    pub fn from_resource(resource: &impl Serialize) -> Result<Self, DecodeError> {
        Compactor::default().resource(resource)
    }

    /// The namespace, unless the kind is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.identity().namespace()
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.identity().name()
    }

    /// The uid. It is empty for the few aggregated kinds that have none.
    pub fn uid(&self) -> &str {
        self.identity().uid()
    }

    /// The resource version, or an empty string if there is none.
    pub fn resource_version(&self) -> &str {
        self.identity().version()
    }

    /// The object's JSON.
    pub fn json(&self) -> &str {
        &self.text[..self.json_len]
    }

    /// Decodes the object.
    ///
    /// # Errors
    /// If it does not fit `K`, or if a part that `K` reads is nested more than 127 levels deep.
    pub fn decode<K: DeserializeOwned>(&self) -> Result<K, DecodeError> {
        decode::typed(self.json()).map_err(|error| error.of(self))
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        Identity { text: &self.text[self.json_len..], layout: self.layout }
    }
}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawObject")
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("uid", &self.uid())
            .field("resource_version", &self.resource_version())
            .finish_non_exhaustive()
    }
}
