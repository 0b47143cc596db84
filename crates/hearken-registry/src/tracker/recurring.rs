//! Resumes, reconcilers, timers and daemons, whose progress lives and dies with the process.

use std::time::Duration;

use jiff::Timestamp;

use super::draft::{Draft, Wake};
use crate::{Call, Cause, Handler, HandlerSet, progress::Progress, schedule::after};

#[derive(Clone, Debug, Default)]
pub(super) struct Recurring(Vec<Run>);

#[derive(Clone, Debug)]
pub(super) struct Run {
    position: usize,
    cause: Cause,
    /// `None` once there is nothing more to do until something changes.
    pub(super) due: Option<Timestamp>,
    /// The version that a reconciler last ran on, or the fingerprint that an idle timer last saw.
    seen: Box<str>,
    /// The wake-ups that no call has begun on.
    pub(super) wakes: u32,
    /// When an idle timer last saw a change.
    quiet_since: Timestamp,
    pub(super) progress: Option<Box<Progress>>,
}

impl Recurring {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn get(&mut self, position: usize) -> Option<&mut Run> {
        self.0.iter_mut().find(|run| run.position == position)
    }

    /// The handler's run, which starts now if it has none. A cleanup has one for its wake-ups.
    pub(super) fn run<A>(
        &mut self,
        position: usize,
        handler: &Handler<A>,
        now: Timestamp,
    ) -> &mut Run {
        let index = self.0.iter().position(|run| run.position == position).unwrap_or_else(|| {
            self.0.reserve_exact(1);
            self.0.push(Run {
                position,
                cause: handler.cause,
                due: Some(after(now, handler.schedule.initial_delay)),
                seen: Box::default(),
                wakes: 0,
                quiet_since: now,
                progress: None,
            });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub(super) fn owe_resumes<A>(&mut self, set: &HandlerSet<A>, now: Timestamp) {
        let resumes = set.iter().enumerate().filter(|(_, handler)| handler.cause == Cause::Resume);
        resumes.for_each(|(position, handler)| _ = self.run(position, handler, now));
    }

    /// Timers and reconcilers start over afterwards; a resume stays owed.
    pub(super) fn pause(&mut self) {
        self.0.retain(|run| run.cause == Cause::Resume);
    }

    /// The runs of reconcilers and cleanups.
    fn level_triggered(&mut self) -> impl Iterator<Item = &mut Run> {
        self.0.iter_mut().filter(|run| matches!(run.cause, Cause::Reconcile | Cause::Cleanup))
    }

    pub(super) fn wake(&mut self, is_woken: impl Fn(usize) -> bool) {
        let woken = self.level_triggered().filter(|run| is_woken(run.position));
        woken.for_each(|run| run.wakes = run.wakes.saturating_add(1));
    }

    pub(super) fn wrote(&mut self, from: &str, to: &str, by: Option<usize>) {
        for run in self.level_triggered() {
            if *run.seen == *from && by.is_none_or(|author| author == run.position) {
                run.seen = to.into();
            }
        }
    }

    /// Notes the version and the wake-ups that a call starts on.
    pub(super) fn begin(&mut self, call: &Call) {
        if let Some(run) = self.level_triggered().find(|run| run.position == call.handler) {
            run.seen = call.object.version().into();
            run.wakes = run.wakes.saturating_sub(call.wakes);
        }
    }

    /// Plans for an object that lives on or, if it is `deleting`, for the handlers that ask for that.
    pub(super) fn plan<A>(&mut self, draft: &mut Draft<'_, A>, deleting: bool) {
        let calls_before = draft.decision.calls.len();
        for (position, handler, matches) in draft.all() {
            let wanted = matches && (!deleting || handler.while_deleting);
            match handler.cause {
                Cause::Daemon if wanted => draft.decision.daemons.push(position),
                Cause::Reconcile | Cause::Timer if wanted => {
                    self.run(position, handler, draft.now).plan(handler, draft);
                }
                Cause::Reconcile | Cause::Timer => self.0.retain(|run| run.position != position),
                Cause::Resume if wanted => {
                    self.get(position).into_iter().for_each(|run| run.plan(handler, draft));
                }
                _ => {}
            }
        }
        // A resume rebuilds what the process holds in memory, which other handlers may rely on.
        if draft.decision.calls.len() > calls_before {
            draft.decision.calls.sort_by_key(|call| call.cause != Cause::Resume);
        }
    }

    /// Notes the end of a cycle.
    pub(super) fn finish<A>(
        &mut self,
        handler: &Handler<A>,
        call: &Call,
        requeue: Option<Duration>,
        now: Timestamp,
    ) {
        if call.cause == Cause::Resume {
            self.0.retain(|run| run.position != call.handler);
            return self.0.shrink_to_fit();
        }
        let Some(run) = self.get(call.handler) else { return };
        let tick = handler.schedule.next(run.due.unwrap_or(call.due), now);
        // Some steps never saw the last change, so the whole handler goes round again.
        let outdated = run.progress.take().is_some_and(|progress| progress.outdated);
        let again = outdated && (call.cause == Cause::Reconcile || handler.schedule.idle.is_some());
        let requeue = if again { Some(Duration::ZERO) } else { requeue };
        run.due = tick.into_iter().chain(requeue.map(|wait| after(now, wait))).min();
    }
}

impl Run {
    /// What a reconciler or a cleanup has yet to see.
    pub(super) fn wake(&self, version: &str) -> Wake {
        match self.cause {
            Cause::Reconcile | Cause::Cleanup if self.wakes > 0 => Wake::Signalled,
            Cause::Reconcile | Cause::Cleanup if *self.seen != *version => Wake::Changed,
            _ => Wake::No,
        }
    }

    fn plan<A>(&mut self, handler: &Handler<A>, draft: &mut Draft<'_, A>) {
        let wake = self.wake(draft.object.version());
        if wake != Wake::No {
            self.due = Some(self.due.map_or(draft.now, |due| due.min(draft.now)));
        }
        let quiet_at = handler.schedule.idle.map(|idle| {
            let fingerprint = draft.set.fingerprint(handler, draft.object);
            if *self.seen != fingerprint {
                (self.seen, self.quiet_since) = (fingerprint.into(), draft.now);
                self.due = self.due.or(Some(draft.now));
            }
            after(self.quiet_since, idle)
        });
        let Some(due) = self.due else { return };
        let (progress, not_before) = (self.progress.as_deref_mut(), quiet_at.max(Some(due)));
        draft.offer(self.position, progress, not_before, wake, |call| {
            call.wakes = self.wakes;
            // Each tick and each resume is new work. A reconciler's work is its spec.
            if handler.cause != Cause::Reconcile {
                call.cycle = due.as_nanosecond().to_string().into();
            }
        });
    }
}
