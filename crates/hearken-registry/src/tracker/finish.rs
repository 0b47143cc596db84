//! Recording what a call did.

use jiff::Timestamp;
use serde_json::Value;

use super::{Tracker, Unsaved};
use crate::{
    Call, Cause, HandlerSet, Outcome, Verdict, baseline::Baseline, object::essence,
    progress::Progress, record::Record,
};

impl Tracker {
    /// Reports that a call is about to be made. Only reconcilers and cleanups need this.
    pub fn begin(&mut self, call: &Call) {
        self.recurring.begin(call);
    }

    /// Reports a finished step, which later attempts in this cycle will find in [`Call::steps`].
    pub fn finish_step<A>(&mut self, set: &HandlerSet<A>, call: &Call, name: &str, value: Value) {
        if let Some(progress) = self.progress(set, call) {
            progress.steps.insert(name.to_owned(), value);
        }
        // This step will not see later edits, so update handlers must.
        self.start_updates(set, call);
    }

    /// [`finish_step`](Self::finish_step), for a result that must not be stored. It is kept in
    /// memory, so the step runs again after a restart.
    pub fn finish_private_step<A>(
        &mut self,
        set: &HandlerSet<A>,
        call: &Call,
        name: &str,
        value: Value,
    ) {
        if let Some(progress) = self.progress(set, call) {
            progress.private_steps.insert(name.to_owned(), value);
        }
        self.start_updates(set, call);
    }

    /// Reports how a call ended.
    pub fn finish<A>(
        &mut self,
        set: &HandlerSet<A>,
        call: &Call,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Verdict {
        let handler = &set[call.handler];
        let verdict = call.judge(&handler.retry, outcome, now);
        // A timer that gives up has its next tick coming.
        let final_word = call.cause == Cause::Timer || handler.release_on_give_up;
        if verdict == Verdict::Done || (verdict == Verdict::GiveUp && final_word) {
            self.complete(set, call, outcome, now);
        } else if let Some(progress) = self.progress(set, call) {
            progress.set_back(outcome, verdict, now);
            if let Some(patched) = &call.patched {
                let seen = set.storage().lens(patched);
                progress.on = set.fingerprint(handler, seen.as_ref().unwrap_or(patched));
            }
        }
        verdict
    }

    pub(super) fn complete<A>(
        &mut self,
        set: &HandlerSet<A>,
        call: &Call,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let handler = &set[call.handler];
        if !is_durable(call.cause) {
            let requeue = if let Outcome::Done { requeue } = outcome { *requeue } else { None };
            return self.recurring.finish(handler, call, requeue, now);
        }
        self.start_updates(set, call);
        let entry = self.results(call).entry(handler);
        let outdated = entry.progress.take().is_some_and(|progress| progress.outdated);
        entry.runs = entry.runs.saturating_add(1);
        match call.cause {
            // Some steps never saw this version, so the whole handler goes round again.
            Cause::Update | Cause::Field if outdated => entry.progress = Some(Box::default()),
            Cause::Update | Cause::Field => entry.baseline = Some(Baseline::Text(call.view())),
            Cause::Leave => entry.idle = true,
            _ => entry.done = true,
        }
        self.hold.leave_finished |= call.cause == Cause::Leave;
    }

    /// Update handlers start from the earliest version that a create handler did work on.
    fn start_updates<A>(&mut self, set: &HandlerSet<A>, call: &Call) {
        if call.cause != Cause::Create {
            return;
        }
        for handler in set.iter().filter(|handler| handler.cause == Cause::Update) {
            let view = || Baseline::Text(essence::view(&call.object, handler.field.as_ref()));
            self.results(call).entry(handler).baseline.get_or_insert_with(view);
        }
    }

    /// The record, about to be given a result.
    fn results(&mut self, call: &Call) -> &mut Record {
        self.mark(Unsaved::Results);
        self.record_for(&call.object)
    }

    fn progress<A>(&mut self, set: &HandlerSet<A>, call: &Call) -> Option<&mut Progress> {
        let handler = &set[call.handler];
        let slot = match is_durable(call.cause) {
            true => &mut self.results(call).entry(handler).progress,
            false => &mut self.recurring.get(call.handler)?.progress,
        };
        let progress = slot.get_or_insert_default();
        progress.on = set.fingerprint(handler, &call.object);
        progress.since = call.progress.since;
        Some(progress)
    }
}

fn is_durable(cause: Cause) -> bool {
    matches!(cause, Cause::Create | Cause::Update | Cause::Field | Cause::Leave)
        || cause.is_deletion()
}
