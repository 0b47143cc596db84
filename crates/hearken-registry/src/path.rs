//! Paths into an object's JSON.

use std::{fmt, str::FromStr};

use hearken_json::Reader;
use serde_json::{Map, Value};

/// The keys that lead to a field, such as `spec.size`.
///
/// A key that holds a dot goes in brackets: `metadata.labels["app.kubernetes.io/name"]`.
/// Lists are compared whole, so a path cannot index into one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FieldPath(Vec<String>);

/// Why some text is not a [`FieldPath`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad field path {path:?}: {reason}")]
pub struct PathError {
    path: String,
    reason: &'static str,
}

impl FieldPath {
    /// The keys, outermost first. Empty for the root.
    pub fn keys(&self) -> &[String] {
        &self.0
    }

    /// The value at this path. A `null` counts as absent, as it does for the API server.
    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, key| value.get(key)).filter(|value| !value.is_null())
    }

    /// The path of a key below this one.
    #[must_use]
    pub fn join(&self, key: &str) -> Self {
        Self(self.0.iter().cloned().chain([key.to_owned()]).collect())
    }

    pub(crate) fn is(&self, keys: &[&str]) -> bool {
        self.0 == keys
    }
}

/// Sets a value, making maps of whatever is in the way.
pub(crate) fn put(json: &mut Value, path: &[String], value: Value) {
    let slot = path.iter().fold(json, |parent, key| {
        if !parent.is_object() {
            *parent = Map::new().into();
        }
        &mut parent[key]
    });
    *slot = value;
}

/// Removes a value, and the parents that are then empty.
pub(crate) fn remove(json: &mut Value, path: &[impl AsRef<str>]) {
    let (Value::Object(fields), [first, rest @ ..]) = (json, path) else { return };
    let Some(child) = fields.get_mut(first.as_ref()) else { return };
    remove(child, rest);
    if rest.is_empty() || child.as_object().is_some_and(Map::is_empty) {
        fields.remove(first.as_ref());
    }
}

fn is_plain(key: &str) -> bool {
    let special = |c: char| c.is_whitespace() || c.is_control() || ".[]\"*".contains(c);
    !key.is_empty() && !key.contains(special)
}

impl FromStr for FieldPath {
    type Err = PathError;

    fn from_str(path: &str) -> Result<Self, PathError> {
        let fail = |reason| PathError { path: path.to_owned(), reason };
        let mut keys = Vec::new();
        let mut rest = path;
        while !rest.is_empty() || keys.is_empty() {
            if let Some(inside) = rest.strip_prefix('[') {
                let json = Reader::new(inside).skip().unwrap_or_default();
                let (Some(key), Some(after)) =
                    (hearken_json::string(json), inside.trim_ascii_start().strip_prefix(json))
                else {
                    return Err(fail("brackets hold a quoted key; lists cannot be indexed"));
                };
                rest = after.strip_prefix(']').ok_or_else(|| fail("a bracket is not closed"))?;
                keys.push(key.into_owned());
                continue;
            }
            if !keys.is_empty() {
                rest = rest.strip_prefix('.').ok_or_else(|| fail("keys are joined by dots"))?;
            }
            let (key, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            if key.is_empty() {
                return Err(fail("a key is empty"));
            }
            if !is_plain(key) {
                return Err(fail("a key with special characters goes in [\"brackets\"]"));
            }
            keys.push(key.to_owned());
            rest = after;
        }
        Ok(Self(keys))
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, key) in self.0.iter().enumerate() {
            match (is_plain(key), position) {
                (true, 0) => f.write_str(key)?,
                (true, _) => write!(f, ".{key}")?,
                (false, _) => write!(f, "[{}]", Value::from(key.as_str()))?,
            }
        }
        Ok(())
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::FieldPath {}
    impl Sealed for &super::FieldPath {}
    impl Sealed for &str {}
    impl Sealed for String {}
    impl Sealed for &String {}
    impl<const N: usize> Sealed for [&str; N] {}
}

/// A dotted path or an array of keys.
pub trait IntoFieldPath: sealed::Sealed {
    /// Parses the path.
    fn into_field_path(self) -> Result<FieldPath, PathError>;
}

impl IntoFieldPath for FieldPath {
    fn into_field_path(self) -> Result<FieldPath, PathError> {
        Ok(self)
    }
}

impl IntoFieldPath for &FieldPath {
    fn into_field_path(self) -> Result<FieldPath, PathError> {
        Ok(self.clone())
    }
}

impl IntoFieldPath for &str {
    fn into_field_path(self) -> Result<FieldPath, PathError> {
        self.parse()
    }
}

impl IntoFieldPath for String {
    fn into_field_path(self) -> Result<FieldPath, PathError> {
        self.parse()
    }
}

impl IntoFieldPath for &String {
    fn into_field_path(self) -> Result<FieldPath, PathError> {
        self.parse()
    }
}

impl<const N: usize> IntoFieldPath for [&str; N] {
    fn into_field_path(self) -> Result<FieldPath, PathError> {
        FieldPath(self.map(str::to_owned).into()).to_string().parse()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn brackets_hold_keys_with_dots() {
        let path: FieldPath = r#"metadata.labels["a.b/c"].x"#.parse().unwrap();
        assert_eq!(path.keys(), ["metadata", "labels", "a.b/c", "x"]);
    }

    #[test]
    fn bad_paths_name_their_fault() {
        for (path, reason) in [
            ("", "a key is empty"),
            (".spec", "a key is empty"),
            ("spec..size", "a key is empty"),
            ("spec.", "a key is empty"),
            ("spec.items[0]", "lists cannot be indexed"),
            ("spec[\"a\"", "not closed"),
            ("spec[\"a\"]b", "joined by dots"),
            ("spec.*", "special characters"),
        ] {
            let error = path.parse::<FieldPath>().unwrap_err().to_string();
            assert!(error.contains(reason), "{path}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_keys_survive_printing(keys in prop::collection::vec(any::<String>(), 1..4)) {
            let path = FieldPath(keys);
            prop_assert_eq!(path.to_string().parse(), Ok(path));
        }
    }
}
