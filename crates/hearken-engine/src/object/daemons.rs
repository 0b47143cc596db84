//! When an object's daemons start, start again and stop.

use hearken_registry::{Call, Decision, Object, Outcome, Verdict};
use jiff::Timestamp;

use super::{
    Invocation, Machine, Purpose, Report, Step,
    lifecycle::{Daemon, DaemonPhase},
};
use crate::model::{Code, Reason, StopReason, Trouble, Version, after, elapsed, guard};

impl<A: Code> Machine<'_, A> {
    /// Takes the daemons that the decision does not want off the list, and says to stop them.
    pub(super) fn stop_daemons(&mut self, decision: &Decision) -> Option<Step> {
        let daemons = &mut self.life.memory.pending.as_mut()?.daemons;
        let unwanted =
            daemons.extract_if(.., |daemon| !decision.daemons.contains(&daemon.call.handler));
        let stopping = Vec::from_iter(unwanted.map(|daemon| daemon.call.handler));
        let reason = match self.is_departing() {
            true => self.departure(),
            false if decision.paused => StopReason::Paused,
            false => StopReason::Left,
        };
        (!stopping.is_empty()).then_some(Step::StopDaemons(stopping, reason))
    }

    /// Stops the daemons that run in a paused engine. They stay on the list, to start again afterwards.
    pub(super) fn suspend_daemons(&mut self) -> Option<Step> {
        let pending = self.life.memory.pending.as_mut().filter(|_| self.conditions.paused)?;
        let mut stopping = Vec::new();
        for daemon in pending.daemons.iter_mut().filter(|daemon| daemon.is_running()) {
            daemon.phase = DaemonPhase::Due(self.now, None);
            stopping.push(daemon.call.handler);
        }
        (!stopping.is_empty()).then_some(Step::StopDaemons(stopping, StopReason::Paused))
    }

    /// Puts the daemons that have become wanted on the list, and revives those that an edit should.
    pub(super) fn want_daemons(&mut self, decision: &Decision, object: &Object) {
        let (set, now) = (&self.kind.set, self.now);
        for &position in &decision.daemons {
            let (handler, daemons) = (&set[position], &mut self.life.memory.pending().daemons);
            let call = Call::new(position, handler, object, now);
            match daemons.iter_mut().find(|daemon| daemon.call.handler == position) {
                None => {
                    let phase = DaemonPhase::Due(after(now, handler.schedule.initial_delay), None);
                    daemons.push(Daemon { call, phase });
                }
                Some(daemon @ Daemon { phase: DaemonPhase::GaveUp(_), .. }) => {
                    if set.fingerprint(handler, object)
                        != set.fingerprint(handler, &daemon.call.object)
                    {
                        *daemon = Daemon { call, phase: DaemonPhase::Due(now, None) };
                    }
                }
                Some(_) => {}
            }
        }
    }

    /// No decision is made while a call runs, so a daemon that is waiting to start may no longer be
    /// wanted by then. The next decision puts it back if it is.
    pub(super) fn withdraw_daemon_starts(&mut self) {
        let is_due = self.next_daemon_start().is_some_and(|at| at <= self.now);
        let Some(Version { object, .. }) = is_due.then(|| self.version().ok()).flatten() else {
            return;
        };
        let set = &self.kind.set;
        let is_served = !set.is_paused(&object) && !self.is_out_of_scope();
        self.life.memory.pending().daemons.retain(|Daemon { call, phase }| {
            let matches = || guard(|| set[call.handler].filter.accepts(&object));
            !matches!(phase, DaemonPhase::Due(..))
                || (is_served && matches!(matches(), Ok(Ok(true))))
        });
    }

    /// Starts one daemon or hook whose time has come.
    pub(super) fn start_daemon(&mut self) -> Option<Step> {
        let now = self.now;
        self.next_daemon_start().filter(|at| *at <= now)?;
        let object = self.version().ok()?.object;
        self.life.memory.pending().daemons.iter_mut().find_map(|daemon| {
            let (phase, purpose) = match &daemon.phase {
                DaemonPhase::Due(at, _) if *at <= now => {
                    (DaemonPhase::Running(now), Purpose::Handler)
                }
                DaemonPhase::HookDue(last) => {
                    (DaemonPhase::Hook(last.clone()), Purpose::Hook(last.clone()))
                }
                _ => return None,
            };
            daemon.phase = phase;
            let mut call = daemon.call.clone();
            call.object = object.clone();
            if matches!(purpose, Purpose::Handler) {
                daemon.call.object = object.clone();
            }
            Some(Step::StartDaemon(Invocation { call: call.into(), purpose }))
        })
    }

    pub(super) fn next_daemon_start(&self) -> Option<Timestamp> {
        let starts = self.life.memory.daemons().iter().filter_map(|daemon| match daemon.phase {
            DaemonPhase::Due(at, _) => Some(at),
            DaemonPhase::HookDue(_) => Some(self.now),
            _ => None,
        });
        starts.min().filter(|_| !self.conditions.held && !self.is_departing())
    }

    pub(super) fn daemon_ended(&mut self, position: usize, outcome: &Outcome) {
        let (now, newest) = (self.now, self.subject());
        let daemons = &mut self.life.memory.pending().daemons;
        let Some(Daemon { call, phase }) = daemons.iter_mut().find(|d| d.call.handler == position)
        else {
            return;
        };
        let handler = &self.kind.set[position];
        let since = match phase {
            DaemonPhase::Running(since) => *since,
            DaemonPhase::Hook(last) => {
                // The hook's own edits are no reason to try again.
                (*phase, call.object) = (DaemonPhase::GaveUp(last.clone()), newest);
                return self.hook_ended(outcome);
            }
            _ => return,
        };
        // A long healthy run wipes the slate.
        if elapsed(since, now) > handler.retry.max_delay {
            *call = Call::new(position, handler, &call.object, now);
        }
        let verdict = call.judge(&handler.retry, outcome, now);
        let concluded = call.clone().into();
        *phase = match verdict {
            Verdict::Done => DaemonPhase::Finished,
            Verdict::RetryIn(delay) => DaemonPhase::Due(after(now, delay), Some(outcome.clone())),
            Verdict::GiveUp if handler.action.has_hook() => DaemonPhase::HookDue(outcome.clone()),
            Verdict::GiveUp => DaemonPhase::GaveUp(outcome.clone()),
        };
        if outcome.uses_attempt() && verdict != Verdict::GiveUp {
            call.fail();
        }
        call.object = newest;
        self.reports.push(Report::Concluded { call: concluded, outcome: outcome.clone(), verdict });
    }

    /// What keeps each daemon that should run from running.
    pub(super) fn daemon_troubles(&self) -> impl Iterator<Item = Option<Trouble>> {
        self.life.memory.daemons().iter().map(|Daemon { call, phase }| {
            let (reason, outcome) = match phase {
                DaemonPhase::Due(_, Some(last)) if last.is_failure() => (Reason::Failing, last),
                DaemonPhase::Due(_, Some(last)) => (Reason::Waiting, last),
                DaemonPhase::HookDue(last)
                | DaemonPhase::Hook(last)
                | DaemonPhase::GaveUp(last) => (Reason::GaveUp, last),
                _ => return None,
            };
            Some(reason.because(format!("daemon {:?}: {}", call.id(), outcome.message()?)))
        })
    }
}
