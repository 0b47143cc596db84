//! What is known of one name: news from the watch on one side, the work so far on the other.

use std::{cmp::Ordering, collections::VecDeque, sync::Arc};

use hearken_watch::{RawObject, compare_versions};
use tokio::sync::Notify;

use super::{Class, handling::Handling};
use crate::{EventType, plan::Served};

/// Raw events that may wait for one object. Past this the newest replaces the one before it.
const MOST_EVENTS: usize = 64;

/// News of an object. Later news replaces earlier, which is how events coalesce.
pub(crate) enum Notice {
    Version {
        raw: RawObject,
        listed: bool,
    },
    /// The watch no longer has it. Unless it is known to be `deleted`, it may only have left.
    Missing {
        last: Option<RawObject>,
        deleted: bool,
    },
    /// Its metadata carries our marks, yet the watch does not cover it.
    Stray(RawObject),
}

pub(super) struct Slot {
    pub(super) kind: Arc<Served>,
    pub(super) shard: u32,
    pub(super) inbox: Inbox,
    pub(super) state: State,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) notice: Option<Notice>,
    /// For raw event handlers. An event with no object is about the last known version.
    pub(super) events: VecDeque<(EventType, Option<RawObject>)>,
    pub(super) woken: bool,
    /// The next version counts even if it seems old.
    pub(super) rolled_back: bool,
}

pub(super) enum State {
    /// Nothing has been done for it in this tenure.
    Untouched,
    Resting(Box<Handling>),
    /// A worker has the handling. `bell` tells it of news, which came with urgency `class`.
    Running {
        bell: Arc<Notify>,
        class: Option<Class>,
    },
}

impl Slot {
    /// Files news, and says whether it calls for a worker.
    pub(super) fn receive(&mut self, notice: Notice, wants_events: bool) -> bool {
        let known = match (&self.inbox.notice, &self.state) {
            (Some(Notice::Missing { .. }), _) | (None, State::Untouched) => false,
            (None, State::Resting(handling)) => handling.watched,
            _ => true,
        };
        if wants_events {
            self.note_event(&notice, known);
        }
        self.inbox.notice = match (notice, self.inbox.notice.take()) {
            // Whatever the watch says is better than what a sweep saw some time ago.
            (Notice::Stray(_), earlier) if known || earlier.is_some() => earlier,
            (Notice::Missing { last: None, deleted }, Some(Notice::Version { raw, .. })) => {
                Some(Notice::Missing { last: Some(raw), deleted })
            }
            (notice, _) => Some(notice),
        };
        self.drop_echo();
        self.inbox.needs_worker()
    }

    fn note_event(&mut self, notice: &Notice, known: bool) {
        let event = match notice {
            Notice::Version { raw, listed: true } => (EventType::Listed, Some(raw.clone())),
            Notice::Version { raw, .. } if known => (EventType::Modified, Some(raw.clone())),
            Notice::Version { raw, .. } => (EventType::Added, Some(raw.clone())),
            Notice::Missing { last, .. } => (EventType::Deleted, last.clone()),
            Notice::Stray(_) => return,
        };
        self.inbox.events.truncate(MOST_EVENTS - 1);
        self.inbox.events.push_back(event);
    }

    /// A version that we wrote or read ourselves is no news.
    pub(super) fn drop_echo(&mut self) {
        if let (State::Resting(handling), Some(Notice::Version { raw, .. })) =
            (&mut self.state, &self.inbox.notice)
            && !self.inbox.rolled_back
            && handling.watched
            && handling.has_seen(raw)
        {
            self.inbox.notice = None;
        }
    }

    /// Whether nothing would be lost with it.
    pub(super) fn is_spent(&self) -> bool {
        !self.inbox.needs_worker()
            && match &self.state {
                State::Untouched => true,
                State::Resting(handling) => handling.is_spent(&self.kind),
                State::Running { .. } => false,
            }
    }

    /// Whether a worker has it, or a call's result has yet to be written.
    pub(super) fn has_unrecorded_work(&self) -> bool {
        match &self.state {
            State::Untouched => false,
            State::Resting(handling) => {
                let unsaved = handling.outbox.is_some() || handling.tracker.has_unsaved_results();
                unsaved && self.kind.set.writes() && !handling.is_gone()
            }
            State::Running { .. } => true,
        }
    }

    /// Drops all but the newest version, which is what a standby keeps.
    pub(super) fn stand_by(&mut self) {
        (self.inbox.events, self.inbox.woken) = (VecDeque::new(), false);
        if !matches!(self.state, State::Running { .. })
            && let State::Resting(handling) = std::mem::replace(&mut self.state, State::Untouched)
            && self.inbox.notice.is_none()
            && handling.watched
        {
            self.inbox.notice =
                Some(Notice::Version { raw: handling.object.clone(), listed: true });
        }
        self.inbox.notice.take_if(|notice| !matches!(notice, Notice::Version { .. }));
    }
}

impl Inbox {
    pub(super) fn needs_worker(&self) -> bool {
        self.notice.is_some() || !self.events.is_empty() || self.woken
    }
}

/// Versions that have no order can only be told apart, so any other one may be newer.
pub(super) fn may_be_newer(version: &RawObject, than: &RawObject) -> bool {
    let order = compare_versions(version.resource_version(), than.resource_version());
    matches!(order, Some(Ordering::Greater) | None)
}
