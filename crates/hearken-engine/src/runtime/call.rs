//! Runs the user's code, for a worker or for a daemon.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt as _, future::BoxFuture};
use hearken_registry::Outcome;
use tokio::sync::{mpsc, oneshot};
use tracing::{Instrument as _, Span};

use super::{extras::Extras, host::CallHost, site::Site, trace};
use crate::{
    handler::{Action, Context, Flush, Inner},
    model::{Edits, Error, Redaction, Result},
    object::{Input, Invocation, Purpose},
    report::call_span,
};

pub(super) struct RunningCall {
    pub(super) cx: Context,
    pub(super) span: Span,
    work: BoxFuture<'static, Result<Action>>,
    flushes: mpsc::Receiver<Flush>,
    /// Where the answer to its last flush goes.
    flushed: Option<oneshot::Sender<Result<()>>>,
}

impl RunningCall {
    /// Nothing runs until it is asked for its [`next`](Self::next) input. `adapt` may change what
    /// the context is made of.
    pub(super) fn new(
        site: &Arc<Site>,
        Invocation { call, purpose }: Invocation,
        extras: &Extras,
        limit: Option<Duration>,
        adapt: impl FnOnce(&mut Inner),
    ) -> Self {
        let code = &site.kind.served.set[call.handler].action;
        let (host, span) =
            (Arc::new(CallHost::new(site, &call, extras.redactor.clone())), call_span(&call));
        trace::call_begins(&span, &call, &purpose, host.woken_by.as_ref());
        let redaction = Redaction::new(&extras.redactor, Some(&call));
        let (sender, flushes) = mpsc::channel(1);
        let mut inner =
            Inner::new(host.clone(), call, extras.memos.clone(), extras.redactor.clone());
        let mut function = code.function().cloned();
        match purpose {
            Purpose::Handler | Purpose::Announcement => {}
            Purpose::Event(event) => inner.event = Some(event),
            Purpose::Hook(last) => {
                (function, inner.last_error) =
                    (code.on_give_up.clone(), last.message().map(str::to_owned))
            }
        }
        inner.flushes = Some(sender);
        adapt(&mut inner);

        let cx = Context(Arc::new(inner));
        let given = cx.clone();
        let work = async move {
            host.note_references()?;
            let result = function.ok_or("the handler has no function")?.call(given.clone()).await;
            host.finish(&given, result).await
        };
        let work = redaction.around(work.instrument(span.clone()));
        let work = match limit {
            Some(limit) => {
                let late = move |_| Err(format!("timed out after {limit:?}").into());
                tokio::time::timeout(limit, work)
                    .map(move |ended| ended.unwrap_or_else(late))
                    .boxed()
            }
            None => work.boxed(),
        };
        Self { cx, span, work, flushes, flushed: None }
    }

    /// Runs it until it flushes or returns. Cancel safe.
    pub(super) async fn next(&mut self) -> Input {
        tokio::select! {
            biased;
            result = &mut self.work => {
                let outcome = self.outcome(result);
                trace::call_ended(&self.span, Some(&outcome));
                Input::Returned { outcome, edits: self.cx.take_edits() }
            }
            Some(Flush { step, done }) = self.flushes.recv() => {
                self.flushed = Some(done);
                Input::Flush { edits: self.cx.take_edits(), step }
            }
        }
    }

    /// Answers its flush. Edits that could not be written go back to it.
    pub(super) fn answer(&mut self, answer: Result<(), (Error, Edits)>) {
        let answer = answer.map_err(|(error, unwritten)| {
            self.cx.restore_edits(unwritten);
            error
        });
        let _caller_left = self.flushed.take().map(|done| done.send(answer));
    }

    pub(super) fn outcome(&self, result: Result<Action>) -> Outcome {
        match result {
            Ok(action) => Outcome::Done { requeue: action.requeue_after() },
            Err(error) => error.outcome(self.cx.redact(&error.to_string())),
        }
    }
}
