//! JSON text of which only the head is parsed. Most decisions need no more, and building a tree of
//! the rest for every version would be the largest cost of handling an object.

use std::{borrow::Cow, fmt, ops::Range, sync::OnceLock};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

use super::canonical;

/// serde_json builds no tree that is deeper than 128.
const MOST_BRACKETS: usize = 120;

/// Whether a top-level field is in the head. All others are part of the essence.
pub(crate) fn is_head(key: &str) -> bool {
    matches!(key, "apiVersion" | "kind" | "metadata" | "status")
}

pub(crate) struct Partial {
    text: Box<str>,
    /// Where the key and the value of each field outside the head are.
    body: Vec<[Range<usize>; 2]>,
    whole: OnceLock<Value>,
}

impl Partial {
    /// The head and the rest, or `None` unless it is sure that the rest would parse too.
    pub(crate) fn split(text: &str) -> Option<(Value, Self)> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let (head, body) = parser.deserialize_map(Split(text)).ok()?;
        parser.end().ok()?;
        Some((head.into(), Self { text: text.into(), body, whole: OnceLock::new() }))
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// `head` stands in if a number is out of range, which no API server would have stored.
    pub(crate) fn whole(&self, head: &Value) -> &Value {
        self.whole.get_or_init(|| serde_json::from_str(&self.text).unwrap_or_else(|_| head.clone()))
    }

    /// Each field outside the head, with its canonical text.
    pub(crate) fn canonical_body(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        self.body.iter().map(|[key, value]| {
            let (key, value) = (&self.text[key.clone()], &self.text[value.clone()]);
            // The API server mostly writes a custom resource just as we would.
            if serde_json::from_str(value).is_ok_and(|Length(length)| length == value.len()) {
                return (key, value.into());
            }
            let parsed = serde_json::from_str(value).unwrap_or_default();
            (key, canonical(parsed).to_string().into())
        })
    }
}

struct Split<'de>(&'de str);

impl<'de> Visitor<'de> for Split<'de> {
    type Value = (Map<String, Value>, Vec<[Range<usize>; 2]>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let place = |part: &str| {
            let start = part.as_ptr().addr() - self.0.as_ptr().addr();
            start..start + part.len()
        };
        let (mut head, mut body) = (Map::new(), Vec::new());
        while let Some(key) = map.next_key::<&str>()? {
            if is_head(key) {
                head.insert(key.to_owned(), map.next_value()?);
                continue;
            }
            let value = map.next_value::<&RawValue>()?.get();
            // Skipping a value checks neither its depth nor its surrogate pairs.
            let brackets = value.bytes().filter(|byte| matches!(byte, b'{' | b'[')).count();
            let surrogates =
                value.contains('\\') && ["\\ud", "\\uD"].iter().any(|s| value.contains(s));
            if brackets > MOST_BRACKETS || surrogates {
                return Err(A::Error::custom("it may not parse"));
            }
            body.push([place(key), place(value)]);
        }
        Ok((head, body))
    }
}

/// The length of a value's canonical text, if its keys are in order and it has neither floats nor
/// escapes. Text of that very length has no spaces either, and so is the canonical text.
struct Length(usize);

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(Measure).map(Self)
    }
}

struct Measure;

impl<'de> Visitor<'de> for Measure {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that has one spelling")
    }

    fn visit_unit<E>(self) -> Result<usize, E> {
        Ok("null".len())
    }

    fn visit_bool<E>(self, value: bool) -> Result<usize, E> {
        Ok(if value { "true" } else { "false" }.len())
    }

    fn visit_u64<E>(self, value: u64) -> Result<usize, E> {
        Ok(1 + value.checked_ilog10().unwrap_or(0) as usize)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<usize, E> {
        Ok(usize::from(value < 0) + self.visit_u64::<E>(value.unsigned_abs())?)
    }

    fn visit_borrowed_str<E>(self, value: &str) -> Result<usize, E> {
        Ok(value.len() + 2)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<usize, A::Error> {
        let mut length = 1;
        while let Some(Length(item)) = items.next_element()? {
            length += item + 1;
        }
        Ok(length.max(2))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<usize, A::Error> {
        let (mut length, mut last) = (1, None);
        while let Some((key, Length(value))) = map.next_entry::<&str, _>()? {
            if last.replace(key) >= Some(key) {
                return Err(A::Error::custom("its keys are not in order"));
            }
            length += key.len() + r#""":"#.len() + value + 1;
        }
        Ok(length.max(2))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;
    use crate::Object;

    /// JSON in many spellings, with keys in any order and repeated.
    fn text() -> impl Strategy<Value = String> {
        let leaves = [
            "null",
            "true",
            "false",
            "0",
            "-0",
            "-10",
            "99",
            "1.0",
            "1e2",
            "18446744073709551616",
            r#""""#,
            r#""é<""#,
            r#""\u003c""#,
            r#""\n""#,
            r#""\/""#,
            r#""\ud83d\ude00""#,
            " 1",
        ];
        let key = || select(vec!["a", "b", "", "é", r"\u0061", "labels", "annotations"]);
        let value = select(leaves.to_vec()).prop_map(str::to_owned).prop_recursive(
            3,
            12,
            3,
            move |inner| {
                prop_oneof![
                    vec(inner.clone(), 0..3).prop_map(|items| format!("[{}]", items.join(","))),
                    vec((key(), inner), 0..3).prop_map(object),
                ]
            },
        );
        vec((select(vec!["spec", "data", "metadata", "status", "z"]), value), 0..4).prop_map(object)
    }

    fn object(fields: Vec<(&str, String)>) -> String {
        let fields = fields.iter().map(|(key, value)| format!(r#""{key}":{value}"#));
        format!("{{{}}}", Vec::from_iter(fields).join(","))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn parsing_on_demand_changes_nothing(text in text()) {
            let whole: Value = serde_json::from_str(&text).unwrap();
            let Some(lazy) = Object::lazy(&text) else {
                prop_assert!(text.contains(r"\ud"));
                return Ok(());
            };
            let eager = Object::new(whole.clone());
            prop_assert_eq!(lazy.essence(), eager.essence());
            prop_assert_eq!(&*lazy.decode::<Value>().unwrap(), &whole);
            prop_assert_eq!(lazy.json(), &whole);
        }
    }

    #[test]
    fn text_that_may_not_parse_is_left_to_the_caller() {
        let deep = format!(r#"{{"spec":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        for text in [&deep, r#"{"spec":"\ud800"}"#, r#"{"spec":}"#, "[]", "{} 1"] {
            assert!(Partial::split(text).is_none(), "{text}");
        }
    }
}
