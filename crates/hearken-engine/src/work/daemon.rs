//! Tasks that run beside an object's handlers for as long as it exists.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, OnceLock},
};

use futures::future::join_all;
use hearken_registry::{Call, Decision, Outcome, Verdict};
use hearken_supervisor::{Child, ChildId, Ended, Stop};
use hearken_watch::RawObject;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tracing::Instrument as _;

use super::{
    call::outcome,
    pass::{Halt, Turn},
    tenure::Tenure,
};
use crate::{
    Context, Result, Shared, StopReason,
    cluster::{Version, Writer},
    context::{Flush, Inner, Signal},
    core::Core,
    handlers::Function,
    plan::Served,
    report,
};

/// A daemon that was started. It stays on the list after it returns, so that it is not restarted.
pub(super) struct Daemon {
    position: usize,
    signal: Arc<Signal>,
    task: ChildId,
    supervisor: hearken_supervisor::Handle,
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal.raise(StopReason::HandOver);
        drop(self.supervisor.remove(self.task));
    }
}

impl Turn<'_> {
    pub(super) fn start_daemons(&mut self, decision: &Decision) -> Result<(), Halt> {
        for &position in &decision.daemons {
            if self.handling.daemons.iter().any(|daemon| daemon.position == position) {
                continue;
            }
            let (handler, Version { raw, object }) =
                (&self.job.kind.set[position], self.version()?);
            let task = Arc::new(Task {
                core: Arc::clone(self.core),
                kind: Arc::clone(&self.job.kind),
                tenure: Arc::clone(&self.job.tenure),
                signal: Arc::default(),
                memos: self.handling.memos.get_or_insert_default().clone(),
                live: self.handling.live.get_or_insert_with(|| watch::Sender::new(raw)).subscribe(),
                steps: Mutex::default(),
                id: OnceLock::new(),
            });
            let call = Call::new(position, handler, &object, self.core.clock.now());
            let (work, span) = (self.job.tenure.work.token(), tracing::Span::current());
            let name = format!("{}/{}/{}", handler.id, self.job.kind, self.job.key.1);
            let run = Arc::clone(&task);
            let child = Child::once(name, move |stop| async move {
                let _work = work;
                run.supervise(call, stop).instrument(span).await;
                Ok::<(), Infallible>(())
            });
            // Adding fails only during shutdown.
            if let Ok(id) =
                self.core.daemons.add(child.never_escalate().grace(handler.action.grace))
            {
                let (signal, supervisor) = (Arc::clone(&task.signal), self.core.daemons.clone());
                self.handling.daemons.push(Daemon {
                    position,
                    signal,
                    task: *task.id.get_or_init(|| id),
                    supervisor,
                });
            }
        }
        Ok(())
    }

    /// Stops the daemons that are no longer wanted, in stages: signal, cancel, abandon.
    pub(super) async fn stop_daemons(&mut self, decision: &Decision) {
        let unwanted = |daemon: &mut Daemon| !decision.daemons.contains(&daemon.position);
        let stopping = Vec::from_iter(self.handling.daemons.extract_if(.., unwanted));
        if stopping.is_empty() {
            return;
        }
        let reason = match self.is_departing() {
            true => StopReason::Deleted,
            false if decision.paused => StopReason::Paused,
            false => StopReason::Left,
        };
        let removals = stopping.iter().map(|daemon| {
            daemon.signal.raise(reason);
            daemon.supervisor.remove(daemon.task)
        });
        for (daemon, ended) in stopping.iter().zip(join_all(Vec::from_iter(removals)).await) {
            let id = &self.job.kind.set[daemon.position].id;
            match ended {
                Ended::Aborted => {
                    tracing::warn!(handler = id, "daemon cancelled: it ignored the stop")
                }
                Ended::Abandoned => {
                    self.complain("DaemonAbandoned", &format!("daemon {id:?} blocks its thread"))
                }
                _ => {}
            }
        }
        self.handling.live.take_if(|_| self.handling.daemons.is_empty());
    }
}

struct Task {
    core: Arc<Core>,
    kind: Arc<Served>,
    tenure: Arc<Tenure>,
    signal: Arc<Signal>,
    memos: Shared,
    live: watch::Receiver<RawObject>,
    /// What earlier attempts have finished.
    steps: Mutex<BTreeMap<String, Value>>,
    id: OnceLock<ChildId>,
}

