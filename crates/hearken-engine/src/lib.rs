//! Carries out the decisions of `hearken-registry` against a cluster: caches, the queue, writes,
//! finalizers, timers, daemons and Events.
//!
//! It knows nothing of where credentials come from, how ownership is agreed, or command lines.
//! Most programs use it through the `hearken` crate, which adds those.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use hearken_engine::{Context, Create, Engine, Registry, Result};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! async fn greet(_: Arc<ConfigMap>, cx: Context) -> Result<()> {
//!     cx.info("Greeted", "hello");
//!     Ok(())
//! }
//!
//! # async fn run(client: kube::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let registry = Registry::new().on(Create::<ConfigMap>::new("greet", greet));
//! let (tasks, _handle) = Engine::new("greeter.example.com", registry).start(client)?;
//! tasks.run(tokio::signal::ctrl_c()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! An object travels through the modules in this order: `plan` decides what is watched and feeds
//! what arrives to `caches` and to `work`, which queues it, asks the registry, calls `handlers`
//! with a `context`, and writes through `cluster`. `report` tells the world how that is going.
//! `survey` answers questions about an engine without starting it.

mod caches;
mod cluster;
mod context;
mod core;
mod engine;
mod error;
mod handlers;
mod name;
mod plan;
mod report;
mod settings;
mod survey;
mod work;

pub use caches::{Lookup, Store};
pub use context::{
    Condition, Context, EventType, Live, PostedEvent, Shared, StopReason, TestContext,
};
pub use engine::{Engine, Handle, SetupError};
pub use error::{Error, Result, ResultExt};
pub use handlers::{
    Action, Cache, Callback, Create, Daemon, Delete, Field, Handler, HandlerFuture, Index, Leave,
    RawEvent, Reconcile, Registry, Resume, Timer, Update, Watchable, cause,
};
pub use plan::Namespaces;
pub use report::{AccessError, Check};
pub use settings::{EventLevel, Settings};
// What the facade's commands are made of.
#[doc(hidden)]
pub use survey::{ObjectPlan, PlannedCall, Rights, Survey};
pub use survey::{Right, SurveyError};
pub use work::Ownership;
