//! The machine's side of a write: starting one, and learning from how it ends.

use std::ops::ControlFlow;

use hearken_registry::{Call, Object, Outcome};
use serde_json::Value;

use super::{
    End, Exchange, Machine, Purpose, Report, Write, lifecycle::Presence, presence::is_older,
    step::Halt,
};
use crate::model::{Code, Edits, Failure, Reply, Request, is_terminating};

impl<A: Code> Machine<'_, A> {
    /// Starts to write the edits of the call that is running, or else of the one in the outbox.
    pub(super) fn write_edits(&mut self, call: &Call, edits: Edits) {
        if edits.is_empty() || self.life.memory.is_gone() {
            return self.edits_written(Ok(None));
        }
        let base = self.version().map_err(|_| Failure::invalid("the object no longer decodes"));
        match self.kind.check_editable().and(base) {
            Ok(base) => {
                let author = self.kind.author(call.handler);
                let record = self.record_of_outbox(&base.object);
                let write = Write::edits(base, edits, author, call.result_key());
                self.start_write(write.with_record(record));
            }
            Err(refusal) => self.edits_written(Err(refusal)),
        }
    }

    /// The state that says that the call in the outbox has succeeded, if it can go with its status.
    fn record_of_outbox(&self, object: &Object) -> Option<Value> {
        let outbox = self.life.memory.outbox().filter(|_| self.running.is_none())?;
        let (Purpose::Handler, Outcome::Done { .. }) =
            (&outbox.invocation.purpose, &outbox.outcome)
        else {
            return None;
        };
        self.life.memory.tracker.state_after(&self.kind.set, &outbox.invocation.call, object)
    }

    /// Starts to write a patch that the tracker has made for the newest version.
    pub(super) fn write_state(&mut self, patch: Value) -> Result<(), Halt> {
        let mut write = Write::state(self.version()?, patch, &self.kind.operator);
        write.conflicts = self.tally.conflicts;
        self.start_write(write);
        Ok(())
    }

    fn start_write(&mut self, mut write: Write) {
        write.inline_status = self.inline_status;
        self.continue_write(Box::new(write), None);
    }

    pub(super) fn next_request(&mut self) -> Option<Request> {
        match &mut self.exchange {
            Some(Exchange::Write(_, request)) => request.take(),
            _ => None,
        }
    }

    pub(super) fn continue_write(&mut self, mut write: Box<Write>, reply: Option<Reply>) {
        let end = match write.next(reply) {
            ControlFlow::Continue(request) => {
                return self.exchange = Some(Exchange::Write(write, Some(request)));
            }
            ControlFlow::Break(end) => end,
        };
        self.inline_status = write.inline_status;
        self.reports.extend(write.pruned.drain(..).map(Report::Pruned));
        // Where the edits are refused too, nothing shows that the state was at fault.
        let is_certain = write.is_state() || matches!(end, End::Landed);
        let misplaced = write.state.and_then(Result::err).filter(|_| is_certain);
        if let Some(eviction) = misplaced {
            self.life.memory.tracker.status_refused();
            self.reports.push(Report::NotInStatus(eviction));
        } else if write.is_state() {
            self.state_written(&write, &end);
        }
        self.learn(&write, &end);
        match end {
            _ if write.is_state() => {}
            End::Failed(failure) => self.edits_written(Err(failure)),
            End::Landed if write.state == Some(Ok(())) => self.recorded(&write.version.object),
            End::Landed if write.alone => self.edits_written(Ok(Some(*write))),
            _ => self.edits_written(Ok(None)),
        }
    }

    /// The engine reads its own writes: a response becomes the newest version.
    fn learn(&mut self, write: &Write, end: &End) {
        let Write { base, version, .. } = write;
        let (from, to) = (base.raw.resource_version(), version.raw.resource_version());
        if write.alone && from != to {
            let running = self.running.as_ref().map(|running| &running.invocation);
            let author = running.or(self.life.memory.outbox().map(|outbox| &outbox.invocation));
            let by = author.filter(|_| write.is_news).map(|author| author.call.handler);
            self.life.memory.tracker.wrote(from, to, by);
            self.life.memory.pace.wrote(&self.kind.set, &base.object, &version.object);
        }
        let restored = is_older(&version.raw, &base.raw);
        if restored || !is_older(&version.raw, &self.life.object) {
            (self.life.object, self.parsed) = (version.raw.clone(), Some(version.clone()));
        }
        if restored {
            self.roll_back();
        }
        match end {
            End::Gone => self.life.memory.presence = Presence::Gone,
            End::Landed if from != to => self.reports.push(Report::Wrote(version.clone())),
            _ => {}
        }
    }

    fn state_written(&mut self, write: &Write, end: &End) {
        let tally = &mut self.tally;
        tally.written = None;
        match end {
            End::Landed => {
                if tally.refusal.is_none() {
                    self.life.memory.tracker.saved();
                }
                let undisturbed = write.alone && write.conflicts == 0;
                tally.written =
                    undisturbed.then(|| write.version.raw.resource_version().to_owned());
                (tally.rewrites, tally.conflicts) = (tally.rewrites + 1, 0);
            }
            End::Overtaken => tally.conflicts = write.conflicts.max(tally.conflicts + 1),
            End::Gone => {}
            End::Failed(failure)
                if failure.refused
                    && tally.refusal.is_none()
                    && is_terminating(&self.life.object) =>
            {
                tally.refusal = Some(failure.clone());
            }
            End::Failed(failure) if self.running.is_some() => {
                self.defer_flush(failure, Edits::default())
            }
            End::Failed(failure) => self.halt = Some(Halt::Request(failure.clone())),
        }
    }
}
