//! Slows an object whose calls keep causing more calls.
//!
//! A loop cannot be told from a busy world by any one call: the cause may run through a shared
//! object or another controller. So every call is counted that neither somebody else's edit nor a
//! schedule accounts for. Past a burst, those come one a second, and a loop that lasts is reported.

use std::{sync::Arc, time::Duration};

use hearken_registry::{Cause, HandlerSet, Object, Outcome};
use jiff::Timestamp;

use super::{Invocation, Purpose};
use crate::model::Edits;

const BURST: i64 = 30;
const SPACING_MS: i64 = 1000;
/// A handler that asks to run again sooner than this is not on a schedule: it spins.
const SHORTEST_SCHEDULE: Duration = Duration::from_millis(20);
/// Slowed calls in a row before it is reported.
const PATIENCE: u32 = 3;

#[derive(Clone, Default)]
pub(super) struct Pace {
    /// When all calls so far will have been paid for, in milliseconds since the epoch.
    paid_at: i64,
    /// Kept from half a burst on, so that a calm object costs no digest.
    busy: Option<Box<Busy>>,
}

#[derive(Clone)]
struct Busy {
    /// Tells somebody else's edit from those of the handlers.
    edit: String,
    /// Calls in a row that had to wait.
    slowed: u32,
    /// The last handler that was counted, and why it ran.
    handler: usize,
    cause: Arc<str>,
    /// What last woke a handler, if that has yet to run.
    woken_by: Option<Arc<str>>,
    /// What woke the handler that is running.
    called_by: Option<Arc<str>>,
}

impl Pace {
    pub(super) fn count<A>(
        &mut self,
        set: &HandlerSet<A>,
        Invocation { call, purpose }: &Invocation,
        outcome: &Outcome,
        edits: &Edits,
        now: Timestamp,
    ) {
        let spins = match outcome {
            Outcome::Done { requeue: delay }
            | Outcome::Failed { delay, .. }
            | Outcome::Denied { delay, .. } => *delay,
            Outcome::Waiting { delay, .. } => Some(*delay),
            _ => None,
        };
        let spins = spins.is_some_and(|delay| delay < SHORTEST_SCHEDULE);
        let counts = match purpose {
            Purpose::Handler => call.cause != Cause::Timer && (spins || !call.is_scheduled()),
            Purpose::Event(_) => !edits.is_empty(),
            Purpose::Hook(_) | Purpose::Announcement => false,
        };
        if !counts {
            return;
        }
        let now = now.as_millisecond();
        self.paid_at = self.paid_at.max(now) + SPACING_MS;
        if self.paid_at - now < BURST * SPACING_MS / 2 {
            return self.busy = None;
        }
        let busy = self.busy.get_or_insert_with(|| {
            let edit = set.edit_digest(&call.object);
            Box::new(Busy {
                edit,
                slowed: 0,
                handler: 0,
                cause: "".into(),
                woken_by: None,
                called_by: None,
            })
        });
        let exhausted = self.paid_at - now > BURST * SPACING_MS;
        busy.slowed = if exhausted { busy.slowed.saturating_add(1) } else { 0 };
        busy.handler = call.handler;
        busy.cause = match busy.called_by.take() {
            _ if spins => "it asks to run again at once".into(),
            Some(other) => format!("it is woken by {other}").into(),
            None => "the object keeps changing: its status, or by a handler's own edits".into(),
        };
    }

    pub(super) fn woken(&mut self, by: Arc<str>) {
        self.busy.iter_mut().for_each(|busy| busy.woken_by = Some(Arc::clone(&by)));
    }

    /// Notes that a call begins. A wake-up that comes from here on is the cause of the next one.
    pub(super) fn begin(&mut self, cause: Cause) {
        let can_be_woken = matches!(cause, Cause::Reconcile | Cause::Cleanup);
        if let Some(busy) = &mut self.busy {
            busy.called_by = busy.woken_by.take_if(|_| can_be_woken);
        }
    }

    /// Notes that an edit is our own.
    pub(super) fn wrote<A>(&mut self, set: &HandlerSet<A>, from: &Object, to: &Object) {
        if let Some(busy) = self.busy.as_mut().filter(|busy| busy.edit == set.edit_digest(from)) {
            busy.edit = set.edit_digest(to);
        }
    }

    /// When the next call may start, if not now. Somebody else's edit starts afresh.
    pub(super) fn not_before<A>(
        &mut self,
        set: &HandlerSet<A>,
        object: &Object,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let calm = self.paid_at <= now.as_millisecond();
        if self.busy.as_ref().is_some_and(|busy| calm || busy.edit != set.edit_digest(object)) {
            *self = Self::default();
        }
        Timestamp::from_millisecond(self.paid_at - BURST * SPACING_MS).ok().filter(|at| *at > now)
    }

    /// The handler that had the last call, while the object is slowed.
    pub(super) fn last_served(&self) -> Option<usize> {
        self.busy.as_ref().filter(|busy| busy.slowed > 0).map(|busy| busy.handler)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy.is_some()
    }

    /// What keeps it going, and until when that holds, if it has been slowed for a while.
    pub(super) fn lasting<A>(
        &self,
        set: &HandlerSet<A>,
        now: Timestamp,
    ) -> Option<(String, Timestamp)> {
        let busy = self.busy.as_ref().filter(|busy| busy.slowed > PATIENCE)?;
        let until = Timestamp::from_millisecond(self.paid_at - (BURST - 2) * SPACING_MS).ok()?;
        let handler = &set[busy.handler];
        let (cause, id, why) = (handler.cause, &handler.id, &busy.cause);
        let detail = format!(
            "{cause} handler {id:?} keeps running, so it is slowed to one call a second: {why}"
        );
        (until > now).then_some((detail, until))
    }
}
