//! The words that all other folders share: keys, versions, edits, failures and reasons to wait.

mod edits;
mod error;
mod failure;
mod kind;
pub(crate) mod managers;
mod name;
mod namespaces;
mod news;
mod redact;
mod request;
mod settings;
mod version;
mod wait;

pub(crate) use edits::{Edits, FinishedStep, Reach};
pub(crate) use error::{BoxError, guard, with_causes};
pub use error::{Error, Result, ResultExt};
pub(crate) use failure::{Culprit, Failure};
pub(crate) use kind::{Code, Offer, Served, Traits};
pub(crate) use name::{Key, KindId, Name};
pub use namespaces::Namespaces;
pub use news::{EventType, StopReason};
pub(crate) use news::{Notice, Verify};
pub(crate) use redact::{Redactor, redact};
pub(crate) use request::{Patch, Reply, Request};
pub use settings::{EventLevel, Settings};
pub(crate) use version::{Version, is_newer, is_terminating, outline};
pub(crate) use wait::{Class, Late, Load, Next, Reason, Trouble, Wait, after, elapsed};

/// The label that marks a child as made by this operator. Its value is the owner's uid.
pub(crate) fn owner_label(operator: &str) -> String {
    format!("{operator}/hearken-owner")
}

/// The annotation that names the handler whose set a child is in.
pub(crate) fn handler_annotation(operator: &str) -> String {
    format!("{operator}/hearken-handler")
}
