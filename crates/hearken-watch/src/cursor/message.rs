//! What passes between the cursor and its driver.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Event, RawObject, failure::Failure, health::Wait};

/// A stream has at most one request under way in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Lists and watches, whose objects are yielded.
    Main,
    /// Audits, which run beside the watch so as not to delay it, and the watch beside a first list.
    Side,
    /// Reads of storage's version, which must not wait for a long audit.
    Read,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    List {
        token: String,
        limit: u32,
    },
    StreamedList,
    Watch {
        from: String,
        stagger: bool,
        /// Shortens the window.
        at_most: Option<Duration>,
    },
    Audit {
        token: String,
        limit: u32,
    },
    /// The cheapest consistent read, for its version alone.
    Head,
}

#[derive(Debug)]
pub(crate) enum Reply {
    /// There are no headers yet. `very` says that this is trouble even on a first try.
    Late {
        very: bool,
    },
    /// A second try on a fresh connection was answered first. Its replies follow.
    Overtaken,
    /// The server accepted a watch or a streamed list.
    Opened {
        sent: Instant,
        window: Duration,
    },
    /// Bytes have come, and completed these lines.
    Frames(Vec<Frame>),
    /// A watch or a streamed list ended cleanly.
    Ended,
    Page(Page),
    Failed(Failure),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    Applied(RawObject),
    Deleted(RawObject),
    Bookmark { version: String, ends_list: bool },
    Failed(Failure),
}

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) objects: Vec<RawObject>,
    pub(crate) version: String,
    /// Empty on the last page.
    pub(crate) token: String,
}

impl Page {
    /// Whether this page, asked for with `token`, names itself as the next.
    pub(crate) fn repeats(&self, token: &str) -> bool {
        !token.is_empty() && self.token == token
    }
}

/// The driver carries these out in order, so what follows an event happens after it was yielded.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Output {
    Event(Event),
    /// Replaces whatever is under way in the lane.
    Send {
        lane: Lane,
        request: Request,
        wait: Wait,
    },
    Cancel(Lane),
    /// The lane's connection must not be used again.
    Poison(Lane),
    /// Count a stall, call the hook and renew the siblings.
    Stalled,
    /// A consistent list is about to be read, so no earlier write is owed an echo.
    ForgetEchoes,
    Proven(Mark),
    /// A window is over. If it is this stream's turn, it should read storage for all of them.
    Renewed,
    /// A read that was sent at this moment has reached storage.
    StorageRead(Instant),
    Repaired,
    /// The kind is not served, so there is nothing to catch up with.
    Unserved {
        ticket: u64,
    },
}

/// A moment, and the highest catch-up ticket that had been handed out by then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) at: Instant,
    pub(crate) ticket: u64,
}

impl Request {
    /// Whether the response is a stream of lines rather than one page.
    pub(crate) fn is_streamed(&self) -> bool {
        matches!(self, Self::Watch { .. } | Self::StreamedList)
    }
}
