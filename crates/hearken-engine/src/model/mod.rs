//! The words that all other folders share: keys, versions, edits, failures and reasons to wait.

mod child;
mod condition;
mod edits;
mod error;
mod failure;
mod kind;
pub(crate) mod managers;
mod name;
mod namespaces;
mod news;
mod readiness;
mod redact;
mod remote;
mod request;
mod settings;
mod unavailable;
mod version;
mod wait;

pub(crate) use child::{
    Applied, CHILD_FORMAT, FinishedJob, Generator, Inventory, Mark, Policy, Set, Type, digest,
    handler_annotation, owner_label,
};
pub use condition::Condition;
pub(crate) use condition::Phase;
pub(crate) use edits::{Edits, FinishedStep, Reach};
pub(crate) use error::{BoxError, guard, with_causes};
pub use error::{Error, Result, ResultExt};
pub(crate) use failure::{Culprit, Eviction, Failure};
pub(crate) use kind::{Code, Mirrored, Offer, Served, Traits};
pub(crate) use name::{Key, KindId, Name};
pub use namespaces::Namespaces;
pub use news::{EventType, StopReason};
pub(crate) use news::{Notice, Verify};
pub(crate) use readiness::{Readiness, readiness};
pub use redact::Redaction;
pub(crate) use redact::{Redactor, redact};
pub(crate) use remote::ClusterSecret;
pub(crate) use request::{Patch, Reply, Request};
pub use settings::{EventLevel, Settings};
pub(crate) use unavailable::{Obstacle, Unavailable};
pub(crate) use version::{Version, decode, is_newer, is_terminating, outline};
pub(crate) use wait::{Class, Late, Load, Next, Reason, Trouble, Wait, after, elapsed};
