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
//! The folders `object`, `schedule`, `deps`, `children` and `topology` decide, and do no I/O.
//! `runtime` carries out what they decide, through `cluster`, `cache`, `handler` and `report`.
//! `inspect` answers questions about an engine without starting it.

mod cache;
mod children;
mod cluster;
mod deps;
mod engine;
mod handle;
mod handler;
mod inspect;
mod model;
mod object;
mod report;
mod runtime;
mod schedule;
mod testing;
mod topology;

pub use cache::{Lookup, Shared, Store, Watchable};
pub use engine::Engine;
pub use handle::Handle;
pub use handler::{
    Action, Cache, Callback, Child, Children, Cluster, Context, Create, Daemon, Delete, Deletion,
    Field, Handler, HandlerFuture, Index, Leave, Live, RawEvent, Reconcile, Registry, Resume,
    SetupError, Timer, Update, cause,
};
pub use inspect::{
    Escalation, InspectError, Inspector, ObjectPlan, ObjectState, ObjectStatus, PlannedCall,
    Release, Released, Right, Rights,
};
pub use inspect::{Migration, OldVersion};
pub use model::{
    Condition, Error, EventLevel, EventType, Namespaces, Redaction, Result, ResultExt, Settings,
    StopReason,
};
pub use report::{AccessError, Check};
pub use runtime::Ownership;
pub use testing::{PostedEvent, TestCluster, TestContext};
