use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream::BoxStream};

use crate::RawObject;

/// One step from what the stream has told so far to what the cluster holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// An object is new or has changed.
    #[non_exhaustive]
    Applied {
        /// Its new state.
        object: RawObject,
        /// Whether a list found it, so that the change may be old.
        listed: bool,
    },
    /// The server said `DELETED`. Under a selector the object may merely have ceased to match.
    #[non_exhaustive]
    Deleted {
        /// Its last state.
        object: RawObject,
    },
    /// An object was found missing, and its last state is unknown. If another has taken its name,
    /// that one is applied next.
    #[non_exhaustive]
    Vanished {
        /// Its namespace, unless the kind is cluster-scoped.
        namespace: Option<String>,
        /// Its name.
        name: String,
        /// Its uid.
        uid: String,
    },
    /// A list or relist is complete. Changes that happen during a long first list may overtake it.
    Synced,
    /// Storage was restored to an earlier state, so versions seen until now mean nothing. A relist
    /// follows, which applies every object again.
    RolledBack,
}

impl Event {
    /// Makes an [`Applied`](Self::Applied).
    pub fn applied(object: RawObject, listed: bool) -> Self {
        Self::Applied { object, listed }
    }

    /// Makes a [`Deleted`](Self::Deleted).
    pub fn deleted(object: RawObject) -> Self {
        Self::Deleted { object }
    }

    /// Makes a [`Vanished`](Self::Vanished).
    pub fn vanished(namespace: Option<&str>, name: &str, uid: &str) -> Self {
        Self::Vanished { namespace: namespace.map(Into::into), name: name.into(), uid: uid.into() }
    }
}

/// The events of one watch. The stream never ends, and works only while it is polled.
///
/// Waiting for the next event is cancel-safe. Dropping the stream closes its requests.
#[must_use = "streams do nothing unless polled"]
pub struct Events(pub(crate) BoxStream<'static, Event>);

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
