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
///
/// | Span | Lasts | Attributes |
/// |---|---|---|
/// | `process <kind>` | From joining the queue until the worker lets the object go | `kind`, `namespace`, `object`, `uid` |
/// | `queue` | From joining the queue until a worker takes the object | `class`: `fresh` for a change, `backlog` for a first list, a retry or a timer, and `idle` for a resume |
/// | `call <handler>` | As long as one call of a handler | `handler`, `cause`, `attempt`, the object's `version`, `woken_by` and `outcome` |
/// | `<method> <path>` | From sending a request until its response begins. A request that is sent again gets another span | Those of OpenTelemetry's conventions for HTTP clients, such as `url.full` and `http.response.status_code` |
///
/// A call's `outcome` is `success`, `waiting`, `failure` or `cancelled`. A failure has its error as
/// the span's status, and a call that waits has its reason in `waits_for`.
///
/// | `woken_by` | The handler was called because |
/// |---|---|
/// | `change` | The object changed, or the operator saw it for the first time |
/// | A kind and a name, such as `configmaps shop/settings` | That child, or that object which the reconciler reads, changed |
/// | `its channel` | The reconciler's channel named the object |
/// | `retry` | Its last attempt failed |
/// | `a retry, for a right that it lacked` | It was denied a child or a read, and the operator looks whether the right has arrived |
/// | `requeue` | It had asked to run again at this time, or was waiting until then |
/// | `timer` | It is a timer, and its time had come |
/// | `start` | It is a resume handler |
/// | `giving up` | This is its hook for giving up |
///
/// With a client that kube has built, you get kube's own span for each request, and no
/// `traceparent` header. The values of Secrets are found as they are, in base64, percent-encoded or
/// as `{:?}` prints them.
///
/// These variables have the meanings that the OpenTelemetry specification gives them. Each
/// `OTEL_EXPORTER_OTLP_` variable also has a form with `TRACES_`, which overrides it. Times are in
/// milliseconds. Any other `OTEL_*` variable, and any value that cannot be used, gets a warning.
///
/// | Variable | Default | Meaning |
/// |---|---|---|
/// | `OTEL_EXPORTER_OTLP_ENDPOINT` | | The collector's `http://` or `https://` URL, to which `/v1/traces` is added. The form with `TRACES_` is used as it is |
/// | `OTEL_TRACES_EXPORTER` | | `none` turns the export off. `otlp` turns it on even without an endpoint, to `http://localhost:4318` |
/// | `OTEL_SDK_DISABLED` | `false` | `true` turns the export off |
/// | `OTEL_EXPORTER_OTLP_PROTOCOL` | `http/protobuf` | Or `http/json`. `grpc` is not supported, and nothing is then exported |
/// | `OTEL_EXPORTER_OTLP_HEADERS` | | As in `authorization=Bearer%20abc,tenant=shop` |
/// | `OTEL_EXPORTER_OTLP_COMPRESSION` | `none` | Or `gzip` |
/// | `OTEL_EXPORTER_OTLP_TIMEOUT`, `OTEL_BSP_EXPORT_TIMEOUT` | 10000 | The limit for one export. The shorter applies |
/// | `OTEL_EXPORTER_OTLP_CERTIFICATE` | The system's | A PEM file with the certificates to trust |
/// | `OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE`, `OTEL_EXPORTER_OTLP_CLIENT_KEY` | | PEM files with which to log in. All three files are read again after a failed export |
/// | `OTEL_SERVICE_NAME` | `unknown_service:` and the program's name | |
/// | `OTEL_RESOURCE_ATTRIBUTES` | | As in `k8s.pod.name=widgets-0,team=shop` |
/// | `OTEL_TRACES_SAMPLER`, `OTEL_TRACES_SAMPLER_ARG` | `parentbased_always_on` | `always_on`, `always_off` or `traceidratio`, each with or without `parentbased_` |
/// | `OTEL_PROPAGATORS` | `tracecontext` | `none` leaves out `traceparent` |
/// | `OTEL_BSP_SCHEDULE_DELAY` | 5000 | The time between exports |
/// | `OTEL_BSP_MAX_EXPORT_BATCH_SIZE` | 512 | The most spans in one export. A full batch is sent at once |
/// | `OTEL_BSP_MAX_QUEUE_SIZE` | 2048 | The most spans that wait for an export |
/// | `OTEL_ATTRIBUTE_COUNT_LIMIT`, `OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT` | 128, 2048 | The most attributes of a span, and the most characters of each. `OTEL_SPAN_ATTRIBUTE_…` overrides them |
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
    ///
    /// The layer exports the operator's work, and none of your program's other spans. The spans
    /// that exist only for traces have the level `TRACE`, and the targets `hearken_engine::trace`
    /// and `hearken_vault::trace`. A `max_level_*` feature of `tracing` would compile them out.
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
