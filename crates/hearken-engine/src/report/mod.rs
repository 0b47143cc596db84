//! Telling people and machines how things are going: logs, Events, metrics and health.

mod events;
mod health;
mod metrics;
mod redact;

pub(crate) use events::{Notes, Recorder, publish};
pub use health::{AccessError, Check};
pub(crate) use health::{checks, watchdog};
use hearken_registry::{Call, Object, Outcome, Verdict};
use hearken_watch::RawObject;
use kube_core::ApiResource;
pub(crate) use metrics::{Metrics, register};
pub(crate) use redact::{redact, redact_call};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use crate::{EventLevel, cluster::Writer};

pub(crate) fn call_span(call: &Call) -> tracing::Span {
    let attempt = call.failures().saturating_add(1);
    tracing::warn_span!("call", handler = call.id(), cause = call.cause.as_str(), attempt)
}

/// Reports how a call ended.
pub(crate) fn conclude(writer: Writer<'_>, call: &Call, outcome: &Outcome, verdict: Verdict) {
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
    writer.core.metrics.count_call(writer.kind, call, label);
    if let Some(reason) = reason {
        let message = format!("{} handler {:?}: {error}", call.cause, call.id());
        writer.core.operator.recorder.post(
            &writer.tenure.access.client,
            &call.object,
            EventLevel::Warning,
            reason,
            &message,
        );
    }
}

/// Just the identity of an object that cannot be parsed whole.
pub(crate) fn outline(resource: &ApiResource, raw: &RawObject) -> Object {
    Object::new(json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": { "namespace": raw.namespace(), "name": raw.name(), "uid": raw.uid() },
    }))
}

/// Answers even for an object that cannot be parsed whole.
pub(crate) fn is_terminating(raw: &RawObject) -> bool {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        deletion_timestamp: Option<IgnoredAny>,
    }
    raw.json().contains("deletionTimestamp")
        && raw.decode::<Head>().is_ok_and(|head| head.metadata.deletion_timestamp.is_some())
}
