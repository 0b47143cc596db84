//! The version of an object that a handler last finished on.

use std::{fmt, sync::Arc};

use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// What a handler's field or object was before a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Old<T> {
    /// It did not exist, or this call is not about a change.
    Absent,
    /// This is what it was.
    Known(T),
    /// Only a digest was stored, as for Secrets and very large objects, and the process has
    /// restarted since. Or somebody put back an old copy of the stored state.
    Unknown,
}

impl<T> Old<T> {
    /// The value, if there was one and it is known.
    pub fn known(self) -> Option<T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Absent | Self::Unknown => None,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Baseline {
    /// Canonical JSON, shared between the handlers that finished on it.
    Text(Arc<str>),
    /// Tells whether a version is the same, but not what it was.
    Digest(Arc<str>),
}

impl Baseline {
    /// The baseline of a field that was not there.
    pub(crate) fn absent() -> Self {
        Self::Text("null".into())
    }

    /// Differs from every version.
    pub(crate) fn unknown() -> Self {
        Self::Digest("".into())
    }

    pub(crate) fn is(&self, view: &str, salt: &str) -> bool {
        match self {
            Self::Digest(known) => **known == digest(&[salt, view]),
            // Equal values are spelled differently only if something reformatted our state.
            Self::Text(text) => {
                **text == *view || parse(text).is_some_and(|v| Some(v) == parse(view))
            }
        }
    }

    pub(crate) fn concealed(&self, salt: &str) -> Self {
        match self {
            Self::Text(text) => Self::Digest(digest(&[salt, text]).into()),
            Self::Digest(_) => self.clone(),
        }
    }

    pub(crate) fn value(&self) -> Old<Value> {
        match self {
            Self::Digest(_) => Old::Unknown,
            Self::Text(text) => match parse(text) {
                None => Old::Unknown,
                Some(Value::Null) => Old::Absent,
                Some(value) => Old::Known(value),
            },
        }
    }
}

/// Leaves the content out: it may be a Secret's.
impl fmt::Debug for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Baseline")
    }
}

fn parse(text: &str) -> Option<Value> {
    hearken_json::parse(text).ok()
}

/// The first 128 bits of SHA-256 over the parts, each followed by a zero byte, as base64url.
/// Stored state holds these, so the recipe can never change.
pub(crate) fn digest(parts: &[&str]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part);
        hash.update([0]);
    }
    URL_SAFE_NO_PAD.encode(&hash.finalize()[..16])
}
