//! What the owner of one object knows and has yet to do, between turns.

use hearken_registry::{Call, Outcome, Presence, Tracker};
use hearken_watch::{RawObject, compare_versions};
use tokio::{sync::watch, time::Instant};

use super::{
    daemon::Daemon,
    slot::{Inbox, Notice, may_be_newer},
};
use crate::{Shared, context::Edits, plan::Served};

/// It is about one uid. An object that takes the name waits until this one is done with.
pub(super) struct Handling {
    /// The newest version known, whether from the watch or from our own reads and writes.
    pub(super) object: RawObject,
    /// `object` is a version that the watch has yet to deliver.
    pub(super) ahead: bool,
    /// As far as the watch has said, it still covers the object.
    pub(super) watched: bool,
    /// `None` until a read tells whether an object that went missing was deleted or has left.
    pub(super) presence: Option<Presence>,
    /// Whether the registry was ever asked about it. If not, its deletion is none of our business.
    pub(super) met: bool,
    pub(super) rolled_back: bool,
    /// Our own request met a restore before the watch did, and the watch is still behind it.
    pub(super) foresaw_restore: bool,
    pub(super) tracker: Tracker,
    /// The version that holds the tracker's record for it, until the next decision.
    pub(super) rested_on: Option<RawObject>,
    /// Something is due later: a retry, a timer or a write.
    pub(super) unfinished: bool,
    pub(super) outbox: Option<Box<Outbox>>,
    /// Turns in a row that ended in trouble of the engine's own.
    pub(super) setbacks: u32,
    /// The end of the server's last `Retry-After`.
    pub(super) throttled: Option<Instant>,
    /// Why the object is parked.
    pub(super) parked: Option<String>,
    pub(super) memos: Option<Shared>,
    pub(super) daemons: Vec<Daemon>,
    pub(super) live: Option<watch::Sender<RawObject>>,
}

/// A call that has ended, kept until its edits are written so that it need not run again.
pub(super) struct Outbox {
    pub(super) call: Call,
    pub(super) outcome: Outcome,
    pub(super) edits: Edits,
    /// The edits are those of the hook for giving up.
    pub(super) gave_up: bool,
}

impl Handling {
    /// Starts from the first news that has an object in it.
    pub(super) fn from_inbox(inbox: &mut Inbox) -> Option<Self> {
        let (object, presence, watched) = match inbox.notice.take()? {
            Notice::Version { raw, .. } => (raw, Some(Presence::Served), true),
            Notice::Missing { last, deleted } => (last?, deleted.then_some(Presence::Gone), false),
            Notice::Stray(raw) => (raw, None, false),
        };
        inbox.rolled_back = false;
        Some(Self::new(object, presence, watched))
    }

    pub(super) fn new(object: RawObject, presence: Option<Presence>, watched: bool) -> Self {
        Self {
            object,
            ahead: false,
            watched,
            presence,
            met: false,
            rolled_back: false,
            foresaw_restore: false,
            tracker: Tracker::default(),
            rested_on: None,
            unfinished: false,
            outbox: None,
            setbacks: 0,
            throttled: None,
            parked: None,
            memos: None,
            daemons: Vec::new(),
            live: None,
        }
    }

    /// Whether its object, its tracker and `unfinished` are all there is to it.
    pub(super) fn is_plain(&self) -> bool {
        let Self { object, rested_on, outbox, parked, memos, daemons, live, .. } = self;
        (self.watched && self.met && self.presence == Some(Presence::Served))
            && !(self.ahead || self.rolled_back || self.setbacks > 0)
            && rested_on.as_ref().is_none_or(|version| std::ptr::eq(version.json(), object.json()))
            && (outbox.is_none() && parked.is_none() && memos.is_none())
            && (daemons.is_empty() && live.is_none())
    }

