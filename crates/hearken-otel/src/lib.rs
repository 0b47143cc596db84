//! Exports an operator's spans over OTLP, as the standard `OTEL_*` variables say.
//!
//! The engine and the vault make plain `tracing` spans, and only this crate knows OpenTelemetry.
//! `Operator::main` sets it up. A program with a subscriber of its own adds the layer:
//!
//! ```no_run
//! use tracing_subscriber::{filter::LevelFilter, prelude::*};
//!
//! // Keep it until the operator has stopped.
//! let traces = hearken_otel::Traces::from_env();
//! tracing_subscriber::registry()
//!     .with(tracing_subscriber::fmt::layer().with_filter(LevelFilter::INFO))
//!     .with(traces.layer())
//!     .init();
//! traces.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
//! ```

mod collector;
mod contact;
mod filter;
mod processor;
mod settings;
mod tls;
mod traces;
mod variables;

pub use traces::Traces;
