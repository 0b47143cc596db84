//! The ways in which other things wake a reconciler.

use futures::stream::BoxStream;
use hearken_registry::Object;

use crate::model::{Name, Result};

type Names = dyn Fn(&Object) -> Result<Vec<Name>> + Send + Sync;

/// How the objects of some other kind bear on those that are reconciled.
pub(crate) enum Relation {
    /// They name them as their owners.
    Owns,
    /// Their calls read them.
    Reads,
    /// A reconciled object gives the names of those that it depends on.
    Refers(Box<Names>),
    /// Each gives the names of the reconciled objects that depend on it.
    Maps(Box<Names>),
    /// Each bears on all.
    All,
}

/// A stream of names to wake. It outlives the task that reads it, which may be restarted.
pub(crate) type Channel = tokio::sync::Mutex<BoxStream<'static, Name>>;
