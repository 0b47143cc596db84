//! A framework for Kubernetes operators that never go silently deaf.
//!
//! Within seconds of a change in the cluster, either your handler has started on it, or the
//! operator says that it is behind, and why.
//!
//! ```no_run
//! use std::{process::ExitCode, sync::Arc};
//!
//! use hearken::{Context, Create, Operator, Result};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! #[tokio::main]
//! async fn main() -> ExitCode {
//!     Operator::new("greeter.example.com")
//!         .on(Create::<ConfigMap>::new("greet", greet).label("greet", "yes"))
//!         .main()
//!         .await
//! }
//!
//! async fn greet(_: Arc<ConfigMap>, cx: Context) -> Result<()> {
//!     cx.info("Greeted", "hello");
//!     Ok(())
//! }
//! ```
//!
//! Start at [`Operator`], [`Handler`] and [`Context`]. This crate only wires the others together,
//! and each of them is useful alone: [`supervisor`], [`vault`] and [`watch`].

#[cfg(feature = "cli")]
mod cli;
mod context;
mod credentials;
#[cfg(feature = "lease")]
mod deployed;
mod error;
mod health;
mod hooks;
mod lifecycle;
mod metrics;
mod operator;
#[cfg(feature = "lease")]
mod pause;
#[cfg(feature = "probe")]
mod probes;
#[cfg(feature = "lease")]
mod replicas;
mod run;
#[cfg(feature = "webhook")]
mod versions;
#[cfg(feature = "webhook")]
mod webhooks;

pub use context::OperatorContext;
pub use error::RunError;
#[cfg(feature = "cli")]
pub use hearken_cli::Args;
#[cfg(feature = "cli")]
pub use hearken_engine::Right;
pub use hearken_engine::{
    AccessError, Action, Cache, Callback, Child, Children, Cluster, Condition, Context, Create,
    Daemon, Delete, Deletion, Error, EventLevel, EventType, Field, Handler, HandlerFuture, Index,
    Leave, Live, Lookup, Namespaces, PostedEvent, RawEvent, Reconcile, Registry, Result, ResultExt,
    Resume, Settings, SetupError, StopReason, Store, TestCluster, TestContext, Timer, Update,
    Watchable, cause,
};
#[cfg(feature = "opentelemetry")]
pub use hearken_otel as otel;
#[cfg(feature = "probe")]
pub use hearken_probe::Endpoint;
pub use hearken_registry::{
    Cause, Difference, FieldPath, IntoFieldPath, Kind, Kopf, KopfPlace, Match, Old, PathError,
    Register,
};
#[cfg(feature = "webhook")]
pub use hearken_registry::{RoundTripError, Versions};
pub use hearken_supervisor as supervisor;
pub use hearken_vault as vault;
pub use hearken_watch as watch;
#[cfg(feature = "webhook")]
pub use hearken_webhook as webhook;
pub use kube_runtime::reflector::ObjectRef;
pub use operator::Operator;
/// The version that [`Operator::metrics`] takes a registry of.
pub use prometheus_client;
