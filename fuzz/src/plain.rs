//! The plain parse that the JSON readers are compared with. It uses none of our code.

use serde::de::IgnoredAny;
use serde_json::Value;

/// Goes through serde-value's tree, which knows nothing of the keys that serde_json reserves.
pub(crate) fn parse(text: &str) -> Option<Value> {
    let tree: serde_value::Value = serde_json::from_str(text).ok()?;
    Some(serde_json::to_value(tree).unwrap())
}

/// Whether it keeps to the grammar, even if no tree can be built of it.
pub(crate) fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