    /// Takes in whatever news is about this object.
    pub(super) fn absorb(&mut self, inbox: &mut Inbox) {
        if std::mem::take(&mut inbox.woken) {
            self.tracker.wake();
        }
        let subject = match &inbox.notice {
            None => return,
            Some(Notice::Version { raw, .. } | Notice::Stray(raw)) => Some(raw),
            Some(Notice::Missing { last, .. }) => last.as_ref(),
        };
        if subject.is_some_and(|other| other.uid() != self.object.uid()) {
            (self.presence, self.watched) = (Some(Presence::Gone), false);
            return;
        }
        let gone = self.is_gone();
        match inbox.notice.take() {
            Some(Notice::Version { raw, .. }) => {
                self.watched = true;
                if std::mem::take(&mut inbox.rolled_back)
                    && !std::mem::take(&mut self.foresaw_restore)
                {
                    self.rolled_back = true;
                    // Its edits are for a version that was lost. The call itself still counts, so
                    // that the handler is asked to undo it.
                    if let Some(outbox) = &mut self.outbox {
                        outbox.edits = Edits::default();
                    }
                } else if self.has_seen(&raw) {
                    self.presence = Some(if gone { Presence::Gone } else { Presence::Served });
                    return;
                } else if gone {
                    return;
                }
                self.presence = Some(Presence::Served);
                self.advance(raw, false);
            }
            Some(Notice::Missing { last, deleted }) => {
                (self.watched, self.presence) =
                    (false, (deleted || gone).then_some(Presence::Gone));
                if let Some(last) = last.filter(|last| deleted && may_be_newer(last, &self.object))
                {
                    self.object = last;
                }
            }
            Some(Notice::Stray(_)) | None => {}
        }
    }

    /// Whether a version from the watch is this object's, and no newer than ours.
    pub(super) fn has_seen(&mut self, version: &RawObject) -> bool {
        let seen = version.uid() == self.object.uid() && !may_be_newer(version, &self.object);
        self.ahead &= !(seen && version.resource_version() == self.object.resource_version());
        self.foresaw_restore &= self.ahead;
        seen
    }

    /// Moves on to a newer version.
    pub(super) fn advance(&mut self, version: RawObject, ahead: bool) {
        // The server answers with an older version only after a restore.
        let order = compare_versions(version.resource_version(), self.object.resource_version());
        let restored = ahead && order.is_some_and(|order| order.is_lt());
        self.rolled_back |= restored;
        self.foresaw_restore = ahead && (restored || self.foresaw_restore);
        if version.resource_version() != self.object.resource_version() {
            self.ahead = ahead;
            self.live.as_ref().map(|live| live.send_replace(version.clone()));
        }
        self.object = version;
    }

    pub(super) fn is_gone(&self) -> bool {
        self.presence == Some(Presence::Gone)
    }

    /// Whether it can be forgotten. While the watch is behind us it cannot, or the stale versions
    /// still to come would look new.
    pub(super) fn is_spent(&self, kind: &Served) -> bool {
        let idle = !self.unfinished && self.presence.is_some() && self.daemons.is_empty();
        let irrelevant = self.tracker.is_blank()
            && !self.ahead
            && !self.is_gone()
            && self.memos.is_none()
            && self.parked.is_none()
            && !kind
                .set
                .iter()
                .any(|h| h.finalizer || h.cause == hearken_registry::Cause::RawEvent);
        idle && (!self.watched || irrelevant)
    }
}

#[cfg(test)]
mod tests {
    use hearken_registry::{Cause, Handler, Kind, Object};
    use serde_json::json;

    use super::*;
    use crate::TestContext;

    fn version(number: u32) -> RawObject {
        let metadata = json!({ "name": "a", "uid": "1", "resourceVersion": number.to_string() });
        let object = json!({ "apiVersion": "v1", "kind": "Widget", "metadata": metadata });
        RawObject::from_resource(&object).unwrap()
    }

    /// What the list after a restore delivers.
    fn restored(number: u32) -> Inbox {
        let notice = Some(Notice::Version { raw: version(number), listed: true });
        Inbox { notice, rolled_back: true, ..Inbox::default() }
    }

    #[test]
    fn a_restore_that_our_own_request_met_first_counts_once() {
        let mut handling = Handling::new(version(9), Some(Presence::Served), true);
        handling.advance(version(4), true);
        assert!(std::mem::take(&mut handling.rolled_back));
        handling.advance(version(6), true);

        handling.absorb(&mut restored(4));
        assert_eq!((handling.object.resource_version(), handling.rolled_back), ("6", false));
    }

    #[tokio::test]
    async fn a_restore_drops_edits_for_the_lost_version_and_keeps_their_call() {
        let cx = TestContext::new(&json!({})).unwrap().context();
        cx.status(json!({ "size": 9 }));
        let handler = Handler::new(Kind::named("widgets"), Cause::Update, "resize", ());
        let call = Call::new(0, &handler, &Object::new(json!({})), jiff::Timestamp::UNIX_EPOCH);
        let outbox =
            Outbox { call, outcome: Outcome::done(), edits: cx.take_edits(), gave_up: false };
        let mut handling = Handling::new(version(9), Some(Presence::Served), true);
        handling.outbox = Some(Box::new(outbox));

        handling.absorb(&mut restored(4));
        assert_eq!((handling.object.resource_version(), handling.rolled_back), ("4", true));
        assert!(handling.outbox.unwrap().edits.is_empty());
    }
}
