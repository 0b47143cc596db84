//! Which spans are exported, whatever the log's level.

use hearken_engine::Redaction;
use tracing::{Level, Metadata, Subscriber, level_filters::LevelFilter, subscriber::Interest};
use tracing_subscriber::{
    layer::{Context, Filter},
    registry::LookupSpan,
};

pub(crate) const ENGINE: &str = "hearken_engine::trace";
const VAULT: &str = "hearken_vault::trace";
/// Where a client that was not made by a vault has the spans of its requests.
const KUBE: &str = "kube_client::client::builder";

/// Passes what the engine says for traces, and the spans within its work. Log events stay out.
pub(crate) struct Work;

fn interest(metadata: &Metadata<'_>) -> Interest {
    match metadata.target() {
        ENGINE => Interest::always(),
        _ if !metadata.is_span() => Interest::never(),
        VAULT | KUBE => Interest::sometimes(),
        _ if *metadata.level() <= Level::INFO => Interest::sometimes(),
        _ => Interest::never(),
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Filter<S> for Work {
    fn enabled(&self, metadata: &Metadata<'_>, cx: &Context<'_, S>) -> bool {
        let interest = interest(metadata);
        // Work is what is in an exported span, or in a call. A daemon's call has no such span, as it
        // may run for months, so each span within it begins a trace.
        let is_in_work = || cx.lookup_current().is_some() || Redaction::current().is_some();
        interest.is_always() || (interest.is_sometimes() && is_in_work())
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        interest(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::TRACE)
    }
}
