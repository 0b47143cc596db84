use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{Budget, Event, Trouble, TroubleKind, Verb, echo::Echoes, signal::Signal};

/// Tells how a stream is doing, and lets other tasks ask things of it.
#[derive(Clone, Debug)]
pub struct Monitor(pub(crate) Arc<Shared>);

/// How a stream is doing at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Status {
    /// Whether a whole list has been yielded. It stays true during relists and outages, and turns
    /// false only when the kind stops being served.
    pub synced: bool,
    /// The stream has yielded everything that was stored before this moment. `None` before the first
    /// list, and always for a stock watcher, whose freshness is unknown.
    pub proven_at: Option<Instant>,
    /// The longest that a stall can go unnoticed. `None` for a stock watcher.
    pub bound: Option<Duration>,
    /// Totals since the stream started.
    pub counters: Counters,
    /// Why the stream is not following the cluster, if it is not.
    pub trouble: Option<Trouble>,
}

/// Totals since a stream started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Responses that fell silent, or were overtaken by a second try.
    pub stalls: u64,
    /// Lists completed after the first.
    pub relists: u64,
    /// Audits that found changes that the watch had not delivered.
    pub audit_repairs: u64,
    /// Times that storage was found restored to an earlier state.
    pub rollbacks: u64,
    /// Objects yielded as applied, deleted or vanished.
    pub events: u64,
    /// Requests sent.
    pub requests: u64,
}

/// How long a stall can go unnoticed.
#[derive(Debug)]
pub(crate) enum Bound {
    Unknown,
    /// The stream finds its own stalls, within the budget's bound.
    Budget(Budget),
    /// The stream is somebody else's, and the monitor holds it to this.
    Stated(Duration),
}

#[derive(Debug)]
pub(crate) struct Shared {
    subject: Arc<str>,
    bound: Bound,
    pub(crate) state: Mutex<State>,
    /// Tells the stream to look at [`State`] again.
    pub(crate) wake: Notify,
    /// The highest catch-up ticket that has been honoured.
    caught_up: Signal,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) status: Status,
    pub(crate) echoes: Echoes,
    /// The highest catch-up ticket that has been handed out.
    pub(crate) ticket: u64,
    /// The moment from which a stated bound counts.
    pub(crate) alive_at: Option<Instant>,
    listed_before: bool,
}

impl Monitor {
    /// A snapshot of the stream's health.
    pub fn status(&self) -> Status {
        let bound = match &self.0.bound {
            Bound::Unknown => None,
            Bound::Budget(budget) => Some(budget.bound()),
            Bound::Stated(bound) => Some(*bound),
        };
        let status = self.0.state.lock().status.clone();
        let trouble = self.0.missed_bound(status.trouble.as_ref()).or(status.trouble);
        Status { bound, trouble, ..status }
    }

    /// What is watched, such as `widgets.example.com in namespace "shop"`.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// Says that our own write to a watched object produced this version.
    ///
    /// If the stream falls quiet short of that version, it is renewed, and then audited. A version
    /// that it has already passed, as after a write that changed nothing, is ignored. So is one that
    /// is not a decimal. The call takes one short lock and does not allocate.
    ///
    /// A write to an object outside the selector never comes back, so it may cost a needless audit.
    pub fn expect(&self, uid: &str, resource_version: &str) {
        if self.0.state.lock().echoes.expect(uid, resource_version) {
            self.0.wake.notify_one();
        }
    }

    /// Resolves once the stream has yielded everything that was in the cluster at this call, and
    /// has been polled again. A consumer that applies each event before it polls is then current.
    ///
    /// It costs one metadata-only list, which concurrent callers share. The stream must be polled
    /// meanwhile, and the wait lasts as long as any outage. For a stock watcher, whose freshness is
    /// unknown, it waits only for the first list. For an [`ExternalWatch`](crate::ExternalWatch) it
    /// waits for that stream's next proof. Dropping the future is harmless.
    ///
    /// An object that was both created and deleted before the call may still be yielded afterwards.
    pub fn catch_up(&self) -> impl Future<Output = ()> + Send + use<> {
        let shared = Arc::clone(&self.0);
        let ticket = {
            let mut state = shared.state.lock();
            state.ticket += 1;
            state.ticket
        };
        shared.wake.notify_one();
        async move {
            shared.caught_up.above(ticket - 1).await;
        }
    }
}

impl Shared {
    pub(crate) fn new(subject: Arc<str>, bound: Bound) -> Arc<Self> {
        let (state, wake, caught_up) = Default::default();
        Arc::new(Self { subject, bound, state, wake, caught_up })
    }

    pub(crate) fn subject(&self) -> &Arc<str> {
        &self.subject
    }

    /// When a stream with a stated bound misses it, unless a proof comes first.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let Bound::Stated(bound) = self.bound else { return None };
        self.state.lock().alive_at?.checked_add(bound)
    }

    /// The trouble of a missed bound, unless `known` already gives cause for alarm.
    fn missed_bound(&self, known: Option<&Trouble>) -> Option<Trouble> {
        let since = self.deadline().filter(|deadline| *deadline <= Instant::now())?;
        known.is_none_or(|known| known.quiet).then(|| Trouble {
            kind: TroubleKind::Stalled,
            verb: Verb::Watch,
            since,
            quiet: false,
            subject: Arc::clone(&self.subject),
            detail: "the stream has not proved within its bound that it is current".into(),
        })
    }

    /// Resolves every catch-up up to this ticket.
    pub(crate) fn grant(&self, ticket: u64) {
        self.caught_up.raise_to(ticket);
    }

    /// Accounts for an event that is being yielded.
    pub(crate) fn record(&self, event: &Event, has_selector: bool) {
        let state = &mut *self.state.lock();
        let counters = &mut state.status.counters;
        match event {
            Event::Synced => {
                counters.relists += u64::from(state.listed_before);
                state.listed_before = true;
                state.status.synced = true;
            }
            Event::RolledBack => counters.rollbacks += 1,
            _ => counters.events += 1,
        }
        match event {
            Event::Applied { object, .. } if has_selector => state.echoes.returned(object.uid()),
            Event::Deleted { object } if has_selector => state.echoes.departed(object.uid()),
            Event::Vanished { uid, .. } if has_selector => state.echoes.departed(uid),
            _ => {}
        }
    }

    /// Publishes the trouble, and logs it once as it starts and once as it ends.
    pub(crate) fn report(&self, trouble: Option<&Trouble>) {
        let missed = self.missed_bound(trouble);
        let trouble = missed.as_ref().or(trouble);
        let before = {
            let status = &mut self.state.lock().status;
            if status.trouble.as_ref() == trouble {
                return;
            }
            std::mem::replace(&mut status.trouble, trouble.cloned())
        };
        match (before, trouble) {
            (Some(before), Some(now)) if before.since == now.since => {}
            (_, Some(now)) if now.quiet => tracing::debug!("{now}"),
            (_, Some(now)) => tracing::warn!(cause = now.kind.as_str(), "{now}"),
            (Some(before), None) if before.kind == TroubleKind::NotFound => {
                tracing::info!("the server now serves {}", self.subject);
            }
            (Some(before), None) => {
                let lasted = before.since.elapsed();
                tracing::info!("following {} again after {lasted:.1?}", self.subject);
            }
            (None, None) => {}
        }
    }
}
