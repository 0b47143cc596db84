//! Decodes JSON as a type that may hold a `Value`, as kube's `DynamicObject` does.
//!
//! Nothing can make such a `Value` hold a map that starts with a reserved key. So the choice is
//! between an error and a wrong value, and it must be the error.

use std::fmt;

use serde::de::{DeserializeOwned, Error as _, Unexpected};
use serde_json::Value;

use crate::{reserved, text::text, tree::parse};

const EXPECTED: &str =
    "no key that starts with \"$serde_json::private::\", which this build's serde_json reserves";

/// JSON does not fit a type. Only [`cause`](Self::cause) may quote a value.
pub struct Error {
    path: String,
    cause: serde_json::Error,
}

impl Error {
    /// The field that does not fit, such as `spec.ports[0].port`, or `.` for the whole.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What serde_json says of it.
    pub fn cause(&self) -> &serde_json::Error {
        &self.cause
    }

    fn tracked(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        Self { path: error.path().to_string(), cause: error.into_inner() }
    }

    fn of_whole(cause: serde_json::Error) -> Self {
        Self { path: ".".to_owned(), cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.path {
            "." => f.write_str("the JSON is not what was expected"),
            path => write!(f, "the JSON is not what was expected at {path}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error").field("path", &self.path).finish_non_exhaustive()
    }
}

impl std::error::Error for Error {}

/// Decodes text. For a `Value`, use [`parse`], which refuses no key.
///
/// # Errors
/// If it does not fit `T`, or holds a reserved key where `T` has a `Value`.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let decode = |text: &str| {
        // Tracking the path allocates for every key, so only a failure pays for it.
        serde_json::from_str(text).map_err(|cause| {
            let parser = &mut serde_json::Deserializer::from_str(text);
            let tracked = serde_path_to_error::deserialize::<_, T>(parser).err();
            tracked.map_or_else(|| Error::of_whole(cause), Error::tracked)
        })
    };
    refuse_misreading(text, &|text| decode(text).map(drop))?;
    decode(text)
}

/// Decodes bytes, which are read as [`text`] reads them.
///
/// # Errors
/// As [`from_str`].
pub fn from_slice<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    from_str(&text(bytes))
}

/// Decodes a tree.
///
/// # Errors
/// As [`from_str`].
pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    let decode = |value: &Value| {
        T::deserialize(value)
            .or_else(|_| serde_path_to_error::deserialize(value))
            .map_err(Error::tracked)
    };
    if reserved::is_in(value) {
        let attempt = |text: &str| decode(&parse(text).map_err(Error::of_whole)?).map(drop);
        refuse_misreading(&value.to_string(), &attempt)?;
    }
    decode(value)
}

/// A `Value` takes the string under a reserved key for JSON, and accepts nothing else there. So a
/// type that still decodes when none of those strings is JSON reads none of the keys as a `Value`.
fn refuse_misreading(text: &str, decode: &dyn Fn(&str) -> Result<(), Error>) -> Result<(), Error> {
    let places = reserved::places(text);
    if places.is_empty() {
        return Ok(());
    }
    let Err(Error { path, .. }) = decode(&marked(text, places.iter().filter_map(|at| at.value)))
    else {
        return Ok(());
    };
    // If other keys in their stead do not help, the fault is an ordinary one.
    decode(&marked(text, places.iter().map(|at| at.key))).or_else(|_| decode(text))?;
    Err(Error { path, cause: serde_json::Error::invalid_value(Unexpected::Map, &EXPECTED) })
}

/// The text with a `!` at each offset.
fn marked(text: &str, offsets: impl Iterator<Item = usize>) -> String {
    let (mut marked, mut from) = (String::new(), 0);
    for offset in offsets {
        marked.extend([&text[from..offset], "!"]);
        from = offset;
    }
    marked + &text[from..]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;
    use crate::reserved::KEYS;

    #[derive(Debug, Deserialize, Serialize)]
    struct Typed<T> {
        size: u8,
        payload: T,
    }

    /// Decodes a tree, its text, and that text with the key in escapes.
    fn each_way<T: DeserializeOwned>(tree: &Value) -> [Result<Typed<T>, Error>; 3] {
        let text = format!("{tree:#}");
        [from_value(tree), from_str(&text), from_str(&text.replace('$', r"\u0024"))]
    }

    #[test]
    fn a_type_without_a_value_reads_a_reserved_key() {
        for key in KEYS {
            let tree =
                json!({ "size": 1, "payload": { key: "1", "quote": format!("\"{key}\":\"") } });
            let mut more = tree.clone();
            more["ignored"] = json!({ key: [] });
            for decoded in each_way::<BTreeMap<String, String>>(&more) {
                assert_eq!(json!(decoded.unwrap()), tree);
            }
        }
    }

    #[test]
    fn a_value_is_right_or_refused_with_the_cause() {
        for key in KEYS {
            let is_reserved = reserved::is_in(&json!({ key: 0 }));
            for value in [json!("1"), json!("x"), json!(1)] {
                let tree = json!({ "size": 1, "payload": [{ key: value }] });
                for decoded in each_way::<Value>(&tree) {
                    match decoded {
                        Ok(decoded) => assert_eq!(json!(decoded), tree),
                        Err(error) => {
                            assert!(
                                is_reserved && error.path().starts_with("payload[0]"),
                                "{error}"
                            );
                            assert!(error.cause().to_string().ends_with(EXPECTED));
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn another_fault_is_not_blamed_on_the_key() {
        let tree = json!({ "size": "hunter2", "payload": { KEYS[0]: "x" } });
        for decoded in each_way::<BTreeMap<String, String>>(&tree) {
            let error = decoded.unwrap_err();
            assert_eq!(error.path(), "size");
            assert!(error.cause().to_string().contains("expected u8"));
            assert!(!format!("{error} {error:?}").contains("hunter2"));
        }
    }

    #[test]
    fn bytes_that_are_not_utf_8_are_replaced_and_trailing_text_is_refused() {
        assert_eq!(from_slice::<String>(b"\"a\xffb\"").unwrap(), "a\u{fffd}b");
        assert!(from_str::<u8>("1 2").is_err());
    }
}
