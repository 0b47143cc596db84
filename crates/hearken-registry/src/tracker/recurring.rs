//! Resumes, reconcilers, timers and daemons, whose progress lives and dies with the process.

use std::time::Duration;

use jiff::Timestamp;

use super::Turn;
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

    fn start<A>(&mut self, position: usize, handler: &Handler<A>, now: Timestamp) {
        self.0.reserve_exact(1);
        self.0.push(Run {
            position,
            cause: handler.cause,
            due: Some(after(now, handler.schedule.initial_delay)),
            seen: Box::default(),
            quiet_since: now,
            progress: None,
        });
    }

    pub(super) fn owe_resumes<A>(&mut self, set: &HandlerSet<A>, now: Timestamp) {
        let resumes = set.iter().enumerate().filter(|(_, handler)| handler.cause == Cause::Resume);
        resumes.for_each(|(position, handler)| self.start(position, handler, now));
    }

    /// Timers and reconcilers start over afterwards; a resume stays owed.
    pub(super) fn suspend<A>(&mut self, set: &HandlerSet<A>) {
        self.0.retain(|run| set[run.position].cause == Cause::Resume);
    }

    pub(super) fn wake(&mut self) {
        for run in self.0.iter_mut().filter(|run| run.cause == Cause::Reconcile) {
            run.seen = Box::default();
            if let Some(progress) = &mut run.progress {
                (progress.retry_at, progress.gave_up) = (None, false);
            }
        }
    }

    pub(super) fn wrote(&mut self, from: &str, to: &str) {
        for run in self.0.iter_mut().filter(|run| run.cause == Cause::Reconcile) {
            if *run.seen == *from {
                run.seen = to.into();
            }
        }
    }

    pub(super) fn plan<A>(&mut self, turn: &mut Turn<'_, A>) {
        let calls_before = turn.decision.calls.len();
        for (position, handler, matches) in turn.all() {
            match handler.cause {
                Cause::Daemon if matches => turn.decision.daemons.push(position),
                Cause::Reconcile | Cause::Timer if !matches => {
                    self.0.retain(|run| run.position != position);
                }
                Cause::Reconcile | Cause::Timer if self.get(position).is_none() => {
                    self.start(position, handler, turn.now);
                }
                _ => {}
            }
            if let Some(run) = self.get(position).filter(|_| matches) {
                run.plan(handler, turn);
            }
        }
        // A resume rebuilds what the process holds in memory, which other handlers may rely on.
        if turn.decision.calls.len() > calls_before {
            turn.decision.calls.sort_by_key(|call| call.cause != Cause::Resume);
        }
    }

    /// Plans the resumes that want to run before a deletion, and says whether one is due.
    pub(super) fn plan_last_resumes<A>(&mut self, turn: &mut Turn<'_, A>) -> bool {
        for (position, handler) in turn.matching().filter(|(_, handler)| handler.while_deleting) {
            if let Some(run) = self.get(position) {
                run.plan(handler, turn);
            }
        }
        !turn.decision.calls.is_empty()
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
        run.due = tick.into_iter().chain(requeue.map(|wait| after(now, wait))).min();
        run.progress = None;
    }

    /// Notes the version that a reconciler starts on.
    pub(super) fn begin(&mut self, call: &Call) {
        if let Some(run) = self.get(call.handler).filter(|run| run.cause == Cause::Reconcile) {
            run.seen = call.object.version().into();
        }
    }
}

impl Run {
    fn plan<A>(&mut self, handler: &Handler<A>, turn: &mut Turn<'_, A>) {
        if handler.cause == Cause::Reconcile && *self.seen != *turn.object.version() {
            self.due = Some(self.due.map_or(turn.now, |due| due.min(turn.now)));
        }
        let quiet_at = handler.schedule.idle.map(|idle| {
            let fingerprint = turn.set.fingerprint(handler, turn.object);
            if *self.seen != fingerprint {
                (self.seen, self.quiet_since) = (fingerprint.into(), turn.now);
                self.due = self.due.or(Some(turn.now));
            }
            after(self.quiet_since, idle)
        });
        if let Some(due) = self.due {
            turn.offer(
                self.position,
                self.progress.as_deref_mut(),
                quiet_at.max(Some(due)),
                |call| {
                    call.cycle = due.as_nanosecond().to_string().into();
                },
            );
        }
    }
}
