//! Typed decoding, with errors that are safe to log.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::error::Category;

use crate::trouble::printable;

/// An object does not fit a type. This names the field and never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    object: Option<String>,
    path: String,
    reason: String,
}

impl DecodeError {
    pub(crate) fn new(path: &str, reason: &str) -> Self {
        Self { object: None, path: printable(path), reason: printable(reason) }
    }

    /// Names the object, by its `namespace/name`.
    pub(crate) fn of(self, key: &str) -> Self {
        Self { object: Some(key.trim_start_matches('/').to_owned()), ..self }
    }

    /// The field that does not fit, such as `spec.ports[0].port`, or `.` for the whole object.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What is wrong with that field.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(f, "cannot decode {object:?}")?,
            None => f.write_str("cannot decode the object")?,
        }
        if self.path != "." {
            write!(f, " at {}", self.path)?;
        }
        write!(f, ": {}", self.reason)
    }
}

impl std::error::Error for DecodeError {}

pub(crate) fn typed<K: DeserializeOwned>(json: &str) -> Result<K, DecodeError> {
    hearken_json::from_str(json)
        .map_err(|error| DecodeError::new(error.path(), &without_values(error.cause())))
}

/// Keeps the parts of serde's message that come from the type, and none that come from the data.
fn without_values(error: &serde_json::Error) -> String {
    const SHAPES: [&str; 7] =
        ["string", "integer", "floating point", "boolean", "null", "map", "sequence"];

    let full = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = full.strip_suffix(&position).unwrap_or(&full);
    // Syntax errors have fixed texts, and these two name only a field of the type.
    if error.classify() != Category::Data
        || message.starts_with("missing field `")
        || message.starts_with("duplicate field `")
    {
        return message.to_owned();
    }
    let found = if let Some(rest) = message.strip_prefix("invalid type: ") {
        let shape = SHAPES.iter().find(|shape| rest.starts_with(**shape));
        format!("unexpected {}", shape.unwrap_or(&"type"))
    } else {
        let known = ["invalid value", "invalid length", "unknown variant", "unknown field"];
        match known.iter().find(|start| message.starts_with(**start)) {
            Some(start) => (*start).to_owned(),
            None => return "its type does not accept this value".to_owned(),
        }
    };
    // The value comes first and may hold these words too, so take their last occurrence.
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if !expected.contains(", there are no ") => {
            format!("{found}, expected {expected}")
        }
        _ => found,
    }
}
