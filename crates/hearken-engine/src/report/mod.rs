//! Telling people and machines how things are going: logs, Events, metrics and health.

mod events;
mod health;
mod limiter;
mod metrics;
mod snapshot;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

pub(crate) use events::{Recorder, publish};
pub use health::{AccessError, Check};
pub(crate) use health::{checks, lockout, own_checks};
use hearken_registry::{Call, FieldPath, Object, Outcome, Verdict};
use kube_client::Client;
pub(crate) use metrics::Metrics;
use parking_lot::Mutex;
pub(crate) use snapshot::{Snapshot, WatchSnapshot, WatchUse};

use crate::model::{EventLevel, Eviction, Name};

/// Paths can hold users' keys, so there may be no end of them.
const MOST_KIND_TROUBLES: usize = 256;

pub(crate) struct Reporter {
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) recorder: Recorder,
    /// The troubles that have been reported once for each kind.
    told: Mutex<HashMap<String, HashSet<String>>>,
}

/// The object that a report is about, and the client of its owner, which posts the Event.
#[derive(Clone, Copy)]
pub(crate) struct About<'a> {
    pub(crate) kind: &'a str,
    pub(crate) object: &'a Object,
    pub(crate) client: &'a Client,
}

pub(crate) fn call_span(call: &Call) -> tracing::Span {
    let attempt = i64::from(call.failures()) + 1;
    tracing::warn_span!("call", handler = call.id(), cause = call.cause.as_str(), attempt)
}

/// The span that everything about one object is logged in. Warnings need it most, so it is on
/// whenever they are.
pub(crate) fn object_span(kind: &str, name: &Name) -> tracing::Span {
    let (namespace, name) = (name.namespace(), name.name());
    // Not `name`: in JSON logs that key holds the span's own name.
    tracing::warn_span!(parent: None, "object", kind, namespace, object = name)
}

impl Reporter {
    pub(crate) fn new(recorder: Recorder) -> Self {
        Self { metrics: Arc::default(), recorder, told: Mutex::default() }
    }

    /// Reports how a call ended.
    pub(crate) fn concluded(
        &self,
        about: About<'_>,
        call: &Call,
        outcome: &Outcome,
        verdict: Verdict,
    ) {
        let is_logged = verdict != Verdict::Done || tracing::enabled!(tracing::Level::DEBUG);
        let _span = is_logged.then(|| call_span(call).entered());
        let error = outcome.message().unwrap_or_default();
        let (label, reason) = match verdict {
            Verdict::Done => {
                tracing::debug!("handler succeeded");
                ("success", None)
            }
            Verdict::RetryIn(delay) if !outcome.is_failure() => {
                tracing::debug!(reason = error, ?delay, "handler is waiting");
                ("waiting", None)
            }
            Verdict::RetryIn(delay) => {
                tracing::warn!(error, ?delay, "handler failed and will be retried");
                ("retry", Some("HandlerFailed"))
            }
            Verdict::GiveUp => {
                tracing::error!(error, "handler gave up");
                ("gave_up", Some("HandlerGaveUp"))
            }
        };
        self.metrics.count_call(about.kind, call, label);
        if let Some(reason) = reason {
            let message = format!("{} handler {:?}: {error}", call.cause, call.id());
            self.recorder.post(about.client, about.object, EventLevel::Warning, reason, &message);
        }
    }

    /// Tells both the operator's owner and the object's that something is wrong with an object.
    pub(crate) fn trouble(&self, about: About<'_>, reason: &'static str, message: &str) {
        tracing::warn!(reason, error = message, "trouble with this object");
        self.metrics.count_trouble(reason);
        self.recorder.post(about.client, about.object, EventLevel::Warning, reason, message);
    }

    /// Tells an object's owner what the API server said of a write. The caller logs it.
    pub(crate) fn warned(&self, about: About<'_>, warning: &str) {
        const REASON: &str = "ServerWarning";
        self.metrics.count_trouble(REASON);
        self.recorder.post(about.client, about.object, EventLevel::Warning, REASON, warning);
    }

    /// Reports, once for each kind and path, that the server dropped a field.
    pub(crate) fn pruned(&self, about: About<'_>, path: &FieldPath) {
        let message = format!("the server dropped {path}: add it to the schema of {}", about.kind);
        self.once_for_kind(about, "FieldPruned", message);
    }

    pub(crate) fn not_in_status(&self, about: About<'_>, eviction: Eviction) {
        let cause = match eviction {
            Eviction::Pruned => "the server dropped it: apply the CRD that `manifests` prints",
            Eviction::Refused => "the server refused it: a required field may not be set yet",
            Eviction::Dropped => "a write removed it: some client may replace the whole status",
        };
        let message = format!("the state is in an annotation and not the status, since {cause}");
        self.once_for_kind(about, "StateNotInStatus", message);
    }

    /// Tells of a trouble that all objects of the kind are likely to have.
    fn once_for_kind(&self, about: About<'_>, reason: &'static str, message: String) {
        let mut told = self.told.lock();
        let messages = told.entry(about.kind.to_owned()).or_default();
        if messages.len() < MOST_KIND_TROUBLES && messages.insert(message.clone()) {
            drop(told);
            self.trouble(about, reason, &message);
        }
    }

    pub(crate) fn finalizer_kept(&self, about: About<'_>) {
        let message =
            "it no longer matches, and keeps the finalizer so that it is cleaned up when deleted";
        tracing::info!("{message}");
        self.recorder.post(
            about.client,
            about.object,
            EventLevel::Normal,
            "FinalizerKept",
            message,
        );
    }
}
