//! Watching while a long first list is still being read.
//!
//! All pages show the version of the first, so a watch from that version has every later change.
//! What it tells of a name is newer than what any page does. This only saves time: if it fails, the
//! watch that follows the list takes over where it stopped.
//!
//! A later list has none. Once a stream is synced, a change from the watch shows that all earlier
//! ones have been yielded, and consumers rely on that.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use super::{Cursor, Frame, Lane, Phase, Reply, Request, emit};
use crate::{RawObject, health::Wait};

/// A list that is over sooner is not worth the request. It is the least time between two, too.
const AFTER: Duration = Duration::from_millis(500);

pub(super) struct EarlyWatch {
    /// The version of the first page, and then of the last event.
    version: String,
    state: State,
    /// The names that it has told of, for which the list is out of date.
    told: HashSet<Box<str>>,
}

#[derive(Clone, Copy)]
enum State {
    Due(Instant),
    Sent(Instant),
    Failed,
}

impl EarlyWatch {
    /// For a list that `began` then, and shows this version.
    pub(super) fn new(version: &str, began: Instant) -> Self {
        Self { version: version.to_owned(), state: State::Due(began + AFTER), told: HashSet::new() }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        if let State::Due(at) = self.state { Some(at) } else { None }
    }

    pub(super) fn has_overtaken(&self, listed: &RawObject) -> bool {
        self.told.contains(listed.identity().key())
    }

    /// The version of its last event, if it has had any.
    pub(super) fn into_progress(self) -> Option<String> {
        (!self.told.is_empty()).then_some(self.version)
    }
}

impl Cursor {
    pub(super) fn start_early_watch(&mut self, now: Instant) {
        let Phase::Listing(listing) = &mut self.phase else { return };
        let is_due = |early: &&mut EarlyWatch| early.deadline().is_some_and(|at| at <= now);
        let Some(early) = listing.early.as_mut().filter(is_due) else { return };
        early.state = State::Sent(now);
        let request = Request::Watch { from: early.version.clone(), stagger: false, at_most: None };
        self.send(Lane::Side, request, Wait::default());
    }

    pub(super) fn on_early_reply(&mut self, reply: Reply) {
        let Phase::Listing(listing) = &mut self.phase else { return };
        let Some(early) = &mut listing.early else { return };
        let State::Sent(sent) = early.state else { return };
        let frames = match reply {
            Reply::Frames(frames) => frames,
            Reply::Ended => return early.state = State::Due(sent + AFTER),
            Reply::Failed(_) => return early.state = State::Failed,
            _ => return,
        };
        for frame in frames {
            let (object, deleted) = match frame {
                Frame::Applied(object) => (object, false),
                Frame::Deleted(object) => (object, true),
                Frame::Bookmark { .. } => continue,
                Frame::Failed(_) => return early.state = State::Failed,
            };
            let key = object.identity().key();
            early.told.insert(key.into());
            object.resource_version().clone_into(&mut early.version);
            if !deleted {
                self.table.apply(object.clone(), false, emit(&mut self.outputs));
                self.table.mark(key);
            } else if self.table.get(key).is_some_and(|held| held.uid() == object.uid()) {
                // Any other was never yielded. A predecessor of it vanishes as the list ends.
                self.table.delete(object, emit(&mut self.outputs));
            }
        }
    }
}
