//! kopf's progress record for one handler, called a note here to tell it from our own record.
//!
//! We add the fields `hearkenOn`, `hearkenOutdated` and `hearkenSteps`, which kopf ignores.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;

use crate::progress::is_default;

/// Every field is optional for kopf, which also ignores ours, and drops them when it rewrites.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Note {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) started: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) delayed: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) purpose: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub(super) retries: u32,
    #[serde(deserialize_with = "nullable")]
    pub(super) success: bool,
    #[serde(deserialize_with = "nullable")]
    pub(super) failure: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) message: Option<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub(super) subrefs: Vec<String>,
    /// A digest of the version that this note is about. kopf does not record that, so it loses
    /// an edit for the handlers that have finished.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) hearken_on: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) hearken_outdated: bool,
    /// The finished steps as JSON text, which a merge patch replaces whole.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) hearken_steps: Option<String>,
}

impl Note {
    pub(super) fn succeeded(purpose: &str, on: Option<String>) -> Self {
        let purpose = Some(purpose.to_owned());
        Self { purpose, retries: 1, success: true, hearken_on: on, ..Self::default() }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.success || self.failure
    }

    /// Without a purpose, as old releases wrote it, it holds for any cause.
    pub(super) fn is_for(&self, purpose: &str) -> bool {
        self.purpose.as_deref().is_none_or(|own| own.is_empty() || own == purpose)
    }

    pub(super) fn is_ours(&self) -> bool {
        self.hearken_on.is_some()
    }

    pub(super) fn steps(&self) -> Option<BTreeMap<String, Value>> {
        match hearken_json::parse(self.hearken_steps.as_deref()?) {
            Ok(Value::Object(steps)) => Some(steps.into_iter().collect()),
            _ => None,
        }
    }

    /// The ids of the sub-handlers, each with its name as a step.
    pub(super) fn children<'a>(&'a self, id: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let named =
            move |child: &'a String| Some((&**child, child.strip_prefix(id)?.strip_prefix('/')?));
        self.subrefs.iter().filter_map(named)
    }
}

fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A time in Python's `isoformat`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Time(pub(super) Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&format!("{:.6}", self.0).replace('Z', "+00:00"))
    }
}

impl<'de> Deserialize<'de> for Time {
    /// Releases before 1.37 wrote UTC without an offset.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        let naive = |_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?);
        text.parse().or_else(naive).map(Self).map_err(D::Error::custom)
    }
}
