//! Up to which moment the stream is known to be current, and the trouble when that grows old.
//!
//! Arriving bytes show nothing, since they may be a backlog. Besides a list or an audit, there are
//! two proofs:
//!
//! - A consistent read gives the version that storage had, and the watch reaches that version.
//! - A response ends on time with no change still on its way, and a consistent read shows that the
//!   server is in touch with its storage. Any stream of the budget may have made that read.
//!
//! With up to five watches, the alarm comes about 12 s after a fault begins. With more, a slow link
//! is noticed within the bound plus 5 s, and a server without etcd within about 13 s. A busy watch
//! makes a consistent read of its own in each window.

use std::{cmp::Ordering, time::Duration};

use tokio::time::Instant;

use super::{Cursor, Lane, Mark, Output, Phase, Reply, Request};
use crate::{
    Trouble, TroubleKind, Verb,
    budget::ALLOWANCE,
    compare_versions,
    countdown::Countdown,
    failure::Failure,
    health::{Health, Proof, Wait},
    version::precedes,
};

/// How long a proof may be owed. A healthy server may take 3 s over a consistent read, while it
/// waits for its cache.
const PATIENCE: Duration = Duration::from_secs(5);
/// How recent a proof must be to end the trouble, so that a steady lag does not flap.
const RECOVERED: Duration = Duration::from_secs(3);
/// The shortest window, for a stream that needs nothing from it but its end.
const BRIEF: Duration = Duration::from_secs(1);

pub(super) struct Freshness {
    /// Paces the retries of the read. Its trouble counts only once the stream is behind.
    health: Health,
    /// All that happened before this has been yielded.
    proven: Option<Instant>,
    /// All that the API server knew before this has been yielded.
    drained: Option<Instant>,
    /// The API server could read its storage at this moment.
    storage: Option<Instant>,
    read: Option<Read>,
    /// The version that storage had at a moment that is not proven yet.
    target: Option<(String, Instant)>,
    /// Whether a proof is owed whatever the age of the last one.
    doubted: bool,
    patience: Option<Countdown>,
    behind: bool,
}

/// A consistent read that is under way.
struct Read {
    sent: Instant,
    /// The cursor before the request. The watch may pass the answer meanwhile.
    floor: String,
}

impl Freshness {
    pub(super) fn new(health: Health) -> Self {
        let (proven, drained, storage, read, target, doubted, patience, behind) =
            Default::default();
        Self { health, proven, drained, storage, read, target, doubted, patience, behind }
    }

    pub(super) fn trouble(&self) -> Option<&Trouble> {
        self.health.trouble().filter(|_| self.behind)
    }

    pub(super) fn on_drained(&mut self, at: Instant) {
        self.drained = Some(at);
    }

    /// A response has ended with changes still arriving, so more may be queued behind them.
    pub(super) fn doubt(&mut self) {
        self.doubted = true;
    }

    /// This much time does not count against the server.
    pub(super) fn postpone(&mut self, time: Duration) {
        self.patience.iter_mut().for_each(|patience| patience.postpone(time));
    }

    fn on_proof(&mut self, at: Instant, now: Instant) {
        self.proven = self.proven.max(Some(at));
        self.target.take_if(|(_, read)| *read <= at);
        self.doubted &= now > at + if self.behind { RECOVERED } else { PATIENCE };
    }

    fn raise(&mut self, now: Instant) {
        (self.behind, self.doubted) = (true, true);
        if self.health.is_failing() && self.health.trouble().is_some() {
            return;
        }
        let detail = match (&self.read, &self.target) {
            (Some(_), _) => "the server does not answer a read of its storage",
            (None, Some(_)) => "changes that are stored have yet to arrive",
            (None, None) => "nothing shows that it is current",
        };
        let behind = Failure::new(TroubleKind::Behind, detail);
        self.health.raise(&behind, Verb::Watch, Proof::Delivered, now);
    }
}

impl Cursor {
    pub(super) fn prove(&mut self, mark: Mark, now: Instant) {
        self.freshness.on_proof(mark.at, now);
        self.granted = self.granted.max(mark.ticket);
        self.outputs.push_back(Output::Proven(mark));
    }

    /// The consumer has kept the stream waiting this long, which is not the server's fault.
    pub(crate) fn on_pause(&mut self, time: Duration) {
        self.freshness.postpone(time);
    }

    /// When the next proof should come. There is none to renew before the first list.
    pub(super) fn next_proof(&self) -> Option<Instant> {
        let open = if let Phase::Open(open) = &self.phase { open.window } else { Duration::ZERO };
        Some(self.freshness.proven? + self.siblings.window.max(open))
    }

    pub(super) fn freshness_deadline(&self) -> Option<Instant> {
        match &self.freshness.patience {
            Some(patience) => Some(patience.next()),
            None if self.health.trouble().is_some() => None,
            None => Some(self.next_proof()? + ALLOWANCE),
        }
    }

