//! JSON text of which only the head is parsed. Most decisions need no more, and building a tree of
//! the rest for every version would be the largest cost of handling an object.

use std::{borrow::Cow, ops::Range, sync::OnceLock};

use hearken_json::Reader;
use serde_json::{Map, Value};

use super::canonical;

/// Whether a top-level field is in the head. All others are part of the essence.
pub(crate) fn is_head(key: &str) -> bool {
    matches!(key, "apiVersion" | "kind" | "metadata" | "status")
}

pub(crate) struct Partial {
    /// All of it parses.
    text: Box<str>,
    body: Vec<Field>,
    whole: OnceLock<Value>,
}

/// Where a field outside the head is.
struct Field {
    key: Range<usize>,
    value: Range<usize>,
    /// The API server mostly writes a custom resource just as we would.
    is_canonical: bool,
}

impl Partial {
    /// The head and the rest, or `None` unless all of the text would parse.
    pub(crate) fn split(text: &str) -> Option<(Value, Self)> {
        let place = |part: &str| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        let (mut head, mut body) = (Map::new(), Vec::new());
        let read = Reader::whole(text, |json| {
            json.object(|key, value| {
                if is_head(&key.name) {
                    head.insert(key.name.into_owned(), value.parse()?);
                } else {
                    let value = value.check()?;
                    let is_canonical = value.is_canonical;
                    body.push(Field {
                        key: place(key.json),
                        value: place(value.json),
                        is_canonical,
                    });
                }
                Ok(())
            })
        });
        let has_key = |field: &Field| hearken_json::string(&text[field.key.clone()]).is_some();
        (read.is_ok() && body.iter().all(has_key))
            .then(|| (head.into(), Self { text: text.into(), body, whole: OnceLock::new() }))
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn whole(&self) -> &Value {
        self.whole.get_or_init(|| hearken_json::parse(&self.text).unwrap_or_default())
    }

    /// Each field outside the head, with its canonical text.
    pub(crate) fn canonical_body(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        self.body.iter().map(|field| {
            let key = hearken_json::string(&self.text[field.key.clone()]).unwrap_or_default();
            let value = &self.text[field.value.clone()];
            if field.is_canonical {
                return (key, value.into());
            }
            (key, canonical(hearken_json::parse(value).unwrap_or_default()).to_string().into())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;
    use crate::Object;

    const RESERVED: &str = "$serde_json::private::RawValue";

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
        let key = || select(vec!["a", "b", "", "é", r"\u0061", "labels", "annotations", RESERVED]);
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
        vec((select(vec!["spec", "data", "metadata", "status", r"\u007a", RESERVED]), value), 0..4)
            .prop_map(object)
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
            let (whole, lazy) = (hearken_json::parse(&text).unwrap(), Object::lazy(&text).unwrap());
            let eager = Object::new(whole.clone());
            prop_assert_eq!(lazy.essence(), eager.essence());
            match lazy.decode::<Value>() {
                Ok(decoded) => prop_assert_eq!(&*decoded, &whole),
                Err(error) => prop_assert!(error.to_string().contains("serde_json reserves")),
            }
            prop_assert_eq!(lazy.json(), &whole);
        }
    }

    #[test]
    fn text_that_would_not_parse_is_left_to_the_caller() {
        let deep = format!(r#"{{"spec":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        let odd = [r#"{"spec":"\ud800"}"#, r#"{"\ud800":1}"#, r#"{"spec":{"size":1e999}}"#];
        for text in odd.into_iter().chain([&deep, r#"{"spec":}"#, "[]", "{} 1"]) {
            assert!(Partial::split(text).is_none(), "{text}");
        }
    }
}
