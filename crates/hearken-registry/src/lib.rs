//! Handlers, filters, diffs, and the pure decision of what runs next for one Kubernetes object.
//!
//! This crate does no I/O, reads no clock and knows no runtime or client. It is generic over what
//! a handler *is*: the caller attaches any value to a [`Handler`], asks a [`Tracker`] to
//! [`decide`](Tracker::decide), performs the write or the call, and reports back.
//!
//! ```
//! use hearken_registry::{Cause, Handler, HandlerSet, Kind, Object, Outcome, Situation, Tracker};
//! use serde_json::json;
//!
//! let handler = Handler::new(Kind::named("widgets"), Cause::Create, "greet", "any payload");
//! let set = HandlerSet::observing("widgets.example.com", vec![handler.into()]);
//! let widget = Object::new(json!({ "metadata": { "name": "a", "uid": "1" } }));
//! let now = jiff::Timestamp::UNIX_EPOCH;
//!
//! let mut tracker = Tracker::default();
//! let decision = tracker.decide(&set, &widget, Situation::at(now))?;
//! let call = &decision.calls[0];
//! assert_eq!(set[call.handler].action, "any payload");
//!
//! tracker.finish(&set, call, &Outcome::done(), now);
//! assert!(tracker.decide(&set, &widget, Situation::at(now))?.calls.is_empty());
//! # Ok::<(), hearken_registry::Parked>(())
//! ```

mod baseline;
mod call;
mod diff;
mod filter;
#[cfg(fuzzing)]
pub mod fuzzing;
mod handler;
mod kind;
mod names;
mod object;
mod outcome;
mod path;
mod progress;
mod record;
mod registry;
mod retry;
mod schedule;
mod set;
mod storage;
mod tracker;
mod versions;

pub use baseline::Old;
pub use call::Call;
pub use diff::{Difference, diff};
pub use filter::{Filter, Match};
pub use handler::{Cause, Handler};
pub use kind::{Kind, is_custom_group};
pub use names::{check_label, check_namespace, check_operator_name};
pub use object::{
    DecodeError, Object,
    status::{is_state_key, without_state},
};
pub use outcome::{Outcome, Verdict};
pub use path::{FieldPath, IntoFieldPath, PathError};
pub use registry::{Register, Registry};
pub use retry::Retry;
pub use schedule::Schedule;
pub use set::HandlerSet;
pub use storage::{AnnotationStorage, Kopf, KopfPlace, MemoryStorage, StateError, Storage};
pub use tracker::{
    Decision, Explanation, Parked, Presence, Setback, SetbackKind, Situation, Standing, Tracker,
};
pub use versions::{ConversionError, Conversions, RoundTripError, Versions};
