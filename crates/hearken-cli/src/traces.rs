//! The export of traces, or what stands for it without the feature `opentelemetry`.

#[cfg(feature = "opentelemetry")]
pub(crate) use hearken_otel::Traces;

/// Exports nothing, and says so to whoever asks for an export.
#[cfg(not(feature = "opentelemetry"))]
#[derive(Debug)]
pub(crate) struct Traces(Vec<String>);

#[cfg(not(feature = "opentelemetry"))]
impl Traces {
    pub(crate) fn from_env() -> Self {
        let names = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];
        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let warning = |name| format!("{name} is ignored: Hearken's feature `opentelemetry` is off");
        Self(names.into_iter().filter(is_set).map(warning).collect())
    }

    pub(crate) fn warnings(&self) -> &[String] {
        &self.0
    }

    pub(crate) fn layer(&self) -> Option<tracing_subscriber::layer::Identity> {
        None
    }

    pub(crate) fn finish(&self) {}
}
