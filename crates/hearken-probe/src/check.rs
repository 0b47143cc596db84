//! One named finding about health.

use std::fmt;

use serde_json::Value;

/// The result of one check. Slashes in its name form groups: `watch/pods` is in `watch`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub(crate) name: String,
    pub(crate) result: Result<Value, String>,
}

impl Check {
    /// A check that passes.
    pub fn ok(name: impl Into<String>) -> Self {
        Self { name: name.into(), result: Ok(Value::Null) }
    }

    /// A check that fails, and why.
    pub fn failed(name: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self { name: name.into(), result: Err(format!("{cause:#}")) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Why it fails, or `None` if it passes.
    pub fn cause(&self) -> Option<&str> {
        self.result.as_ref().err().map(String::as_str)
    }
}

/// Its line in a verbose answer, without the line break.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = OneLine(&self.name);
        match &self.result {
            Ok(Value::Null) => write!(f, "[+]{name} ok"),
            Ok(value) => write!(f, "[+]{name} ok: {}", OneLine(&value.to_string())),
            Err(cause) => write!(f, "[-]{name} failed: {}", OneLine(cause)),
        }
    }
}

/// Text that cannot begin a new line or steer a terminal.
pub(crate) struct OneLine<'a>(pub(crate) &'a str);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // JSON's escapes, so that a value is still JSON afterwards.
        self.0.chars().try_for_each(|c| match c {
            '\n' => f.write_str("\\n"),
            '\r' => f.write_str("\\r"),
            '\t' => f.write_str("\\t"),
            c if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') => {
                write!(f, "\\u{:04x}", u32::from(c))
            }
            c => write!(f, "{c}"),
        })
    }
}