    fn is_overdue(&self, now: Instant) -> bool {
        self.freshness.doubted || self.next_proof().is_some_and(|at| at + ALLOWANCE <= now)
    }

    /// Takes the proof that there is, and asks for one if it is overdue. A stream that owes a proof
    /// for too long is behind, whatever the cause.
    pub(super) fn review_freshness(&mut self, now: Instant) {
        self.collect_proof(now);
        let overdue = self.is_overdue(now);
        let needs_read = overdue && self.freshness.target.is_none() && !self.end_will_prove(now);
        if needs_read && self.may_seek_proof(now) {
            self.read_storage(now);
        }
        let freshness = &mut self.freshness;
        if !overdue && freshness.read.is_none() {
            (freshness.patience, freshness.behind) = (None, false);
            freshness.health.proved(Proof::Delivered);
        } else if self.health.trouble().is_some() {
            // That trouble says more. After it the stream gets its time anew.
            freshness.patience = None;
        } else {
            let start = self.side.recovery().map_or(now, |audit| audit.max(now));
            if freshness.patience.get_or_insert(Countdown::new(start, PATIENCE)).expired(now) {
                freshness.raise(now);
            }
        }
    }

    fn collect_proof(&mut self, now: Instant) {
        // A cache that keeps needing repair ends its responses on time too, and sends bookmarks.
        if self.streak.misses_changes() {
            return;
        }
        let Freshness { proven, drained, storage, read, target, .. } = &mut self.freshness;
        // While our own read hangs, the others' may be reaching another server or another storage.
        if read.is_none() {
            *storage = self.siblings.storage_read.max(*storage);
        }
        let reached = target.as_ref().filter(|(version, _)| {
            let order = compare_versions(&self.version, version);
            !version.is_empty() && order.is_some_and(Ordering::is_ge)
        });
        let best = (*drained).min(*storage).max(reached.map(|(_, at)| *at));
        match best.filter(|_| best > *proven) {
            Some(at) => self.prove(Mark { at, ticket: 0 }, now),
            None => _ = target.take_if(|(_, at)| Some(*at) <= *proven),
        }
    }

    /// On a busy server many responses open late, and so end late. They need no read each.
    fn end_will_prove(&self, now: Instant) -> bool {
        let Freshness { doubted, drained, storage, .. } = self.freshness;
        !doubted
            && drained < storage
            && matches!(&self.phase, Phase::Open(open) if open.is_idle_until(now + 2 * BRIEF, now))
    }

    fn may_seek_proof(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Open(_))
            && self.health.trouble().is_none()
            && !self.streak.misses_changes()
            && !self.side.is_about_to_prove(now)
    }

    /// Storage's version moves with every kind, so a quiet watch may never reach it. Only an end
    /// can show that such a watch has nothing more to send.
    pub(super) fn hasten_end(&mut self, now: Instant) {
        if matches!(&self.phase, Phase::Open(open) if open.is_idle_beyond(now + 2 * BRIEF, now))
            && self.freshness.target.is_some()
            && self.is_overdue(now)
            && self.may_seek_proof(now)
        {
            self.watch_for(false, Some(BRIEF), Wait::default());
        }
    }

    /// Asks for the version of storage, unless that is under way.
    pub(crate) fn read_storage(&mut self, now: Instant) {
        if self.freshness.read.is_none() && !matches!(self.phase, Phase::Listing(_)) {
            self.send_read(Wait::default(), now);
        }
    }

    fn send_read(&mut self, wait: Wait, now: Instant) {
        self.freshness.read = Some(Read { sent: now + wait.delay, floor: self.version.clone() });
        self.send(Lane::Read, Request::Head, wait);
    }

    /// A list or an audit is coming, which does all that the read would.
    pub(super) fn cancel_read(&mut self) {
        (self.freshness.read, self.freshness.target) = (None, None);
        self.freshness.health.forgive();
        self.outputs.push_back(Output::Cancel(Lane::Read));
    }

    pub(super) fn on_read_reply(&mut self, reply: Reply, now: Instant) {
        let freshness = &mut self.freshness;
        match reply {
            Reply::Page(page) => {
                let Some(Read { sent, floor }) = freshness.read.take() else { return };
                if precedes(&page.version, &floor) {
                    return self.rolled_back(now);
                }
                // A server that was out of touch had nothing to send, so its ends showed nothing.
                if freshness.health.is_failing() || now > sent + PATIENCE {
                    freshness.drained = None;
                }
                freshness.health.forgive();
                freshness.storage = freshness.storage.max(Some(sent));
                // A stream that lags would never reach a target that kept moving.
                freshness.target.get_or_insert((page.version, sent));
                self.outputs.push_back(Output::StorageRead(sent));
            }
            Reply::Failed(failure) => {
                let wait = freshness.health.failed(&failure, Verb::List, Proof::Delivered, now);
                self.leave_if_stalled(Lane::Read, &failure);
                self.send_read(wait, now);
            }
            _ => {}
        }
    }
}
