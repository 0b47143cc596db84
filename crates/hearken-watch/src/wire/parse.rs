//! Reads watch lines and list pages. Each object is compacted as the parser passes over it.

use std::{borrow::Cow, fmt};

use kube_core::Status;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use crate::{
    DecodeError, RawObject, TroubleKind,
    compact::{Compactor, Scanned},
    cursor::{Frame, Page},
    failure::Failure,
};

pub(super) fn frame(line: &[u8], compactor: &mut Compactor) -> Frame {
    let (kind, object) = match parse(line, Line(compactor)) {
        Ok(parts) => parts,
        Err(failure) => return Frame::Failed(failure),
    };
    let bookmark = |object: Scanned<'_>, ends_list| Frame::Bookmark {
        version: object.version.into_owned(),
        ends_list,
    };
    match (kind, object) {
        (Some(kind @ ("ADDED" | "MODIFIED" | "DELETED")), Some(object)) => {
            match identified(compactor, &object) {
                Some(object) if kind == "DELETED" => Frame::Deleted(object),
                Some(object) => Frame::Applied(object),
                None => bookmark(object, false),
            }
        }
        (Some("BOOKMARK"), Some(object)) => bookmark(object, compactor.ends_list()),
        _ => Frame::Failed(error(line)),
    }
}

/// Reads an `ERROR` event, or the bare `Status` that a server may write in its place.
fn error(line: &[u8]) -> Failure {
    #[derive(Deserialize)]
    struct Wrapped {
        object: Status,
    }
    let wrapped = serde_json::from_slice(line).map(|Wrapped { object }| object);
    match wrapped.or_else(|_| serde_json::from_slice(line)) {
        Ok(status) if status.code != 0 || status.is_failure() => Failure::from_status(&status),
        _ => Failure::new(TroubleKind::Malformed, "a line is not a watch event"),
    }
}

pub(super) fn page(body: &[u8], compactor: &mut Compactor) -> Result<Page, Failure> {
    parse(body, List(compactor))
}

fn parse<'de, V: Visitor<'de>>(json: &'de [u8], visitor: V) -> Result<V::Value, Failure> {
    let malformed = |reason: &str| Failure::new(TroubleKind::Malformed, reason);
    let text = str::from_utf8(json).map_err(|_| malformed("it is not UTF-8"))?;
    let mut parser = serde_json::Deserializer::from_str(text);
    let value = parser.deserialize_map(visitor).and_then(|value| parser.end().map(|()| value));
    value.map_err(|error| malformed(DecodeError::from_serde(".", &error).reason()))
}

/// An object without a name cannot be tracked, and must not stop the others.
fn identified(compactor: &mut Compactor, object: &Scanned<'_>) -> Option<RawObject> {
    compactor.finish(object).inspect_err(|error| tracing::warn!("skipping an object: {error}")).ok()
}

struct Line<'a>(&'a mut Compactor);

impl<'de> Visitor<'de> for Line<'_> {
    type Value = (Option<&'de str>, Option<Scanned<'de>>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a watch event")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut kind, mut object) = (None, None);
        while let Some(key) = map.next_key()? {
            match key {
                "type" => kind = Some(map.next_value()?),
                "object" => object = Some(map.next_value_seed(&mut *self.0)?),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok((kind, object))
    }
}

struct List<'a>(&'a mut Compactor);

impl<'de> Visitor<'de> for List<'_> {
    type Value = Page;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Page, A::Error> {
        #[derive(Default, Deserialize)]
        struct Meta {
            #[serde(rename = "resourceVersion")]
            version: Option<String>,
            #[serde(rename = "continue")]
            token: Option<String>,
        }
        let (mut meta, mut objects) = (Meta::default(), None);
        while let Some(key) = map.next_key::<Cow<'_, str>>()? {
            match &*key {
                "metadata" => meta = map.next_value()?,
                "items" => objects = Some(map.next_value_seed(Items(self.0))?),
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(Page {
            // Any other JSON, from a proxy say, must not pass for an empty list.
            objects: objects.ok_or_else(|| A::Error::missing_field("items"))?,
            version: meta.version.unwrap_or_default(),
            token: meta.token.unwrap_or_default(),
        })
    }
}

struct Items<'a>(&'a mut Compactor);

impl<'de> DeserializeSeed<'de> for Items<'_> {
    type Value = Vec<RawObject>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = Vec<RawObject>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of objects")
    }

    /// Go writes an empty slice as `null`.
    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut objects = Vec::new();
        while let Some(object) = items.next_element_seed(&mut *self.0)? {
            objects.extend(identified(self.0, &object));
        }
        Ok(objects)
    }
}

#[cfg(test)]
#[path = "parse_tests.rs"]
mod tests;
