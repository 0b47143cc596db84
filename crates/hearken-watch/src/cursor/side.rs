//! What a punctual watch cannot prove: that storage was not restored, and that changes get through.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::{
    Cursor, Lane, Output, Phase, Reply, Request,
    audit::{Audit, Finding},
    page_size::PageSize,
};
use crate::{
    ListStrategy, TroubleKind, Verb,
    countdown::Countdown,
    failure::Failure,
    health::{Health, Proof, Wait},
};

/// Silence with an echo owed, first until the watch is renewed and then until it is audited.
const ECHO_PATIENCE: Duration = Duration::from_secs(2);
/// Silence with an audit's debts unpaid, until the relist. Less if an echo was waited for already.
const DEBT_PATIENCE: Duration = Duration::from_secs(3);
const SUSPICIOUS_DEBT_PATIENCE: Duration = Duration::from_secs(1);
/// A watch that missed one change may miss the next, so the audit after a repair comes sooner.
const AFTER_REPAIR: Duration = Duration::from_secs(30);
/// The audit of a small kind is over in this time.
const QUICK_AUDIT: Duration = Duration::from_secs(1);

pub(super) struct Side {
    /// Apart from the watch's own, so that neither lane's success hides the other's failure.
    pub(super) health: Health,
    /// Whether there was an unclean reconnect since the server's version was last seen.
    pub(super) unchecked: bool,
    /// Whether there was an outage for which no audit is planned yet.
    outage: bool,
    /// When the audit for an outage starts.
    recovery: Option<Instant>,
    /// Whether there was an outage since the last whole list or audit began.
    pub(super) unaudited: bool,
    task: Task,
    page_size: PageSize,
    doubt: Option<Doubt>,
    suspicious: bool,
    next_audit: Option<Instant>,
    phase: f64,
}

enum Task {
    Idle,
    Auditing(Box<Audit>),
    Collecting(Box<Audit>, Countdown),
}

struct Doubt {
    patience: Countdown,
    renewed: bool,
}

impl Side {
    pub(super) fn new(health: Health, phase: f64, page_size: PageSize) -> Self {
        Self {
            health,
            unchecked: false,
            outage: false,
            recovery: None,
            unaudited: false,
            task: Task::Idle,
            page_size,
            doubt: None,
            suspicious: false,
            next_audit: None,
            phase,
        }
    }

    /// We were out of touch, perhaps for long enough that storage was restored.
    pub(super) fn on_outage(&mut self) {
        (self.outage, self.unaudited) = (true, true);
    }

    pub(super) fn recovery(&self) -> Option<Instant> {
        self.recovery
    }

    /// Whether an audit is about to start or has only just done so.
    pub(super) fn is_about_to_prove(&self, now: Instant) -> bool {
        let began =
            if let Task::Auditing(audit) = &self.task { Some(audit.began.at) } else { None };
        began.max(self.recovery).is_some_and(|at| now < at + QUICK_AUDIT)
    }

    fn next_start(&self) -> Option<Instant> {
        self.next_audit.into_iter().chain(self.recovery).min()
    }

    /// A list or an audit is complete. It covers every outage but those since it began.
    fn compared(&mut self) {
        self.unaudited = self.outage || self.recovery.is_some();
    }

    pub(super) fn audit(&mut self) -> Option<&mut Audit> {
        match &mut self.task {
            Task::Auditing(audit) | Task::Collecting(audit, _) => Some(audit),
            Task::Idle => None,
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let task = match &self.task {
            Task::Idle => self.next_start(),
            Task::Collecting(_, patience) => Some(patience.next()),
            Task::Auditing(_) => None,
        };
        task.into_iter().chain(self.doubt.as_ref().map(|doubt| doubt.patience.next())).min()
    }

    pub(super) fn await_echo(&mut self, owed: bool, now: Instant) {
        if !owed {
            self.doubt = None;
        } else if self.doubt.is_none() {
            let patience = Countdown::new(now, ECHO_PATIENCE);
            self.doubt = Some(Doubt { patience, renewed: false });
        }
    }

    /// Changes are arriving, so the stream is at worst behind.
    pub(super) fn progressed(&mut self, now: Instant) {
        self.doubt = None;
        if let Task::Collecting(_, patience) = &mut self.task {
            *patience = Countdown::new(now, DEBT_PATIENCE);
        }
    }

    /// A list is starting, which does all that this lane would.
    pub(super) fn abandon(&mut self) {
        (self.task, self.doubt, self.suspicious) = (Task::Idle, None, false);
        (self.outage, self.recovery) = (false, None);
        self.health.listed();
    }

    pub(super) fn listed(&mut self, interval: Option<Duration>, repaired: bool, now: Instant) {
        self.unchecked = false;
        self.compared();
        let spread = interval.map(|interval| interval.mul_f64(0.5 + self.phase));
        let soonest = spread.into_iter().chain(repaired.then_some(AFTER_REPAIR)).min();
        self.next_audit = soonest.map(|wait| now + wait);
    }
}

impl Cursor {
    pub(super) fn start_side(&mut self, now: Instant) {
        let side = &mut self.side;
        if mem::take(&mut side.outage) && side.recovery.is_none() {
            // An outage strikes all streams alike, and the server has only just come back.
            let delay = self.siblings.audit_spread.mul_f64(1.0 - side.phase);
            side.recovery = Some(now + delay);
            self.freshness.postpone(delay);
        }
        let due = side.next_start().is_some_and(|at| at <= now);
        if matches!(side.task, Task::Idle) && (due || side.suspicious || self.wanted > self.granted)
        {
            self.start_audit(Wait::default(), now);
        } else if mem::take(&mut side.unchecked) && side.recovery.is_none() {
            self.read_storage(now);
        }
    }

