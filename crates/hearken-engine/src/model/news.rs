//! What can happen to an object.

use hearken_watch::RawObject;

/// What a watch has said of a name. Later news replaces earlier, which is how events coalesce.
#[derive(Clone)]
pub(crate) enum Notice {
    /// The watch of its kind has this version.
    Version { raw: RawObject, listed: bool },
    /// That watch no longer has it. Unless it is known to be `deleted`, it may only have left.
    Missing { last: Option<RawObject>, deleted: bool },
    /// The watch of what has left has this metadata.
    Outside(RawObject),
}

impl Notice {
    /// The object that it is about, if it says.
    pub(crate) fn subject(&self) -> Option<&RawObject> {
        match self {
            Self::Version { raw, .. } | Self::Outside(raw) => Some(raw),
            Self::Missing { last, .. } => last.as_ref(),
        }
    }
}

/// Why versions cannot be trusted to order an object, so that it must be read. The graver comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verify {
    /// What we hold may be behind our own writes, or in an API version that is no longer used.
    Outdated,
    /// The cluster's storage was restored.
    Restored,
}

/// What the watch said, for a [`RawEvent`](crate::RawEvent) handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventType {
    /// A list found the object.
    Listed,
    /// It is new, or it has changed before the first list came to it.
    Added,
    /// It has changed.
    Modified,
    /// It is gone.
    Deleted,
    /// It exists, but is no longer watched.
    Left,
}

/// Why a call should wind up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The object is being deleted, or is gone.
    Deleted,
    /// The object no longer matches the handler's filters.
    Left,
    /// The object, or the whole operator, was paused.
    Paused,
    /// Another replica is taking the object over.
    HandOver,
    /// The operator is shutting down.
    Shutdown,
}
