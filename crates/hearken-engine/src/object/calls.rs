//! A call while it runs, and from its end until the tracker has recorded it.

use std::{sync::Arc, time::Duration};

use hearken_registry::{Call, Cause, Object, Outcome, Verdict};

use super::{
    Flush, Invocation, Machine, Purpose, Report, Running, Step, Write, lifecycle::Outbox,
    step::Halt,
};
use crate::model::{Code, Edits, Error, Failure, FinishedStep, StopReason, after, elapsed};

impl<A: Code> Machine<'_, A> {
    pub(super) fn start_call(&mut self, call: impl Into<Arc<Call>>, purpose: Purpose) -> Step {
        let invocation = Invocation { call: call.into(), purpose };
        self.running = Some(Box::new(Running {
            invocation: invocation.clone(),
            since: self.now,
            complain_at: None,
            flush: None,
            unverified: false,
        }));
        Step::Call(invocation)
    }

    /// Serves the running call's flushes, and looks for reasons to stop it.
    pub(super) fn attend_call(&mut self) -> Option<Step> {
        let running = self.running.as_mut()?;
        match running.flush.take() {
            Some(Flush::Answered(answer)) => return Some(Step::Flushed(answer)),
            Some(Flush::Edits(edits, step)) => {
                let call = running.invocation.call.clone();
                running.flush = Some(Flush::Edits(edits.clone(), step));
                self.write_edits(&call, edits);
                return None;
            }
            Some(Flush::State) => {
                self.flush_state();
                return None;
            }
            None => {}
        }
        let (unverified, call) = (running.unverified, &running.invocation.call);
        let (handler, was_terminating) =
            (&self.kind.set[call.handler], call.object.is_terminating());
        if self.needs_read() && !unverified {
            return Some(self.read());
        }
        let survives_deletion = match handler.cause {
            Cause::RawEvent | Cause::Delete | Cause::Cleanup => true,
            Cause::Reconcile if handler.while_deleting => true,
            _ => was_terminating && self.kind.set.writes(),
        };
        if !survives_deletion && self.is_departing() {
            self.running = None;
            return Some(Step::Cancel(self.departure()));
        }
        self.withdraw_daemon_starts();
        if let Some(start) = self.start_daemon() {
            return Some(start);
        }
        // These two are called because the object has left, or whether or not it has.
        let expects_it = handler.cause == Cause::Leave || handler.cause.is_deletion();
        let stop = (!expects_it && self.has_left()).then_some(StopReason::Left);
        let until = self.watch_for_edits().into_iter().chain(self.next_daemon_start()).min();
        Some(Step::Continue { until, stop })
    }

    /// Reports an edit that has waited too long for the running call, and says when to look again.
    fn watch_for_edits(&mut self) -> Option<jiff::Timestamp> {
        let newest = self.version().ok()?.object;
        let running = self.running.as_mut()?;
        let (set, Call { handler, object, .. }) = (&self.kind.set, &*running.invocation.call);
        let handler = &set[*handler];
        match running.complain_at {
            None if newest.version() == object.version() => {}
            None if set.fingerprint(handler, &newest) == set.fingerprint(handler, object) => {}
            None => running.complain_at = Some(after(self.now, self.conditions.patience)),
            Some(at) if at <= self.now => {
                running.complain_at = Some(jiff::Timestamp::MAX);
                let (id, seconds) = (&handler.id, elapsed(running.since, self.now).as_secs());
                let message =
                    format!("an edit waits for handler {id:?}, which has run for {seconds} s");
                self.complain("EditWaiting", message);
            }
            Some(_) => {}
        }
        self.running.as_ref()?.complain_at
    }

    pub(super) fn returned(&mut self, outcome: Outcome, mut edits: Edits) {
        let Some(running) = self.running.take() else { return };
        let invocation = running.invocation;
        if invocation.call.object.uid() != self.life.object.uid() {
            edits = Edits::default();
        }
        self.life.memory.pace.count(&self.kind.set, &invocation, &outcome, &edits, self.now);
        edits.append(self.conditions_after(&invocation, &outcome));
        self.life.memory.pending().outbox = Some(Outbox { invocation, outcome, edits });
    }

    /// Writes the last call's edits, and only then lets the tracker record it as made.
    pub(super) fn empty_outbox(&mut self) -> Option<Step> {
        let pending = self.life.memory.pending();
        let Some(outbox) = pending.outbox.take_if(|outbox| outbox.edits.is_empty()) else {
            let unwritten =
                pending.outbox.as_ref().map(|o| (o.invocation.call.clone(), o.edits.clone()));
            unwritten.into_iter().for_each(|(call, edits)| self.write_edits(&call, edits));
            return None;
        };
        let Outbox { invocation: Invocation { call, purpose }, outcome, .. } = outbox;
        let handler = &self.kind.set[call.handler];
        let outcome = match purpose {
            Purpose::Event(_) => {
                self.conclude_event(call, outcome);
                return None;
            }
            Purpose::Handler
                if handler.action.has_hook()
                    && call.judge(&handler.retry, &outcome, self.now) == Verdict::GiveUp =>
            {
                return Some(self.start_call(call, Purpose::Hook(outcome)));
            }
            Purpose::Announcement => return None,
            Purpose::Handler => outcome,
            Purpose::Hook(of_handler) => {
                self.hook_ended(&outcome);
                of_handler
            }
        };
        self.conclude(call, outcome);
        None
    }

    fn conclude(&mut self, call: Arc<Call>, outcome: Outcome) {
        let verdict = self.life.memory.tracker.finish(&self.kind.set, &call, &outcome, self.now);
        self.reports.push(Report::Concluded { call, outcome, verdict });
    }

    /// Takes the version in which the last call's edits and its record have landed together.
    pub(super) fn recorded(&mut self, object: &Object) {
        if let Some(Outbox { invocation, outcome, .. }) = self.life.memory.pending().outbox.take() {
            self.conclude(invocation.call, outcome);
            self.life.memory.tracker.saved_in(&self.kind.set, object);
        }
    }

    pub(super) fn hook_ended(&mut self, outcome: &Outcome) {
        if let Some(message) = outcome.message() {
            self.complain("HandlerFailed", format!("the hook for giving up failed: {message}"));
        }
    }

    /// Takes the end of a write of edits: the write itself, if nobody else had a part in it.
    pub(super) fn edits_written(&mut self, written: Result<Option<Write>, Failure>) {
        if self.running.is_some() {
            return self.flush_step(written.map(drop));
        }
        let departing = self.is_departing();
        let Some(Outbox { invocation, outcome, edits }) = &mut self.life.memory.pending().outbox
        else {
            return;
        };
        let (mut complaint, mut restate) = (None, None);
        match written {
            Ok(Some(write)) if write.base.object.version() == invocation.call.object.version() => {
                Arc::make_mut(&mut invocation.call).patched_into(&write.version.object);
            }
            Ok(_) => {}
            // Edits to an object that is going are not worth holding up its deletion for.
            Err(_) if departing && !invocation.call.cause.is_deletion() => {}
            Err(failure) if !failure.refused => return self.halt = Some(Halt::Request(failure)),
            Err(refusal) => {
                let message = format!("its edits were refused: {refusal}");
                match outcome.is_failure()
                    || matches!(invocation.purpose, Purpose::Hook(_) | Purpose::Announcement)
                {
                    true => complaint = Some(message),
                    false => *outcome = Outcome::failed(message),
                }
                restate = edits.has_users().then(|| (invocation.clone(), outcome.clone()));
            }
        }
        *edits = Edits::default();
        // The derived conditions went down with the rest, and must tell of that.
        if let Some((invocation, outcome)) = restate {
            let edits = self.conditions_after(&invocation, &outcome);
            self.life.memory.pending().outbox = Some(Outbox { invocation, outcome, edits });
        }
        complaint.into_iter().for_each(|message| self.complain("WriteRefused", message));
    }

    /// After a flush's edits comes the step that it has finished.
    fn flush_step(&mut self, written: Result<(), Failure>) {
        let Some(running) = &mut self.running else { return };
        let Some(Flush::Edits(edits, step)) = running.flush.replace(Flush::State) else { return };
        if let Some(refusal) = written.as_ref().err().filter(|failure| failure.refused) {
            let error = format!("its edits were refused: {refusal}").into();
            return self.answer_flush(Err((error, Edits::default())));
        }
        let (set, call, tracker) =
            (&self.kind.set, &running.invocation.call, &mut self.life.memory.tracker);
        match step {
            Some(FinishedStep { name, result, private: true }) => {
                tracker.finish_private_step(set, call, &name, result);
            }
            Some(FinishedStep { name, result, .. }) => {
                tracker.finish_step(set, call, &name, result)
            }
            None => {}
        }
        if let Err(failure) = written {
            self.defer_flush(&failure, edits);
        }
    }

    fn flush_state(&mut self) {
        let is_storable = !self.life.memory.is_gone() && self.tally.refusal.is_none();
        let object = self.version().ok().filter(|_| is_storable);
        let tracker = &mut self.life.memory.tracker;
        let patch =
            object.and_then(|version| tracker.pending_state(&self.kind.set, &version.object));
        self.running.iter_mut().for_each(|running| running.flush = Some(Flush::State));
        if patch.is_none_or(|patch| self.write_state(patch).is_err()) {
            self.answer_flush(Ok(()));
        }
    }

    /// The handler must not go on to its next step with this one unrecorded.
    pub(super) fn defer_flush(&mut self, failure: &Failure, unwritten: Edits) {
        let wait = Error::waiting(Duration::from_secs(1), format!("cannot write yet: {failure}"));
        self.answer_flush(Err((wait, unwritten)));
    }

    fn answer_flush(&mut self, answer: Result<(), (Error, Edits)>) {
        (self.tally.rewrites, self.tally.conflicts) = (0, 0);
        if let Some(running) = &mut self.running {
            running.flush = Some(Flush::Answered(answer));
        }
    }
}
