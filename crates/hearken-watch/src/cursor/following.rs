//! Following a watch from one window to the next.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cursor, Frame, Lane, Mark, Output, Phase, Reply, Request, emit};
use crate::{
    ListStrategy, TroubleKind, Verb,
    countdown::Countdown,
    failure::Failure,
    health::{Proof, Wait},
};

/// How late a window may end. The rest of the 2 s that we allow is for reconnecting.
const GRACE: Duration = Duration::from_millis(1750);
/// The server's clock may run a little faster than ours.
const SKEW: Duration = Duration::from_millis(100);
/// A watch that stays open this long was not a failed try.
const HELD: Duration = Duration::from_secs(1);

pub(super) struct Open {
    opened: Instant,
    /// The server starts its timer between our request and its headers, so it ends the response
    /// between these two moments.
    earliest_end: Instant,
    latest_end: Instant,
    overdue: Countdown,
    held: bool,
}

/// What has happened over and over since the watch last worked.
#[derive(Default)]
pub(super) struct Streak {
    pub(super) relists: u32,
    pub(super) not_found: u32,
    /// Repairs since the watch last delivered a change.
    pub(super) repairs: u32,
    hasty_ends: u32,
    unreadable: u32,
    stalled: bool,
}

impl Open {
    pub(super) fn deadline(&self, recovering: bool) -> Instant {
        if recovering && !self.held { self.opened + HELD } else { self.overdue.next() }
    }
}

impl Cursor {
    pub(super) fn watch(&mut self, stagger: bool, wait: Wait) {
        self.phase = Phase::Connecting;
        self.send(Lane::Main, Request::Watch { from: self.version.clone(), stagger }, wait);
    }

    /// Moves an open watch to a new connection, without blaming it.
    pub(crate) fn renew(&mut self) {
        if let Phase::Open(_) = self.phase {
            self.outputs.push_back(Output::Poison(Lane::Main));
            self.side.unchecked = true;
            self.watch(true, Wait::default());
        }
    }

    /// The [deadline](Self::deadline) has passed, and there is nothing to read.
    pub(crate) fn on_silence(&mut self, now: Instant) {
        let Phase::Open(open) = &mut self.phase else { return };
        if !open.held && now >= open.opened + HELD {
            open.held = true;
            self.health.proved(Proof::Held);
        }
        if open.overdue.expired(now) {
            let stall = Failure::new(TroubleKind::Stalled, "the watch did not end on time");
            self.watch_failed(&stall, now);
        } else {
            self.on_side_silence(now);
        }
    }

    pub(super) fn on_watch_reply(&mut self, reply: Reply, now: Instant) {
        match reply {
            Reply::Opened { sent, window } => {
                self.health.proved(Proof::Accepted);
                self.streak.not_found = 0;
                self.phase = Phase::Open(Open {
                    opened: now,
                    earliest_end: sent + window - SKEW,
                    latest_end: now + window,
                    overdue: Countdown::new(now + window, GRACE),
                    held: false,
                });
            }
            Reply::Frames(frames) => self.on_frames(frames, now),
            Reply::Ended => self.on_end(now),
            Reply::Failed(failure) => self.watch_failed(&failure, now),
            Reply::Page(_) | Reply::Late { .. } | Reply::Overtaken => {}
        }
    }

    fn on_frames(&mut self, frames: Vec<Frame>, now: Instant) {
        if let Phase::Open(open) = &mut self.phase {
            // A backlog can outlast its window. Only silence is a stall.
            open.overdue = Countdown::new(open.latest_end.max(now), GRACE);
        }
        for frame in frames {
            let (object, deleted) = match frame {
                Frame::Applied(object) => (object, false),
                Frame::Deleted(object) => (object, true),
                Frame::Bookmark { version, .. } => {
                    self.reach(&version, now);
                    continue;
                }
                Frame::Failed(failure) => return self.watch_failed(&failure, now),
            };
            self.reach(object.resource_version(), now);
            self.worked(Proof::Delivered);
            if deleted {
                self.table.delete(object.clone(), emit(&mut self.outputs));
            } else {
                self.table.apply(object.clone(), false, emit(&mut self.outputs));
            }
            if let Some(audit) = self.side.audit() {
                audit.on_change(object.identity(), deleted, &self.table);
            }
        }
        self.settle_audit(now);
    }

    fn reach(&mut self, version: &str, now: Instant) {
        if !version.is_empty() && version != self.version {
            version.clone_into(&mut self.version);
            self.side.progressed(now);
        }
    }

    pub(super) fn worked(&mut self, proof: Proof) {
        self.health.proved(proof);
        let repairs = if proof == Proof::Delivered { 0 } else { self.streak.repairs };
        self.streak = Streak { repairs, ..Streak::default() };
    }

    fn on_end(&mut self, now: Instant) {
        let Phase::Open(Open { opened, earliest_end, .. }) = self.phase else { return };
        if now >= earliest_end {
            self.worked(Proof::Completed);
            // A cache that keeps needing repair ends its responses on time too.
            if self.streak.repairs <= 1 {
                self.prove(Mark { at: earliest_end, ticket: 0 });
            }
            return self.watch(false, Wait::default());
        }
        // An early end proves nothing and blames nobody: credentials may have been rotated.
        self.side.unchecked = true;
        let hasty = &mut self.streak.hasty_ends;
        *hasty = if now < opened + HELD { hasty.saturating_add(1) } else { 0 };
        let delay = match *hasty {
            // Changes reset the count, so even a first one pauses if it came at once.
            0..=2 => (opened + Duration::from_millis(50)).saturating_duration_since(now),
            3..=5 => Duration::from_millis(250),
            _ => {
                let failure = Failure::new(TroubleKind::Network, "every watch ends at once");
                return self.watch_failed(&failure, now);
            }
        };
        self.watch(true, Wait { delay, shared: false });
    }

    fn watch_failed(&mut self, failure: &Failure, now: Instant) {
        if failure.is_expiry() {
            return self.expired(failure, Verb::Watch, now);
        }
        self.leave_if_stalled(Lane::Main, failure);
        self.side.unchecked = true;
        let unreadable = matches!(failure.kind, TroubleKind::TooLarge | TroubleKind::Malformed);
        let until = match &self.phase {
            Phase::Open(open) => {
                let stalled = failure.kind == TroubleKind::Stalled;
                let recurs = unreadable || (stalled && self.streak.stalled);
                if !recurs && now >= open.opened + HELD {
                    self.health.forgive();
                }
                self.streak.stalled |= stalled;
                if stalled || unreadable { Proof::Completed } else { Proof::Held }
            }
            _ => Proof::Accepted,
        };
        let wait = self.health.failed(failure, Verb::Watch, until, now);
        self.streak.unreadable += u32::from(unreadable);
        if self.vanish_if_unserved(failure) {
            self.list(ListStrategy::Paged, wait, now);
        } else if self.streak.unreadable > 2 {
            // The same line comes each time, and only a list can get past it.
            self.streak.unreadable = 0;
            self.relist(ListStrategy::Paged, wait.delay, now);
        } else {
            self.watch(true, wait);
            // This is how a server says "too large resource version", if it says so at all.
            if failure.kind == (TroubleKind::Server { code: 504 }) {
                self.start_side(now);
            }
        }
    }
}
