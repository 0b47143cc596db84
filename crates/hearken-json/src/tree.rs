//! Builds a `Value` in which no key is special.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

/// Parses text, and takes every key for just a key.
///
/// # Errors
/// If it is not JSON, is nested more than 127 levels deep, or holds half of a surrogate pair or a
/// number that is out of range. The error quotes nothing of the text.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).map(|Tree(value)| value)
}

/// The value that `object`'s text stands for. `serde_json::to_value` would widen the `f32` 0.1 to
/// 0.10000000149011612, and the cluster would store that.
///
/// # Errors
/// If it cannot be written as JSON, or is nested more than 127 levels deep.
pub fn to_value(object: impl Serialize) -> serde_json::Result<Value> {
    parse(&serde_json::to_string(&object)?)
}

/// Only for serde_json's parser of text, which alone tells a [`FirstKey`] apart.
pub(crate) struct Tree(pub(crate) Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(Build).map(Self)
    }
}

struct Build;

impl<'de> Visitor<'de> for Build {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut all = Vec::new();
        while let Some(Tree(item)) = items.next_element()? {
            all.push(item);
        }
        Ok(all.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        let mut next = match map.next_key()? {
            Some(FirstKey::Number) => {
                return map
                    .next_value::<String>()?
                    .parse()
                    .map(Value::Number)
                    .map_err(Error::custom);
            }
            Some(FirstKey::Written(key)) => Some(key),
            None => None,
        };
        while let Some(key) = next {
            fields.insert(key, map.next_value::<Tree>()?.0);
            next = map.next_key()?;
        }
        Ok(fields.into())
    }
}

/// With `arbitrary_precision`, the parser presents a number as a map of one made-up key. The text
/// may hold a key of the same name, but only a key from the text can be asked for as an option.
enum FirstKey {
    Written(String),
    Number,
}

impl<'de> Deserialize<'de> for FirstKey {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_option(Classify)
    }
}

struct Classify;

impl<'de> Visitor<'de> for Classify {
    type Value = FirstKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_some<D: Deserializer<'de>>(self, parser: D) -> Result<FirstKey, D::Error> {
        String::deserialize(parser).map(FirstKey::Written)
    }

    fn visit_str<E>(self, _: &str) -> Result<FirstKey, E> {
        Ok(FirstKey::Number)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::reserved::KEYS;

    #[test]
    fn a_reserved_key_is_a_key_like_any_other() {
        for key in KEYS {
            for value in [json!("x"), json!("1.5"), json!(1.5), json!({ key: "[]" })] {
                let tree = json!([{ key: value }, { key: value, "more": -2.5e-9 }]);
                let text = tree.to_string();
                assert_eq!(parse(&text).unwrap(), tree);
                assert_eq!(parse(&text.replace('$', r"\u0024")).unwrap(), tree);
            }
        }
    }

    #[test]
    fn all_else_is_read_as_serde_json_reads_it() {
        let text =
            r#"[null,true,-0,-1,18446744073709551616,1e2,"\u0000\n",{},{"a":1,"":[],"a":2}]"#;
        assert_eq!(parse(text).unwrap(), serde_json::from_str::<Value>(text).unwrap());
    }
}
