//! Following a watch from one window to the next.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cursor, Frame, Lane, Output, Phase, Reply, Request, emit};
use crate::{
    ListStrategy, TroubleKind, Verb,
    countdown::Countdown,
    failure::Failure,
    health::{Proof, Wait},
    version::is_decimal,
};

/// How late a window may end. The rest of the 2 s that we allow is for reconnecting.
const GRACE: Duration = Duration::from_millis(1750);
/// The server's clock may run a little faster than ours.
const SKEW: Duration = Duration::from_millis(100);
/// A watch that stays open this long was not a failed try.
const HELD: Duration = Duration::from_secs(1);
/// A server that has sent nothing for this long is not working off a backlog.
const IDLE: Duration = Duration::from_millis(500);
/// A response that is read this long after it was over was left unattended, as under SIGSTOP.
const ABSENCE: Duration = Duration::from_secs(5);

pub(super) struct Open {
    pub(super) window: Duration,
    opened: Instant,
    /// The server starts its timer between our request and its headers, so it ends the response
    /// between these two moments.
    earliest_end: Instant,
    latest_end: Instant,
    overdue: Countdown,
    held: bool,
    /// When bytes last came that were more than a bookmark, and whether they completed no line.
    last_change: Option<Instant>,
    mid_line: bool,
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

impl Streak {
    pub(super) fn misses_changes(&self) -> bool {
        self.repairs > 1
    }
}

impl Open {
    /// Whether nothing is arriving, and the response will last beyond `moment`.
    pub(super) fn is_idle_beyond(&self, moment: Instant, now: Instant) -> bool {
        let idle = now >= self.opened + IDLE && !self.is_receiving(now) && !self.mid_line;
        idle && self.latest_end > moment
    }

    /// Whether nothing is arriving, and the response should be over by `moment`.
    pub(super) fn is_idle_until(&self, moment: Instant, now: Instant) -> bool {
        !self.is_receiving(now) && !self.mid_line && self.latest_end <= moment
    }

    fn is_receiving(&self, now: Instant) -> bool {
        self.last_change.is_some_and(|at| now < at + IDLE)
    }

    fn was_unattended(&self, now: Instant) -> bool {
        now > self.last_change.map_or(self.latest_end, |at| at.max(self.latest_end)) + ABSENCE
    }

    pub(super) fn deadline(&self, recovering: bool) -> Instant {
        if recovering && !self.held { self.opened + HELD } else { self.overdue.next() }
    }
}

impl Cursor {
    /// Opens a watch that does not simply continue one that ran its time. It ends when the next
    /// proof should come, or sooner.
    pub(super) fn watch(&mut self, wait: Wait, now: Instant) {
        let left = self.next_proof().and_then(|at| at.checked_duration_since(now + wait.delay));
        self.watch_for(true, left, wait);
    }

    pub(super) fn watch_for(&mut self, stagger: bool, at_most: Option<Duration>, wait: Wait) {
        self.phase = Phase::Connecting;
        let request = Request::Watch { from: self.version.clone(), stagger, at_most };
        self.send(Lane::Main, request, wait);
    }

    /// Moves an open watch to a new connection, without blaming it. One that is receiving is alive,
    /// and on a slow link it would lose what is on its way.
    pub(crate) fn renew(&mut self, now: Instant) {
        if matches!(&self.phase, Phase::Open(open) if !open.is_receiving(now)) {
            self.outputs.push_back(Output::Poison(Lane::Main));
            self.side.unchecked = true;
            self.watch(Wait::default(), now);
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
            self.hasten_end(now);
        }
    }

    pub(super) fn on_watch_reply(&mut self, reply: Reply, now: Instant) {
        match reply {
            Reply::Opened { sent, window } => {
                self.health.proved(Proof::Accepted);
                self.streak.not_found = 0;
                self.phase = Phase::Open(Open {
                    window,
                    opened: now,
                    earliest_end: sent + window - SKEW,
                    latest_end: now + window,
                    overdue: Countdown::new(now + window, GRACE),
                    held: false,
                    last_change: None,
                    mid_line: false,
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
            if open.was_unattended(now) {
                self.side.on_outage();
            }
            // A backlog can outlast its window. Only silence is a stall.
            open.overdue = Countdown::new(open.latest_end.max(now), GRACE);
            open.mid_line = frames.is_empty();
            if open.mid_line || frames.iter().any(|it| !matches!(it, Frame::Bookmark { .. })) {
                open.last_change = Some(now);
            }
            // On a slow link one event can take longer than an echo or an audit is waited for.
            if open.mid_line {
                self.side.progressed(now);
            }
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
        let Phase::Open(open) = &self.phase else { return };
        if open.was_unattended(now) {
            self.side.on_outage();
        }
        let Open { opened, earliest_end, last_change, .. } = *open;
        if now >= earliest_end {
            self.worked(Proof::Completed);
            // A server with a backlog ends on time too, but it is then busy with a change, which
            // comes after that time. Versions without an order leave no other proof than the end.
            if last_change < Some(earliest_end) || !is_decimal(&self.version) {
                self.freshness.on_drained(earliest_end);
            } else {
                self.freshness.doubt();
            }
            self.watch_for(false, None, Wait::default());
            return self.outputs.push_back(Output::Renewed);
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
        self.watch(Wait { delay, shared: false }, now);
    }

    fn watch_failed(&mut self, failure: &Failure, now: Instant) {
        if failure.is_expiry() {
            return self.expired(failure, Verb::Watch, now);
        }
        self.leave_if_stalled(Lane::Main, failure);
        self.side.on_outage();
        self.cancel_read();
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
            self.watch(wait, now);
            // This is how a server says "too large resource version", if it says so at all.
            if failure.kind == (TroubleKind::Server { code: 504 }) {
                self.read_storage(now);
            }
        }
    }
}
