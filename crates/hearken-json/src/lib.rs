//! Reads any JSON that a Kubernetes API server stores, whichever features serde_json has.
//!
//! serde_json's features `raw_value` and `arbitrary_precision` each reserve a key, and any crate in
//! a build can turn them on. A map that starts with such a key then cannot be deserialized as a
//! [`Value`](serde_json::Value): it is refused, or taken for some other value. Anybody who may
//! write an object can put that key in it.
//!
//! | To get | Use | A reserved key is |
//! |---|---|---|
//! | A `Value` | [`parse`] | a key like any other |
//! | The text of each part, however deep | [`Reader`], [`members`], [`elements`] | a key like any other |
//! | Another type | [`from_str`], [`from_slice`], [`from_value`] | refused only where that type would misread it |
//!
//! serde_json still reads every string and number. This crate knows nothing of Kubernetes' types.
//!
//! ```
//! let text = r#"{"$serde_json::private::RawValue":"1"}"#;
//! assert_eq!(hearken_json::parse(text)?.to_string(), text);
//! # Ok::<(), serde_json::Error>(())
//! ```

mod reader;
mod reserved;
mod shape;
mod text;
mod tree;
mod typed;

pub use reader::{Checked, Key, Malformed, Reader, elements, members};
pub use text::{string, text};
pub use tree::{parse, to_value};
pub use typed::{Error, from_slice, from_str, from_value};