impl Task {
    async fn supervise(&self, call: Call, stop: Stop) {
        let relay = async {
            let reason = tokio::select! {
                reason = self.tenure.closing.wait() => reason,
                () = stop.wait() => StopReason::Shutdown,
            };
            self.signal.raise(reason);
            // A hand-over waits for us, so the grace must start now. A shutdown has its own.
            if let (StopReason::HandOver, Some(id)) = (reason, self.id.get()) {
                drop(self.core.daemons.remove(*id));
            }
            std::future::pending().await
        };
        tokio::select! {
            () = self.keep_running(call) => {}
            () = self.tenure.lost.cancelled() => {}
            () = relay => {}
        }
    }

    async fn keep_running(&self, mut call: Call) {
        let handler = &self.kind.set[call.handler];
        let Some(function) = handler.action.function() else { return };
        let mut delay = Some(handler.schedule.initial_delay);
        loop {
            tokio::select! {
                biased;
                _ = self.signal.wait() => return,
                () = sleep(delay.unwrap_or_default()), if delay.is_some() => {}
                () = self.edited(&call), if delay.is_none() => {}
            }
            let started = self.core.clock.now();
            call.object = self.version().map_or(call.object, |version| version.object);
            let outcome = self.attempt(function, &call, None).await;
            let now = self.core.clock.now();
            // A long healthy run wipes the slate.
            if now.duration_since(started).unsigned_abs() > handler.retry.max_delay {
                call = Call::new(call.handler, handler, &call.object, now);
            }
            let verdict = call.judge(&handler.retry, &outcome, now);
            report::conclude(self.writer(), &call, &outcome, verdict);
            delay = match verdict {
                Verdict::Done => return,
                Verdict::RetryIn(delay) => {
                    outcome.is_failure().then(|| call.fail());
                    Some(delay)
                }
                Verdict::GiveUp => {
                    if let Some(hook) = &handler.action.on_give_up
                        && let Some(error) =
                            self.attempt(hook, &call, outcome.message()).await.message()
                    {
                        tracing::warn!(
                            handler = handler.id,
                            error,
                            "the hook for giving up failed"
                        );
                    }
                    let object = self.version().map_or(call.object, |version| version.object);
                    call = Call::new(call.handler, handler, &object, now);
                    None
                }
            };
        }
    }

    /// Completes when the object is edited, or its owner asks for a retry.
    async fn edited(&self, call: &Call) {
        let fingerprint = |object| self.kind.set.fingerprint(&self.kind.set[call.handler], &object);
        let (before, mut live) = (fingerprint(call.object.clone()), self.live.clone());
        while self.version().is_none_or(|version| fingerprint(version.object) == before) {
            if live.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    async fn attempt(&self, function: &Function, call: &Call, last_error: Option<&str>) -> Outcome {
        let (flushes, mut requests) = mpsc::channel(1);
        let cx = Context(Arc::new(Inner {
            flushes: Some(flushes),
            last_error: last_error.map(str::to_owned),
            memos: self.memos.clone(),
            signal: Arc::clone(&self.signal),
            live: Some(self.live.clone()),
            ..Inner::new(
                Arc::clone(&self.core.operator),
                Arc::clone(&self.tenure.access),
                call.clone(),
            )
        }));
        cx.0.pending.lock().steps = std::mem::take(&mut self.steps.lock());
        let work = async {
            let result = function.call(cx.clone()).await;
            let flushed = cx.flush().await;
            let action = result?;
            flushed.and(cx.prune().await).map(|()| action)
        };
        let serve = async {
            while let Some(Flush { done, .. }) = requests.recv().await {
                let _caller_left = done.send(self.flush(&cx).await);
            }
            std::future::pending().await
        };
        let result = tokio::select! {
            result = work.instrument(report::call_span(call)) => result,
            never = serve => never,
        };
        *self.steps.lock() = std::mem::take(&mut cx.0.pending.lock().steps);
        outcome(result, call)
    }

    async fn flush(&self, cx: &Context) -> Result<()> {
        let edits = cx.take_edits();
        if edits.is_empty() {
            return Ok(());
        }
        // Our last write may not have come back yet, and edits that change nothing are not sent.
        let known = self.version().ok_or("the object no longer decodes")?;
        let written = self.writer().edit_newest(&known, &edits).await;
        if written.as_ref().is_err_and(|failure| !failure.is_rejection()) {
            cx.0.pending.lock().edits.restore(edits);
        }
        Ok(written?)
    }

    fn version(&self) -> Option<Version> {
        let raw = self.live.borrow().clone();
        Version::parse(raw).ok()
    }

    fn writer(&self) -> Writer<'_> {
        Writer { core: &self.core, kind: &self.kind, tenure: &self.tenure }
    }
}
