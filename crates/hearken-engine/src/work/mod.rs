//! Getting objects handled: one at a time each, many at once, and only by their owner.

mod board;
mod call;
mod daemon;
mod dispatch;
mod glance;
mod graveyard;
mod handling;
mod packer;
mod pass;
mod queue;
mod shelf;
mod slot;
mod slots;
mod tenure;

pub(crate) use board::Board;
pub(crate) use dispatch::dispatch;
pub(crate) use packer::Samples;
pub(crate) use queue::Class;
pub(crate) use slot::Notice;
pub use tenure::Ownership;
pub(crate) use tenure::{Tenure, acquire};

use crate::{name::Name, plan::Served};

/// The span that everything about one object is logged in. Warnings need it most, so it is on
/// whenever they are.
pub(crate) fn span(kind: &Served, name: &Name) -> tracing::Span {
    let (namespace, name) = (name.namespace(), name.name());
    // Not `name`: in JSON logs that key holds the span's own name.
    tracing::warn_span!(parent: None, "object", kind = kind.label, namespace, object = name)
}