    fn start_audit(&mut self, wait: Wait, now: Instant) {
        let suspicious = mem::take(&mut self.side.suspicious);
        let audit = Audit::new(self.mark(now), suspicious, &self.version);
        self.side.task = Task::Auditing(Box::new(audit));
        (self.side.unchecked, self.side.recovery) = (false, None);
        self.table.begin_round();
        self.outputs.push_back(Output::ForgetEchoes);
        self.request_side(wait, now);
    }

    fn request_side(&mut self, wait: Wait, now: Instant) {
        let Some(token) = self.side.audit().map(|audit| audit.token.clone()) else { return };
        let limit = self.side.page_size.ask(wait, now);
        self.send(Lane::Side, Request::Audit { token, limit }, wait);
    }

    pub(super) fn on_side_reply(&mut self, reply: Reply, now: Instant) {
        let page = match reply {
            Reply::Page(page) => page,
            Reply::Failed(failure) => return self.side_failed(&failure, now),
            _ => return,
        };
        if self.side.audit().is_some_and(|audit| page.repeats(&audit.token)) {
            return self.side_failed(&Failure::endless_list(), now);
        }
        self.side.health.listed();
        self.side.page_size.on_page(&page, now);
        let Task::Auditing(mut audit) = mem::replace(&mut self.side.task, Task::Idle) else {
            return;
        };
        match audit.on_page(page, &self.table, self.side.unaudited) {
            Finding::RolledBack => self.rolled_back(now),
            Finding::MorePages => {
                self.side.task = Task::Auditing(audit);
                self.request_side(Wait::default(), now);
            }
            Finding::Complete => {
                let wait = if audit.suspicious { SUSPICIOUS_DEBT_PATIENCE } else { DEBT_PATIENCE };
                self.side.task = Task::Collecting(audit, Countdown::new(now, wait));
                self.settle_audit(now);
            }
        }
    }

    fn side_failed(&mut self, failure: &Failure, now: Instant) {
        self.leave_if_stalled(Lane::Side, failure);
        if self.side.page_size.shrink_for(failure) && failure.kind == TroubleKind::TooLarge {
            return self.request_side(Wait::default(), now);
        }
        let wait = self.side.health.failed(failure, Verb::List, Proof::Accepted, now);
        match self.side.audit() {
            // The token may be what the server refuses.
            Some(audit) if matches!(failure.kind, TroubleKind::Server { .. }) => {
                self.side.suspicious |= audit.suspicious;
                self.start_audit(wait, now);
            }
            _ => self.request_side(wait, now),
        }
    }

    pub(super) fn on_side_silence(&mut self, now: Instant) {
        if let Task::Collecting(_, patience) = &mut self.side.task
            && patience.expired(now)
        {
            return self.repair(now);
        }
        if let Some(doubt) = &mut self.side.doubt
            && doubt.patience.expired(now)
        {
            doubt.patience = Countdown::new(now, ECHO_PATIENCE);
            if mem::replace(&mut doubt.renewed, true) {
                self.side.suspicious = true;
            } else {
                self.renew(now);
            }
        }
    }

    /// Ends an audit whose list is complete, if its outcome is certain.
    pub(super) fn settle_audit(&mut self, now: Instant) {
        let Task::Collecting(audit, _) = &self.side.task else { return };
        if audit.is_paid() {
            let began = audit.began;
            self.side.task = Task::Idle;
            self.side.next_audit = self.policy.audit_interval.map(|interval| now + interval);
            if self.streak.repairs > 0 && matches!(self.phase, Phase::Open(_)) {
                self.worked(Proof::Delivered);
            }
            self.side.compared();
            self.prove(began, now);
        } else if audit.is_passed_by(&self.version) {
            self.repair(now);
        }
    }

    fn repair(&mut self, now: Instant) {
        self.streak.repairs = self.streak.repairs.saturating_add(1);
        if self.streak.misses_changes() {
            let stuck = Failure::new(TroubleKind::Stalled, "the server's watch misses changes");
            self.health.raise(&stuck, Verb::Watch, Proof::Delivered, now);
        }
        // A new connection may reach another server, and a streamed list would read the same cache.
        self.outputs.extend([Output::Repaired, Output::Poison(Lane::Main)]);
        self.relist(ListStrategy::Paged, Duration::ZERO, now);
    }
}
