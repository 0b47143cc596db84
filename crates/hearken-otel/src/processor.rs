//! What becomes of a span between its end and the queue for the collector.

use std::{borrow::Cow, collections::HashMap, time::Duration};

use hearken_engine::Redaction;
use opentelemetry::{
    Context, KeyValue, SpanId, Value,
    trace::{Span as _, Status, TraceContextExt as _},
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchSpanProcessor, Span, SpanData, SpanProcessor},
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use crate::{filter::ENGINE, settings::Limits};

#[derive(Debug)]
pub(crate) struct Processor {
    queue: BatchSpanProcessor,
    limits: Limits,
    /// What each open span must not show. It may end in another task than its call's.
    open: Mutex<HashMap<SpanId, Redaction>>,
}

impl Processor {
    pub(crate) fn new(queue: BatchSpanProcessor, limits: Limits) -> Self {
        Self { queue, limits, open: Mutex::default() }
    }

    /// Hides before it shortens, since half a value would no longer be recognised.
    fn make_safe(&self, span: &mut SpanData, redaction: &Redaction) {
        let safe = |text: &str| -> String {
            hide(text, redaction).chars().take(self.limits.value_length).collect()
        };
        let excess = span.attributes.len().saturating_sub(self.limits.attributes);
        span.attributes.truncate(self.limits.attributes);
        span.dropped_attributes_count += u32::try_from(excess).unwrap_or_default();
        for KeyValue { key, value, .. } in &mut span.attributes {
            let text = value.as_str();
            let shown = match (key.as_str(), &*value) {
                // A query may hold anything, such as the command line of an exec.
                ("url.full" | "http.url", _) => safe(text.split('?').next().unwrap_or_default()),
                (_, Value::String(_) | Value::Array(_)) => safe(&text),
                _ => hide(&text, redaction),
            };
            if shown != text {
                *value = shown.into();
            }
        }
        span.name = hide(&span.name, redaction).into();
        if let Status::Error { description } = &mut span.status {
            *description = safe(description).into();
        }
    }
}

/// Spans are full of URLs, so this finds a value that is percent-encoded too.
fn hide(text: &str, redaction: &Redaction) -> String {
    let shown = redaction.apply(text);
    let Cow::Owned(decoded) = percent_decode_str(&shown).decode_utf8_lossy() else { return shown };
    Some(redaction.apply(&decoded)).filter(|hidden| *hidden != decoded).unwrap_or(shown)
}

/// Takes what the engine has said in events for the span's own, and drops all events.
fn absorb_events(span: &mut SpanData) {
    let mut events = std::mem::take(&mut span.events).events;
    events.retain(|event| event.attributes.contains(&KeyValue::new("target", ENGINE)));
    for attribute in events.into_iter().flat_map(|event| event.attributes) {
        match attribute.key.as_str() {
            "level" | "target" => {}
            "otel.name" => span.name = attribute.value.to_string().into(),
            "otel.status_description" => span.status = Status::error(attribute.value.to_string()),
            _ => span.attributes.push(attribute),
        }
    }
}

/// Moves a span that the engine has made afterwards to the time that it stands for.
fn backdate(span: &mut SpanData) {
    let made = span.start_time;
    span.attributes.retain(|KeyValue { key, value, .. }| {
        let (time, nanos) = match (key.as_str(), value) {
            ("began_ns_ago", Value::I64(nanos)) => (&mut span.start_time, nanos),
            ("ended_ns_ago", Value::I64(nanos)) => (&mut span.end_time, nanos),
            _ => return true,
        };
        *time = made.checked_sub(Duration::from_nanos(nanos.unsigned_abs())).unwrap_or(made);
        false
    });
}

impl SpanProcessor for Processor {
    fn on_start(&self, span: &mut Span, cx: &Context) {
        let (parent, mut open) = (cx.span().span_context().span_id(), self.open.lock());
        let redaction = Redaction::current().or_else(|| open.get(&parent).cloned());
        open.extend(redaction.map(|redaction| (span.span_context().span_id(), redaction)));
    }

    fn on_end(&self, mut span: SpanData) {
        // Without one there is no telling which of its values are secret.
        let Some(redaction) = self.open.lock().remove(&span.span_context.span_id()) else { return };
        absorb_events(&mut span);
        backdate(&mut span);
        self.make_safe(&mut span, &redaction);
        self.queue.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.queue.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.queue.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.queue.set_resource(resource);
    }
}
