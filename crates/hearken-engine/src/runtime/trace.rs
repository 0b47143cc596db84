//! The spans that make one turn a trace. They are at the lowest level and have a target of their
//! own, so that a log can leave them out and an exporter can ask for them alone.
//!
//! A call's span is the one that the log shows. What the log should not show comes as events in it.

use std::sync::Arc;

use hearken_registry::{Call, Cause, Outcome};
use hearken_watch::RawObject;
use jiff::Timestamp;
use tracing::{Level, Span, event, span_enabled, trace_span};

use super::site::Site;
use crate::{
    model::{Class, Redaction, Redactor, elapsed},
    object::Purpose,
};

const TARGET: &str = "hearken_engine::trace";

/// One turn's trace. It begins with the first request or call, since most turns have neither.
pub(super) struct Trace {
    class: Class,
    /// When the object joined the queue, and when a worker took it.
    wait: [Timestamp; 2],
    root: Option<Span>,
}

impl Trace {
    pub(super) fn new(class: Class, queued: Timestamp, taken: Timestamp) -> Self {
        Self { class, wait: [queued, taken], root: None }
    }

    /// The span that requests and calls belong in.
    pub(super) fn root(&mut self, site: &Site, object: &RawObject, redactor: &Redactor) -> Span {
        if self.root.is_none() && span_enabled!(target: TARGET, Level::TRACE) {
            self.root = Some(Redaction::new(redactor, None).in_scope(|| self.begin(site, object)));
        }
        self.root.clone().unwrap_or_else(Span::none)
    }

    /// A span cannot be made in the past, so these say how long ago they began and ended.
    fn begin(&self, site: &Site, object: &RawObject) -> Span {
        let now = site.runtime.clock.now();
        let [queued, taken] =
            self.wait.map(|at| i64::try_from(elapsed(at, now).as_nanos()).unwrap_or_default());
        let kind = site.kind.served.label.as_str();
        let root = trace_span!(
            target: TARGET,
            "turn",
            otel.name = format_args!("process {kind}"),
            began_ns_ago = queued,
            kind,
            namespace = site.key.name.namespace(),
            object = site.key.name.name(),
            uid = object.uid(),
        );
        let _entered = root.enter();
        trace_span!(
            target: TARGET,
            "queue",
            began_ns_ago = queued,
            ended_ns_ago = taken,
            class = self.class.as_str(),
        );
        root.clone()
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        // An exported span ends when it was last left.
        self.root.iter().for_each(|root| root.in_scope(|| {}));
    }
}

/// `dependency` names the child, the read object or the channel that has woken it, if one has.
pub(super) fn call_begins(
    span: &Span,
    call: &Call,
    purpose: &Purpose,
    dependency: Option<&Arc<str>>,
) {
    let woken_by = || match (purpose, dependency, call.cause) {
        (Purpose::Hook(_), ..) => "giving up",
        (_, Some(dependency), _) => &**dependency,
        _ if call.failures() > 0 => "retry",
        (.., Cause::Timer) => "timer",
        (.., Cause::Resume) => "start",
        _ if call.is_scheduled() => "requeue",
        _ => "change",
    };
    event!(target: TARGET, parent: span, Level::TRACE, {
        otel.name = format_args!("call {}", call.id()),
        woken_by = woken_by(),
        version = call.object.version(),
    });
}

/// A call that was cancelled has no outcome.
pub(super) fn call_ended(span: &Span, outcome: Option<&Outcome>) {
    let (word, error, reason) = match outcome {
        None => ("cancelled", None, None),
        Some(failed) if failed.is_failure() => ("failure", failed.message(), None),
        Some(Outcome::Done { .. }) => ("success", None, None),
        Some(waiting) => ("waiting", None, waiting.message()),
    };
    event!(target: TARGET, parent: span, Level::TRACE, {
        outcome = word,
        otel.status_description = error,
        waits_for = reason,
    });
}
