//! Making one call, and storing what came of it.

use std::{sync::Arc, time::Duration};

use hearken_registry::{Call, Cause, Object, Outcome, Presence, Verdict};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tracing::Instrument as _;

use super::{
    handling::Outbox,
    pass::{Halt, Turn},
};
use crate::{
    Action, Context, Error, EventType, Result, StopReason,
    cluster::{Attempt, Failure, Version},
    context::{Edits, Flush, Inner},
    error::guard,
    handlers::{Function, Spec},
    report::{self, redact, redact_call},
};

impl Turn<'_> {
    /// Makes a call, and leaves its result in the outbox. One that is cut short by the object's
    /// deletion has none.
    pub(super) async fn run_call(&mut self, call: Call) {
        let handler = &self.job.kind.set[call.handler];
        let Some(function) = handler.action.function() else { return };
        self.handling.tracker.begin(&call);
        let context = self.context(call.clone());
        if let Some((outcome, edits)) = self.drive(handler, function, context).await {
            self.handling.outbox = Some(Box::new(Outbox { call, outcome, edits, gave_up: false }));
        }
    }

    /// Writes the last call's edits, and only then lets the tracker record it as made.
    pub(super) async fn empty_outbox(&mut self) -> Result<(), Halt> {
        let set = &self.job.kind.set;
        while let Some(outbox) = &self.handling.outbox {
            let (edits, cause) = (outbox.edits.clone(), outbox.call.cause);
            let before = self.handling.object.resource_version().to_owned();
            let written = match self.write_edits(&edits).await {
                // Edits to an object that is going are not worth holding up its deletion for.
                Err(_) if !cause.is_deletion() && self.is_departing() => Ok(None),
                Err(failure) if !failure.is_rejection() => return Err(failure.into()),
                written => written,
            };
            let Some(Outbox { mut call, mut outcome, gave_up, .. }) =
                self.handling.outbox.take().map(|o| *o)
            else {
                break;
            };
            match written {
                Ok(Some(after)) if before == call.object.version() => call.patched_into(&after),
                Ok(_) => {}
                Err(refusal) => {
                    let message =
                        redact(&format!("its edits were refused: {refusal}"), &call.object);
                    match outcome {
                        Outcome::Done { .. } | Outcome::Waiting { .. } if !gave_up => {
                            outcome = Outcome::failed(message);
                        }
                        _ => self.complain("WriteRefused", &message),
                    }
                }
            }

            let (handler, now) = (&set[call.handler], self.core.clock.now());
            if let Some(hook) = &handler.action.on_give_up
                && !gave_up
                && call.judge(&handler.retry, &outcome, now) == Verdict::GiveUp
            {
                let last_error = outcome.message().map(str::to_owned);
                let context = Inner { last_error, ..self.context(call.clone()) };
                let (ended, edits) = Box::pin(self.drive(handler, hook, context)).await.unzip();
                if let Some(message) = ended.as_ref().and_then(Outcome::message) {
                    self.complain(
                        "HandlerFailed",
                        &format!("the hook for giving up failed: {message}"),
                    );
                }
                let edits = edits.unwrap_or_default();
                self.handling.outbox =
                    Some(Box::new(Outbox { call, outcome, edits, gave_up: true }));
                continue;
            }
            let verdict = self.handling.tracker.finish(set, &call, &outcome, now);
            report::conclude(self.writer(), &call, &outcome, verdict);
        }
        Ok(())
    }

    /// Calls the raw event handlers for each event that waits.
    pub(super) async fn run_raw_events(&mut self) {
        let (set, key) = (&self.job.kind.set, &self.job.key);
        let events = self.core.board.with_inbox(key, |inbox| {
            // Events about a successor wait for its own turn.
            let uid = self.handling.object.uid();
            let foreign = |(_, raw): &(_, Option<hearken_watch::RawObject>)| {
                raw.as_ref().is_some_and(|r| r.uid() != uid)
            };
            let ours =
                inbox.events.iter().rposition(|event| !foreign(event)).map_or(0, |last| last + 1);
            let ours = if self.handling.is_gone() && inbox.notice.is_some() {
                ours
            } else {
                inbox.events.len()
            };
            Vec::from_iter(inbox.events.drain(..ours))
        });
        for (mut event, raw) in events.into_iter().flatten() {
            let raw = raw.unwrap_or_else(|| self.handling.object.clone());
            let exists = raw.uid() == self.handling.object.uid() && !self.handling.is_gone();
            if event == EventType::Deleted && exists {
                event = EventType::Left;
            }
            let Ok(Version { object, .. }) = Version::parse(raw) else { continue };
            let handlers =
                set.iter().enumerate().filter(|(_, handler)| handler.cause == Cause::RawEvent);
            for (position, handler) in handlers.filter(|_| !set.is_paused(&object)) {
                let call = Call::new(position, handler, &object, self.core.clock.now());
                if let Some(outcome) = self.run_raw_event(handler, &call, event, exists).await {
                    let verdict =
                        if outcome.is_failure() { Verdict::GiveUp } else { Verdict::Done };
                    report::conclude(self.writer(), &call, &outcome, verdict);
                }
            }
        }
    }

    async fn run_raw_event(
        &mut self,
        handler: &Spec,
        call: &Call,
        event: EventType,
        exists: bool,
    ) -> Option<Outcome> {
        match guard(|| Ok(handler.filter.accepts(&call.object)?)).flatten() {
            Ok(true) if self.job.tenure.is_open() => {}
            Ok(_) => return None,
            Err(error) => return Some(outcome(Err(error), call)),
        }
        let context = Inner { event: Some(event), ..self.context(call.clone()) };
        let (ended, edits) = self.drive(handler, handler.action.function()?, context).await?;
        match exists {
            true => Some(
                self.write_edits(&edits)
                    .await
                    .map_or_else(|f| outcome(Err(f.into()), call), |_| ended),
            ),
            false => Some(ended),
        }
    }

    pub(super) fn context(&mut self, call: Call) -> Inner {
        Inner {
            relations: self.job.kind.set[call.handler].action.relations.clone(),
            memos: self.handling.memos.get_or_insert_default().clone(),
            ..Inner::new(Arc::clone(&self.core.operator), Arc::clone(&self.job.tenure.access), call)
        }
    }

    /// Runs the user's code, while serving its flushes and watching for reasons to stop it.
    async fn drive(
        &mut self,
        handler: &Spec,
        function: &Function,
        context: Inner,
    ) -> Option<(Outcome, Edits)> {
        let (flushes, mut requests) = mpsc::channel(1);
        let cx = Context(Arc::new(Inner { flushes: Some(flushes), ..context }));
        let (job, started) = (self.job, Instant::now());
        let survives_deletion = handler.cause == Cause::RawEvent || self.is_departing();
        let limit = handler.retry.timeout.unwrap_or(self.core.settings.call_timeout);
        let description =
            format!("{} handler {:?} on {} {}", handler.cause, handler.id, job.kind, job.key.1);
        self.core.board.note_call(&job.key, Some(description));

        let work = async {
            let action = function.call(cx.clone()).await?;
            if cx.has_children() {
                Box::pin(cx.prune()).await?;
            }
            Ok(action)
        };
        let mut work = std::pin::pin!(work.instrument(report::call_span(&cx.0.call)));
        let mut timeout = std::pin::pin!(sleep(limit));
        let (mut blocking, mut edited) = (std::pin::pin!(sleep(limit)), false);
        let result = loop {
            tokio::select! {
                biased;
                result = &mut work => break Some(result),
                () = &mut timeout => break Some(Err(format!("timed out after {limit:?}").into())),
                () = &mut blocking, if edited => {
                    blocking.set(sleep(limit));
                    let (id, seconds) = (&handler.id, started.elapsed().as_secs());
                    let message = format!("an edit waits for handler {id:?}, which has run for {seconds} s");
                    self.complain("EditWaiting", &message);
                }
                reason = job.tenure.closing.wait(), if cx.stop_reason().is_none() => cx.0.signal.raise(reason),
                Some(Flush { step, done }) = requests.recv() => {
                    let _caller_left = done.send(Box::pin(self.flush(&cx, step)).await);
                }
                () = job.bell.notified() => {
                    // If this fails, it is tried again when the call has ended.
                    let _unverified = self.refresh().await;
                    if !survives_deletion && self.is_departing() {
                        cx.0.signal.raise(StopReason::Deleted);
                        break None;
                    }
                    if self.handling.presence == Some(Presence::OutOfScope) && handler.cause != Cause::Leave {
                        cx.0.signal.raise(StopReason::Left);
                    }
                    if !edited && self.is_edited_since(handler, cx.object()) {
                        edited = true;
                        blocking.set(sleep(self.core.settings.queue_alarm));
                    }
                }
            }
        };
        self.core.board.note_call(&job.key, None);
        self.core.metrics.time_call(&job.kind, &cx.0.call, started.elapsed());
        if result.is_none() {
            self.core.metrics.count_call(&job.kind, &cx.0.call, "cancelled");
        }
        Some((outcome(result?, &cx.0.call), cx.take_edits()))
    }

    fn is_edited_since(&mut self, handler: &Spec, seen: &Object) -> bool {
        let set = &self.job.kind.set;
        self.version().is_ok_and(|newest| {
            set.fingerprint(handler, &newest.object) != set.fingerprint(handler, seen)
        })
    }

    /// Writes a running call's edits, and then the step that it has finished.
    async fn flush(
        &mut self,
        cx: &Context,
        step: Option<(String, serde_json::Value)>,
    ) -> Result<()> {
        let edits = cx.take_edits();
        let written = self.write_edits(&edits).await;
        if let Err(refusal) = &written
            && refusal.is_rejection()
        {
            return Err(format!("its edits were refused: {refusal}").into());
        }
        let set = &self.job.kind.set;
        if let Some((name, value)) = step {
            self.handling.tracker.finish_step(set, &cx.0.call, &name, value);
        }
        // The handler must not go on to its next step with this one unrecorded.
        let wait = |why: String| {
            Error::waiting(Duration::from_secs(1), format!("cannot write yet: {why}"))
        };
        if let Err(failure) = written {
            cx.0.pending.lock().edits.restore(edits);
            return Err(wait(failure.to_string()));
        }
        for conflicts in 0.. {
            let Ok(Version { object, .. }) = self.version() else { break };
            let gone = self.handling.is_gone();
            let Some(patch) = self.handling.tracker.pending_state(set, &object).filter(|_| !gone)
            else {
                break;
            };
            if let Err(Halt::Request(failure)) = self.write_state(&patch, conflicts).await {
                return Err(wait(failure.to_string()));
            }
        }
        Ok(())
    }

    /// Gives the resulting version, if the edits and nothing else led to it.
    async fn write_edits(&mut self, edits: &Edits) -> Result<Option<Object>, Failure> {
        if edits.is_empty() || self.handling.is_gone() {
            return Ok(None);
        }
        let base = self.version().map_err(|_| Failure::invalid("the object no longer decodes"))?;
        let attempt = self.writer().edit(base, edits).await?;
        let after = match &attempt {
            Attempt::Landed { version, alone: true } => Some(version.object.clone()),
            _ => None,
        };
        self.note(attempt);
        Ok(after)
    }
}

pub(super) fn outcome(result: Result<Action>, call: &Call) -> Outcome {
    match result {
        Ok(action) => Outcome::Done { requeue: action.requeue_after() },
        Err(error) => error.outcome(redact_call(&error.to_string(), call)),
    }
}
