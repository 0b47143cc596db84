//! Logs, on standard error.

use std::{
    io::{IsTerminal as _, Write as _},
    process::ExitCode,
};

use clap::builder::BoolishValueParser;
use hearken_engine::Redaction;
use tracing::Level;
use tracing_subscriber::{
    EnvFilter, Layer, Registry, filter::LevelFilter, fmt::MakeWriter, prelude::*,
};

use crate::{
    stderr::{self, Stderr},
    traces::Traces,
};

/// kube's client logs a body that it cannot decode, which may be a Secret. The rest would only
/// describe frames, handshakes and batches.
const DEPENDENCIES: &str = "kube_client::client=error,h2=info,hyper_util=info,opentelemetry=warn,\
                            rustls=info,tower=info,ureq=info";
/// These are for traces alone.
const TRACED: &str = "hearken_engine::trace=off,hearken_vault::trace=off";

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken-logging")]
pub(crate) struct Logging {
    /// Also log each call and each retry
    #[arg(id = "hearken-verbose", short = 'v', long = "verbose")]
    #[arg(env = "HEARKEN_VERBOSE", value_parser = BoolishValueParser::new(), global = true)]
    verbose: bool,

    /// Log every detail, the program's own included
    #[arg(id = "hearken-debug", long = "debug")]
    #[arg(env = "HEARKEN_DEBUG", value_parser = BoolishValueParser::new(), global = true)]
    debug: bool,

    /// Log only warnings and errors
    #[arg(id = "hearken-quiet", short = 'q', long = "quiet")]
    #[arg(env = "HEARKEN_QUIET", value_parser = BoolishValueParser::new(), global = true)]
    quiet: bool,

    /// How to write logs
    #[arg(id = "hearken-log-format", long = "log-format")]
    #[arg(
        env = "HEARKEN_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        global = true
    )]
    log_format: Format,
}

impl Logging {
    /// Each flag, and whether it is in force.
    pub(crate) fn switches(&self) -> [(&'static str, bool); 4] {
        [
            ("--verbose", self.verbose),
            ("--debug", self.debug),
            ("--quiet", self.quiet),
            ("--log-format=json", self.log_format == Format::Json),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// A flag wins over `RUST_LOG`. A program that has set its own subscriber keeps it.
pub(crate) fn init(logging: &Logging, traces: Option<&Traces>) {
    let level = match logging {
        Logging { debug: true, .. } => "debug".to_owned(),
        Logging { verbose: true, .. } => "info,hearken_engine=debug".to_owned(),
        Logging { quiet: true, .. } => "warn".to_owned(),
        _ => std::env::var("RUST_LOG")
            .ok()
            .filter(|level| !level.is_empty())
            .unwrap_or_else(|| "info".into()),
    };
    let filter = EnvFilter::new(format!("{DEPENDENCIES},{TRACED},{level}"));
    let format = logging.log_format;
    stderr::start(move |count| {
        let unqueued =
            Registry::default().with(lines(format, std::io::stderr)).with(LevelFilter::WARN);
        tracing::subscriber::with_default(unqueued, || {
            tracing::warn!(
                count,
                "log lines were dropped here: standard error was not read in time"
            );
        });
    });
    let (lines, export) = (lines(format, || Stderr), traces.and_then(Traces::layer));
    let exports = export.is_some();
    let installed = match export {
        Some(export) => Registry::default().with(lines.with_filter(filter)).with(export).try_init(),
        // A filter on the whole subscriber costs less than one on a layer.
        None => Registry::default().with(lines).with(filter).try_init(),
    };
    if installed.is_ok() {
        std::panic::set_hook(Box::new(log_panic));
        traces.into_iter().flat_map(Traces::warnings).for_each(|text| tracing::warn!("{text}"));
    } else if exports && !tracing::span_enabled!(target: "hearken_engine::trace", Level::TRACE) {
        tracing::warn!(
            "the OTEL_* variables ask for traces, but this program's own subscriber takes none of \
             Hearken's: add the layer of `hearken::otel::Traces`, and filter each layer by itself"
        );
    }
}

fn lines<W>(format: Format, writer: W) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Reporting a closed standard error on it would panic, and again in the panic's own report.
    let logs = tracing_subscriber::fmt::layer().log_internal_errors(false).with_writer(writer);
    match format {
        Format::Text => logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => logs.json().flatten_event(true).with_current_span(false).boxed(),
    }
}

/// The engine reports a handler's panic itself, once it has taken any Secret's data out of it.
fn log_panic(panic: &std::panic::PanicHookInfo<'_>) {
    let span = tracing::Span::current();
    // Within a call the current span may be the user's own, or be off at this log level.
    let in_handler = Redaction::current().is_some()
        || span.metadata().is_some_and(|span| span.target().starts_with("hearken_engine"));
    let error = panic.payload_as_str().filter(|_| !in_handler);
    let trace = std::backtrace::Backtrace::capture();
    let captured = trace.status() == std::backtrace::BacktraceStatus::Captured;
    let (at, backtrace) =
        (panic.location().map(ToString::to_string), captured.then(|| trace.to_string()));
    tracing::error!(at, error, backtrace, "panic");
    if cfg!(panic = "abort") || !in_handler {
        // The process may not survive this one.
        stderr::flush();
    }
}

/// Says why the program ends, whatever the log level.
pub(crate) fn fatal(logging: &Logging, error: &str) -> ExitCode {
    match logging.log_format {
        Format::Json => tracing::error!(error, "the operator has ended"),
        Format::Text => drop(Stderr.write_all(format!("error: {error}\n").as_bytes())),
    }
    ExitCode::FAILURE
}
