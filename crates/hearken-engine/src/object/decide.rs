//! Asking the tracker what is due, and what follows from its answer.

use std::sync::Arc;

use hearken_registry::{Cause, Decision, Object, Parked, SetbackKind};
use jiff::Timestamp;

use super::{Machine, Purpose, Report, Step, patch, step::Halt, worst};
use crate::model::{Class, Code, Eviction, Failure, Next, Reason, Trouble, Wait, guard};

/// State writes in a row that may leave the tracker wanting another. More means that something,
/// such as a mutating webhook, is undoing them.
const MOST_REWRITES: u32 = 4;
const LEFT: &str = "it no longer matches, and keeps the finalizer for its cleanup";
const PAUSED: &str = "it has the annotation that pauses it";

impl<A: Code> Machine<'_, A> {
    pub(super) fn wake(&mut self, handler: usize, by: Arc<str>) {
        self.life.memory.tracker.wake(&self.kind.set, handler);
        self.life.memory.pace.woken(by);
    }

    /// Gives no step if it has started a write.
    pub(super) fn decide(&mut self) -> Result<Option<Step>, Halt> {
        // The deletion of an object that we never dealt with is none of our business.
        if self.life.memory.is_gone() && !self.life.memory.tracker.has_begun() {
            let decision = Decision::default();
            return Ok(Some(
                self.stop_daemons(&decision).unwrap_or_else(|| self.rest(&decision, None)),
            ));
        }
        let object = self.version()?.object;
        let mut decision = self.ask_tracker(&object)?;
        // A daemon ends before its finalizer goes, and before delete handlers run.
        if let Some(stop) = self.stop_daemons(&decision) {
            return Ok(Some(stop));
        }
        if self.conditions.paused && !self.life.memory.tracker.has_unsaved_results() {
            decision.owes |= decision.write.take().is_some();
        }
        // A record that cannot be stored must not hold up a deletion, so that goes on from memory.
        if let Some(refusal) = &self.tally.refusal
            && let Some(patch) = decision.write.take()
        {
            decision.write = patch::finalizers_only(&patch);
            if decision.write.is_none() && decision.calls.is_empty() {
                return Err(Halt::Request(refusal.clone()));
            }
        }
        if let Some(patch) = decision.write.take() {
            if self.tally.rewrites < MOST_REWRITES {
                return self.write_state(patch).map(|()| None);
            }
            // Each edit by somebody else may call for a write of its own.
            if self.tally.written.as_deref() != Some(object.version()) {
                decision.owes = true;
                return Ok(Some(self.rest(&decision, Some(Class::Fresh))));
            }
            return Err(Halt::Request(Failure::invalid(
                "the state that was written does not stay",
            )));
        }
        if self.announce_phase(&decision, &object) {
            return Ok(None);
        }
        self.want_daemons(&decision, &object);
        Ok(Some(self.start_daemon().unwrap_or_else(|| self.call_or_rest(decision))))
    }

    fn ask_tracker(&mut self, object: &Object) -> Result<Decision, Halt> {
        let raw = self.life.object.clone();
        let (set, situation) = (&self.kind.set, self.situation(&raw));
        let tracker = &mut self.life.memory.tracker;
        let decision = guard(|| tracker.decide(set, object, situation)).map_err(Halt::Filter)??;
        // An object that no handler could read gets no finalizer, but finished work is stored.
        if !(tracker.has_unsaved_results() && decision.write.is_some()) {
            for &position in
                decision.calls.iter().map(|call| &call.handler).chain(&decision.daemons)
            {
                let fits = guard(|| set[position].action.fits(object)).map_err(Halt::Filter)?;
                fits.map_err(Parked::from)?;
            }
        }
        self.reports.extend(decision.restored.then_some(Report::Restored));
        let dropped = decision.dropped_from_status.then_some(Eviction::Dropped);
        self.reports.extend(dropped.map(Report::NotInStatus));
        Ok(decision)
    }

    /// Each handler runs once in a turn, so that an object which is always due lets others by.
    fn call_or_rest(&mut self, mut decision: Decision) -> Step {
        let slowed = self.slowed_until();
        if slowed.is_some() && decision.calls.iter().any(|call| call.cause != Cause::Timer) {
            decision.calls.retain(|call| call.cause == Cause::Timer);
            decision.wake_at = decision.wake_at.into_iter().chain(slowed).min();
        }
        // Handlers take turns at the few calls that it has, or one that spins would get them all.
        if let Some(last) = self.life.memory.pace.last_served() {
            decision.calls.sort_by_key(|call| (call.handler <= last, call.handler));
        }
        let Some(urgency) = decision.calls.iter().map(|call| urgency(call.cause)).min() else {
            return self.rest(&decision, None);
        };
        // Resumes can wait until the rest of a first list has been looked at.
        let yields =
            self.conditions.held || (urgency == Class::Idle && self.class == Class::Backlog);
        let unmade =
            decision.calls.iter().position(|call| !self.tally.called.contains(&call.handler));
        let Some(position) = unmade.filter(|_| !yields) else {
            return self.rest(&decision, Some(urgency));
        };
        let last_turn_failed = self.life.memory.pending.as_ref().is_some_and(|it| it.setbacks > 0);
        self.trouble = last_turn_failed.then(|| self.worst_trouble(&decision, None)).flatten();
        let call = decision.calls.swap_remove(position);
        self.tally.called.push(call.handler);
        self.tally.rewrites = 0;
        self.life.memory.tracker.begin(&call);
        self.life.memory.pace.begin(call.cause);
        self.start_call(call, Purpose::Handler)
    }

    pub(super) fn slowed_until(&mut self) -> Option<Timestamp> {
        let object = self.life.memory.pace.is_busy().then(|| self.version().ok()).flatten()?.object;
        self.life.memory.pace.not_before(&self.kind.set, &object, self.now)
    }

    /// Ends a turn in which nothing went wrong. `due` is the urgency of what it leaves undone.
    fn rest(&mut self, decision: &Decision, due: Option<Class>) -> Step {
        let events = self.life.memory.has_events();
        let finished = !decision.owes && !events && self.life.memory.daemons().is_empty();
        let unwatched = self.life.memory.is_gone() && !self.life.memory.watched;
        if finished && (unwatched || self.has_left()) {
            return Step::Forget;
        }

        let slowed = self.slowed_until();
        let lasting = self.life.memory.pace.lasting(&self.kind.set, self.now);
        let due = (events && slowed.is_none()).then_some(Class::Fresh).or(due);
        let times = [decision.wake_at, self.next_daemon_start(), slowed.filter(|_| events)];
        let at = times.into_iter().flatten().chain(lasting.as_ref().map(|(_, until)| *until)).min();
        let next = match (due, at) {
            // Nothing more is decided while it is held, not even when a daemon starts.
            _ if self.conditions.held => {
                Next::Admission(due.unwrap_or(Class::Backlog).max(self.class))
            }
            (Some(class), _) => Next::Turn(class),
            (None, Some(at)) => Next::At(at),
            (None, None) => Next::Idle,
        };
        let trouble = self.troubles(decision, lasting.map(|(detail, _)| detail));

        if let Some(pending) = &mut self.life.memory.pending {
            pending.setbacks = 0;
        }
        self.life.memory.shrink();
        if let Ok(version) = self.version() {
            let tracker = &mut self.life.memory.tracker;
            let _stays_loaded = guard(|| tracker.unload(&self.kind.set, &version.object));
        }
        Step::Wait(Wait { next, trouble })
    }

    /// Reports the lasting troubles that are new, and gives the worst.
    fn troubles(&mut self, decision: &Decision, slowed: Option<String>) -> Option<Trouble> {
        let unwatched = self.conditions.unwatched.clone();
        // While a leave handler is under way, the finalizer may be about to go.
        let left = decision.left && decision.calls.is_empty() && decision.setback.is_none();
        self.tell_once([
            slowed.clone().map(|detail| ("Slowed", detail)),
            unwatched.map(|detail| ("NotWatched", detail)),
            left.then(|| ("FinalizerKept", LEFT.to_owned())),
            decision.paused.then(|| ("Paused", PAUSED.to_owned())),
        ]);
        self.worst_trouble(decision, slowed)
    }

    fn worst_trouble(&self, decision: &Decision, slowed: Option<String>) -> Option<Trouble> {
        let setback = decision.setback.as_ref().map(|setback| {
            let handler = &self.kind.set[setback.handler];
            let reason = match setback.kind {
                SetbackKind::Waiting => Reason::Waiting,
                SetbackKind::Failing => Reason::Failing,
                SetbackKind::GaveUp => Reason::GaveUp,
            };
            let detail = format!("{} handler {:?}: {}", handler.cause, handler.id, setback.message);
            Trouble { setback: Some(setback.clone().into()), ..reason.because(detail) }
        });
        let others = [
            setback,
            slowed.map(|detail| Reason::Slowed.because(detail)),
            self.conditions.unwatched.as_ref().map(|detail| Reason::Unwatched.because(detail)),
            decision.left.then(|| Reason::Left.because(LEFT)),
            decision.paused.then(|| Reason::Paused.because(PAUSED)),
        ];
        worst(others.into_iter().chain(self.daemon_troubles()))
    }

    /// Reports each of these troubles unless it was there at the end of the last turn too.
    pub(super) fn tell_once(
        &mut self,
        present: impl IntoIterator<Item = Option<(&'static str, String)>>,
    ) {
        let present = Vec::from_iter(present.into_iter().flatten());
        if present.is_empty() && self.life.memory.pending.is_none() {
            return;
        }
        let told = std::mem::replace(&mut self.life.memory.pending().told, present.clone());
        for (reason, message) in present {
            // The cause of a loop may alternate, and it is still the same loop.
            let known =
                |old: &(_, String)| old.0 == reason && (old.1 == message || reason == "Slowed");
            match reason {
                _ if told.iter().any(known) => {}
                "FinalizerKept" => self.reports.push(Report::FinalizerKept),
                "Paused" => self.reports.push(Report::Paused),
                _ => self.complain(reason, message),
            }
        }
    }
}

fn urgency(cause: Cause) -> Class {
    match cause {
        Cause::Resume => Class::Idle,
        Cause::Timer => Class::Backlog,
        // Reconcilers too: one that is due again as its call ends has been overtaken by a change.
        _ => Class::Fresh,
    }
}
