use std::{fmt, sync::Arc};

use serde::de::DeserializeOwned;

use crate::{DecodeError, decode};

/// An object as compact JSON, to be decoded on demand. Clones share one exactly-sized allocation.
///
/// The JSON always has `apiVersion` and `kind`, and never `metadata.managedFields`, which may be
/// [kept beside it](Self::managed_fields). `Debug` shows only the object's identity, since it may
/// be a Secret.
#[derive(Clone, PartialEq, Eq)]
pub struct RawObject {
    /// The JSON, then the text of the [`Identity`], and then the managed fields.
    text: Arc<str>,
    json_len: usize,
    identity_len: u32,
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
    pub(crate) fn new(text: &str, json_len: usize, identity_len: u32, layout: Layout) -> Self {
        Self { text: text.into(), json_len, identity_len, layout }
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

    /// The JSON array `metadata.managedFields` as the server sent it, or `""` if none was kept.
    ///
    /// A watch keeps it only [when asked](crate::Watch::with_managed_fields).
    pub fn managed_fields(&self) -> &str {
        &self.text[self.identity_end()..]
    }

    /// The same object with other [managed fields](Self::managed_fields), or with none for `""`.
    ///
    /// The text is not checked. If it is unchanged, the result shares this object's allocation.
    #[must_use]
    pub fn with_managed_fields(&self, json_array: &str) -> Self {
        if json_array == self.managed_fields() {
            return self.clone();
        }
        let text = [&self.text[..self.identity_end()], json_array].concat();
        Self { text: text.into(), ..*self }
    }

    /// Decodes the object.
    ///
    /// # Errors
    /// If it does not fit `K`, or if a part that `K` reads is nested more than 127 levels deep.
    /// Also if `K` would misread [a key that serde_json reserves](hearken_json).
    pub fn decode<K: DeserializeOwned>(&self) -> Result<K, DecodeError> {
        decode::typed(self.json()).map_err(|error| error.of(self.identity().key()))
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        Identity { text: &self.text[self.json_len..self.identity_end()], layout: self.layout }
    }

    fn identity_end(&self) -> usize {
        self.json_len + self.identity_len as usize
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

#[cfg(test)]
mod tests {
    use super::*;

    const BARE: &str =
        r#"{"metadata":{"name":"a","resourceVersion":"3"},"apiVersion":"v1","kind":"Pod"}"#;

    fn object(managed_fields: &str) -> RawObject {
        let json =
            BARE.replace(r#""name""#, &format!(r#""managedFields":{managed_fields},"name""#));
        RawObject::from_json(json.as_bytes()).unwrap()
    }

    #[test]
    fn managed_fields_are_kept_beside_the_json() {
        for (sent, kept) in [(r#"[ {"manager":"é"} ]"#, r#"[ {"manager":"é"} ]"#), ("null", "")] {
            let object = object(sent);
            assert_eq!(object.managed_fields(), kept);
            assert_eq!((object.json(), object.resource_version()), (BARE, "3"));
        }
    }

    #[test]
    fn managed_fields_are_replaced_and_copied_only_if_they_differ() {
        let original = object("[1]");
        assert_eq!(original.with_managed_fields("[2,3]"), object("[2,3]"));
        assert_eq!(
            original.with_managed_fields(""),
            RawObject::from_json(BARE.as_bytes()).unwrap()
        );
        assert!(std::ptr::eq(original.with_managed_fields("[1]").json(), original.json()));
    }
}
