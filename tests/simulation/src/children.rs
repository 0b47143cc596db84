//! The children that a Widget wants, and what the oracle reads on one.

use std::fmt;

use serde_json::Value;

use crate::{
    server::{Key, Kind},
    widget::{NAMESPACE, version_of},
};

/// At this size, a call succeeds without reaching the second set.
pub(crate) const SHORT_SIZE: i64 = 4;

const OWNER_LABEL: &str = "op.example.com/hearken-owner";

/// One of a Widget's children. A set has child 0 and, if the size is even, child 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Child {
    /// The Secret that is generated once.
    Password,
    /// A ConfigMap of the first set, which is the only one if there are no stages.
    First(u8),
    /// A ConfigMap of the set that waits for `First(0)` to be ready.
    Second(u8),
}

impl Child {
    const ALL: [Self; 5] =
        [Self::Password, Self::First(0), Self::First(1), Self::Second(0), Self::Second(1)];

    /// The name of the Widget whose child would be stored there, and which child.
    pub(crate) fn at(key: &Key) -> Option<(&str, Self)> {
        let (owner, _) = key.name.split_once('-')?;
        Self::ALL.into_iter().find(|child| child.key(owner) == *key).map(|child| (owner, child))
    }

    pub(crate) fn key(self, owner: &str) -> Key {
        let (kind, name) = match self {
            Self::Password => (Kind::Secret, format!("{owner}-password")),
            Self::First(position) => (Kind::ConfigMap, format!("{owner}-first{position}")),
            Self::Second(position) => (Kind::ConfigMap, format!("{owner}-second{position}")),
        };
        Key::new(kind, NAMESPACE, &name)
    }

    /// Whether its set has it, for a Widget of this size.
    pub(crate) fn is_wanted(self, size: i64) -> bool {
        !matches!(self, Self::First(1) | Self::Second(1)) || size % 2 == 0
    }
}

/// All that one set may hold.
pub(crate) type Set = [Child; 2];

pub(crate) const FIRST: Set = [Child::First(0), Child::First(1)];
pub(crate) const SECOND: Set = [Child::Second(0), Child::Second(1)];

/// The uid of its controller. No object of a run has another owner beside that.
pub(crate) fn controller(child: &Value) -> Option<&str> {
    child["metadata"]["ownerReferences"][0]["uid"].as_str()
}

/// The uid in the label that the operator puts on a child.
pub(crate) fn labelled_owner(child: &Value) -> Option<&str> {
    child["metadata"]["labels"][OWNER_LABEL].as_str()
}

pub(crate) fn size_of(child: &Value) -> Option<i64> {
    child["data"]["size"].as_str()?.parse().ok()
}

pub(crate) fn is_terminating(child: &Value) -> bool {
    child["metadata"].get("deletionTimestamp").is_some()
}

pub(crate) fn is_ready(child: &Value) -> bool {
    !is_terminating(child)
        && size_of(child).is_some()
        && child["data"]["ready"] == child["data"]["size"]
}

/// A ConfigMap or a Secret, for the trace.
pub(crate) fn outline(object: &Value) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        write!(f, "v{}", version_of(object))?;
        size_of(object).iter().try_for_each(|size| write!(f, " size={size}"))?;
        controller(object).iter().try_for_each(|owner| write!(f, " owner={owner}"))?;
        f.write_str(if is_ready(object) { " ready" } else { "" })?;
        f.write_str(if is_terminating(object) { " terminating" } else { "" })
    })
}
