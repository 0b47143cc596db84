//! The export as a whole, from the variables to the last flush.

use std::{sync::Arc, thread};

use http::HeaderMap;
use opentelemetry::{
    InstrumentationScope, propagation::TextMapPropagator as _, trace::TracerProvider as _,
};
use opentelemetry_http::HeaderInjector;
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{BatchSpanProcessor, SdkTracerProvider, SpanLimits},
};
use parking_lot::Mutex;
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt as _;
use tracing_subscriber::{Layer, registry::LookupSpan};

use crate::{
    collector::Exporter, contact::Contact, filter::Work, processor::Processor, settings::Settings,
    variables::Variables,
};

/// The export of an operator's traces. Dropping it [finishes](Self::finish) it.
#[derive(Debug)]
#[must_use = "traces are exported only until it is dropped"]
pub struct Traces {
    /// `None` if nothing is exported, or no longer.
    provider: Mutex<Option<SdkTracerProvider>>,
    contact: Arc<Contact>,
    warnings: Vec<String>,
}

impl Traces {
    /// Reads the `OTEL_*` variables. Unless they ask for an export, it starts no thread and has no
    /// [layer](Self::layer). It needs no async runtime.
    pub fn from_env() -> Self {
        let (mut variables, contact) = (Variables::new(std::env::vars_os()), Arc::default());
        let settings = Settings::read(&mut variables);
        let mut warnings = variables.warnings;
        let provider = settings.and_then(|settings| start(settings, &contact, &mut warnings));
        Self { provider: provider.into(), contact, warnings }
    }

    /// A line for each variable that cannot be honoured. Log them once there is a subscriber.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The layer to add to a subscriber, or `None` if nothing is exported.
    ///
    /// It has a filter of its own. Give each other layer its own too, with [`Layer::with_filter`],
    /// since a filter on the whole subscriber would hide the spans from this one. A subscriber can
    /// have only one OpenTelemetry layer.
    pub fn layer<S>(&self) -> Option<impl Layer<S> + Send + Sync + use<S>>
    where
        S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync,
    {
        let scope =
            InstrumentationScope::builder("hearken").with_version(env!("CARGO_PKG_VERSION"));
        let layer = tracing_opentelemetry::layer()
            .with_tracer(self.provider.lock().as_ref()?.tracer_with_scope(scope.build()))
            .with_location(false)
            .with_target(false)
            .with_threads(false)
            .with_tracked_inactivity(false);
        Some(layer.with_filter(Work))
    }

    /// Sends the last spans, and exports no more. It blocks for a second at most, and not at all
    /// for a collector that is already failing or overdue.
    pub fn finish(&self) {
        let Some(provider) = self.provider.lock().take() else { return };
        let contact = Arc::clone(&self.contact);
        // The SDK's own wait cannot be cut short when the collector turns out to be dead.
        let flush = thread::Builder::new().name("last traces".to_owned()).spawn(move || {
            let _failures_are_logged = provider.shutdown();
            contact.flushed();
        });
        if flush.is_ok() {
            self.contact.wait_for_flush();
        }
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        self.finish();
    }
}

fn start(
    Settings { destination, resource, sampler, batches, limits, propagates }: Settings,
    contact: &Arc<Contact>,
    warnings: &mut Vec<String>,
) -> Option<SdkTracerProvider> {
    if destination.endpoint.scheme_str() == Some("https") {
        // It goes on all the same, since the files are read again after each failure.
        warnings.extend(destination.tls.load().err());
    }
    let exporter = Exporter::new(destination, Arc::clone(contact))
        .map_err(|error| warnings.push(format!("no traces are exported: {error}")))
        .ok()?;
    if propagates {
        hearken_vault::set_trace_propagator(add_traceparent);
    }
    // The processor limits attributes, once it has taken out the engine's own. It does not look at links.
    let span_limits = SpanLimits {
        max_attributes_per_span: u32::try_from(limits.attributes).unwrap_or(u32::MAX).max(128),
        max_attributes_per_link: 0,
        ..SpanLimits::default()
    };
    let provider = SdkTracerProvider::builder()
        .with_span_processor(Processor::new(BatchSpanProcessor::new(exporter, batches), limits))
        .with_span_limits(span_limits)
        .with_resource(resource)
        .with_sampler(sampler);
    Some(provider.build())
}

fn add_traceparent(span: &Span, headers: &mut HeaderMap) {
    TraceContextPropagator::new().inject_context(&span.context(), &mut HeaderInjector(headers));
    if headers.get("tracestate").is_some_and(|state| state.is_empty()) {
        headers.remove("tracestate");
    }
}
