//! Stopping children in stages (signal, abort, abandon), one or all.

use std::time::Duration;

use tokio::time::Instant;

use super::{Driver, Outcome};
use crate::{ChildId, Ended, FailedChild, State, restart::after};

/// How long an aborted task gets to be dropped. It needs one turn on a worker.
const MOMENT: Duration = Duration::from_millis(250);

/// The part of `left` that one child may use while others wait for their turn.
pub(super) fn share(left: Duration) -> Duration {
    left / 3 * 2
}

/// The stopping of all children, under one deadline.
pub(super) struct Sweep {
    deadline: Instant,
    then: Then,
    /// Not yet signalled, in start order.
    queue: Vec<ChildId>,
    /// Signalled, and perhaps still running.
    awaited: Vec<ChildId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    Exit,
    RestartAt(Instant),
}

impl Driver<'_> {
    pub(super) fn is_exiting(&self) -> bool {
        self.sweep.as_ref().is_some_and(|sweep| sweep.then == Then::Exit)
    }

    fn is_running(&self, id: ChildId) -> bool {
        self.slots.get(&id).is_some_and(|slot| slot.run.is_some())
    }

    /// Begins a sweep, or widens and hastens the one under way.
    pub(super) fn begin_sweep(&mut self, mut deadline: Instant, then: Then) {
        match &self.sweep {
            Some(_) if then != Then::Exit => return,
            Some(sweep) if sweep.then == Then::Exit => deadline = deadline.min(sweep.deadline),
            _ => {}
        }
        let swept = self.slots.iter().filter(|(_, s)| then == Then::Exit || s.policy.may_restart());
        let queue = swept.map(|(&id, _)| id).collect();
        self.sweep = Some(Sweep { deadline, then, queue, awaited: Vec::new() });
    }

    /// Signals whoever is next. True once the tree has stopped for good.
    pub(super) fn advance_sweep(&mut self) -> bool {
        let Some(mut sweep) = self.sweep.take() else { return false };
        loop {
            while sweep.awaited.pop_if(|id| !self.is_running(*id)).is_some() {}
            if !sweep.awaited.is_empty() {
                self.sweep = Some(sweep);
                return false;
            }
            let Some(id) = sweep.queue.pop() else { break };
            while sweep.queue.pop_if(|id| !self.is_running(*id)).is_some() {}
            sweep.awaited.push(id);
            if self.settings.concurrent {
                sweep.awaited.append(&mut sweep.queue);
            }
            let now = Instant::now();
            let left = sweep.deadline.saturating_duration_since(now);
            let allowed = if sweep.queue.is_empty() { left } else { share(left) };
            let moment = MOMENT.min(allowed / 10);
            for &id in &sweep.awaited {
                self.signal(id, now, allowed - moment, moment);
            }
        }
        let Then::RestartAt(at) = sweep.then else { return true };
        let waiting = self.slots.iter().filter(|(_, slot)| slot.run.is_none());
        for id in waiting.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.set_timer(id, Some(at));
        }
        false
    }

    pub(super) fn remove(&mut self, id: ChildId, at_once: bool) {
        if !self.is_running(id) {
            return self.retire(id, &Ended::NotRunning);
        }
        let grace = self.slots.get(&id).and_then(|slot| slot.child.grace);
        let grace = grace.unwrap_or(self.settings.shutdown_timeout);
        self.signal(id, Instant::now(), if at_once { Duration::ZERO } else { grace }, MOMENT);
    }

    /// Asks a child to stop within `grace`. Asking again can only shorten its time.
    fn signal(&mut self, id: ChildId, now: Instant, grace: Duration, moment: Duration) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let Some(run) = &mut slot.run else { return };
        let abort_at = after(now, slot.child.grace.map_or(grace, |own| own.min(grace)));
        let abandon_at = run.abandon_at.unwrap_or(abort_at + moment).min(abort_at + moment);
        run.abandon_at = Some(abandon_at);
        // A nested tree keeps the deadline itself, and needs the moment after it to report.
        let is_tree = slot.child.tree().is_some();
        if grace.is_zero() && !is_tree {
            run.task.abort();
        }
        run.stop.request(abort_at);
        let next = if is_tree { abandon_at } else { abort_at };
        let next = slot.timer.map_or(next, |set| set.min(next));
        self.shared.record(id, State::Stopping, None);
        self.set_timer(id, Some(next));
    }

    /// Takes a stopping child to its next stage, whose time `at` has come.
    pub(super) fn on_overdue(&mut self, id: ChildId, at: Instant) {
        let path = self.path_of(id);
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let Some(run) = &slot.run else { return };
        run.task.abort();
        if let Some(abandon_at) = run.abandon_at.filter(|&abandon_at| at < abandon_at) {
            return self.set_timer(id, Some(abandon_at));
        }
        self.owners.remove(&run.task.id());
        self.abandoned.insert(run.task.id(), path);
        slot.run = None;
        self.on_stopped(id, Ended::Abandoned);
    }

    /// A child has returned after it, or the whole tree, was asked to stop.
    pub(super) fn on_asked_exit(&mut self, id: ChildId, outcome: Outcome) {
        let Outcome { failure, report } = outcome;
        let ended = match &failure {
            Some(failure) => Ended::Failed(failure.describe()),
            None => Ended::Stopped,
        };
        if self.is_exiting() {
            self.report.merge(report);
            return self.on_stopped(id, ended);
        }
        let escalates = self.slots.get(&id).is_some_and(|slot| slot.policy.escalates);
        match failure {
            // A restart of the group cannot cure it either.
            Some(failure) if failure.fatal && escalates && !self.shared.is_being_removed(id) => {
                self.report.merge(report);
                self.set_timer(id, None);
                self.escalate(id, failure);
            }
            None if !report.abandoned.is_empty() => self.on_stopped(id, Ended::Abandoned),
            None if !report.aborted.is_empty() => self.on_stopped(id, Ended::Aborted),
            _ => self.on_stopped(id, ended),
        }
    }

    pub(super) fn on_stopped(&mut self, id: ChildId, ended: Ended) {
        self.set_timer(id, None);
        let exiting = self.is_exiting();
        match (&ended, exiting) {
            (Ended::Failed(error), true) => {
                self.report
                    .failed
                    .push(FailedChild { path: self.path_of(id), error: error.clone() });
            }
            (Ended::Aborted, true) => self.report.aborted.push(self.path_of(id)),
            _ => {}
        }
        // A removal's outcome is for its caller to log, and a shutdown's for the caller of `run`.
        if self.shared.is_being_removed(id) {
            return self.retire(id, &ended);
        }
        if !exiting && ended != Ended::Stopped {
            tracing::warn!(task = self.path_of(id), ?ended, "task did not stop cleanly to restart");
        }
        let error = if let Ended::Failed(error) = ended { Some(error) } else { None };
        self.shared.record(id, if exiting { State::Stopped } else { State::Restarting }, error);
    }
}
