//! The task for one attempt of a daemon. The machine decides whether there is another.

use std::{
    convert::Infallible,
    ops::ControlFlow,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

use futures::future::join_all;
use hearken_registry::{Object, Outcome};
use hearken_supervisor::{Child, ChildId, Ended, Stop};
use hearken_watch::RawObject;
use tokio::sync::watch;
use tracing::Instrument as _;

use super::{
    call::RunningCall,
    extras::{DaemonTask, Extras},
    site::Site,
    subject::Subject,
};
use crate::{
    handler::Context,
    model::{Edits, Failure, Redaction, Reply, Request, StopReason, Version},
    object::{End, Input, Invocation, Write},
};

pub(super) fn start(
    site: &Arc<Site>,
    invocation: Invocation,
    extras: &mut Extras,
    newest: &RawObject,
) {
    let position = invocation.call.handler;
    let (handler, supervisor) = (&site.kind.served.set[position], site.runtime.daemons.clone());
    let live = extras.live.get_or_insert_with(|| watch::Sender::new(newest.clone())).subscribe();
    let steps =
        extras.daemons.remove(&position).map(|last| Arc::clone(&last.steps)).unwrap_or_default();
    let call = RunningCall::new(site, invocation, extras, None, |inner| {
        (inner.live, inner.steps) = (Some(live), Arc::clone(&steps));
    });
    let (signal, own_id) = (Arc::clone(&call.cx.0.signal), Arc::new(OnceLock::new()));

    let name = format!("{}/{}/{}", handler.id, site.kind.served, site.key.name);
    let task =
        (Arc::clone(site), Arc::clone(&own_id), site.term.work.token(), tracing::Span::current());
    let subject = Subject::new(site, newest, &extras.redactor);
    // Its writes are made between the polls of its call, and are traced as its requests are.
    let redaction = Redaction::new(&extras.redactor, Some(&call.cx.0.call));
    let child = Child::once(name, move |stop| async move {
        let (site, own_id, _drain_waits, span) = task;
        let work = redaction.around(supervise(&site, call, &own_id, stop));
        subject.around(work).instrument(span).await;
        Ok::<(), Infallible>(())
    });
    // Adding fails only during shutdown.
    if let Ok(id) = supervisor.add(child.never_escalate().grace(handler.action.grace)) {
        extras.daemons.insert(
            position,
            DaemonTask { signal, steps, id: *own_id.get_or_init(|| id), supervisor },
        );
    }
}

/// Stops daemons in stages: signal, cancel, abandon.
pub(super) async fn stop(
    site: &Site,
    positions: &[usize],
    reason: StopReason,
    extras: &mut Extras,
    object: &Object,
) {
    let stopping =
        Vec::from_iter(positions.iter().filter_map(|at| extras.daemons.remove_entry(at)));
    let removals = stopping.iter().map(|(_, task)| {
        task.signal.raise(reason);
        task.supervisor.remove(task.id)
    });
    for ((position, _), ended) in stopping.iter().zip(join_all(Vec::from_iter(removals)).await) {
        let id = &site.kind.served.set[*position].id;
        match ended {
            Ended::Aborted => tracing::warn!(handler = id, "daemon cancelled: it ignored the stop"),
            Ended::Abandoned => {
                let message = format!("daemon {id:?} blocks its thread");
                site.runtime.reporter.trouble(site.about(object), "DaemonAbandoned", &message);
            }
            _ => {}
        }
    }
    extras.live.take_if(|_| extras.daemons.is_empty());
}

async fn supervise(site: &Site, call: RunningCall, own_id: &OnceLock<ChildId>, stop: Stop) {
    let cx = call.cx.clone();
    let relay = async {
        let reason = tokio::select! {
            biased;
            reason = site.term.closing.wait() => reason,
            () = stop.wait() => StopReason::Shutdown,
        };
        cx.0.signal.raise(reason);
        // A hand-over waits for us, so the grace must start now. A shutdown has its own.
        if let (StopReason::HandOver, Some(id)) = (reason, own_id.get()) {
            drop(site.runtime.daemons.remove(*id));
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        () = site.term.lost.cancelled() => return,
        () = relay => return,
        outcome = attempt(site, call) => outcome,
    };
    let (call, runtime) = (&cx.0.call, &site.runtime);
    if cx.stop_reason().is_none() {
        let (ended, now) =
            (Input::DaemonEnded { handler: call.handler, outcome }, runtime.clock.now());
        runtime.work.change(|state| state.scheduler.report(&site.key, ended, now));
    } else if let Some(error) = outcome.message() {
        tracing::warn!(handler = call.id(), error, "daemon failed as it stopped");
    }
}

/// A daemon writes its own edits, since it may have to while a worker waits for it to stop.
async fn attempt(site: &Site, mut call: RunningCall) -> Outcome {
    loop {
        match call.next().await {
            Input::Flush { edits, .. } => {
                let written = write(site, &call.cx, edits.clone()).await;
                call.answer(written.map_err(|failure| match failure.refused {
                    true => (failure.into(), Edits::default()),
                    false => (failure.into(), edits),
                }));
            }
            Input::Returned { outcome, edits } => {
                return match write(site, &call.cx, edits).await {
                    Err(failure) if outcome.message().is_none() => {
                        call.outcome(Err(failure.into()))
                    }
                    _ => outcome,
                };
            }
            _ => {}
        }
    }
}

async fn write(site: &Site, cx: &Context, edits: Edits) -> Result<(), Failure> {
    let (kind, call) = (&site.kind.served, &cx.0.call);
    if edits.is_empty() {
        return Ok(());
    }
    kind.check_editable()?;
    // Our last write may not have come back yet, and edits that change nothing are not sent.
    let base = match site.perform(Request::Read, |text| cx.redact(text)).await {
        Reply::Object(raw) if raw.uid() == call.object.uid() => {
            Version::parse(raw).map_err(Failure::invalid)?
        }
        Reply::Failed(failure) => return Err(failure),
        _ => return Ok(()),
    };
    let mut write = Write::edits(base, edits, kind.author(call.handler), call.result_key());
    write.inline_status = site.kind.inline_status.load(Relaxed);
    let mut reply = None;
    let end = loop {
        match write.next(reply) {
            ControlFlow::Continue(request) => {
                reply = Some(site.perform(request, |text| cx.redact(text)).await)
            }
            ControlFlow::Break(end) => break end,
        }
    };
    site.kind.inline_status.store(write.inline_status, Relaxed);
    write
        .pruned
        .iter()
        .for_each(|path| site.runtime.reporter.pruned(site.about(&call.object), path));
    match end {
        End::Failed(failure) => return Err(failure),
        End::Landed => _ = site.landed(&write.version),
        End::Overtaken | End::Gone => {}
    }
    Ok(())
}
