//! A lab for end-to-end tests: an operator as a process, a real API server, and a fault.
//!
//! ```no_run
//! use hearken_tests::{Lab, Result};
//!
//! # async fn test() -> Result<()> {
//! let lab = Lab::builder().balancer().start().await?;
//! let operator = lab.operator().standalone().start().await?;
//!
//! lab.balancer().cut();
//! lab.widgets().create("a", 1).await?;
//! operator.called("create", "a", 1).await?;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Get a namespace, an identity and proxies | [`Lab`] |
//! | Create, edit, delete and await Widgets | [`Widgets`] |
//! | Run an operator, and read its calls, log and probes | [`Launch`], [`Process`] |
//! | Install it from its `manifests`, and test its RBAC | [`Lab::install`] |
//! | Run Helm, or promtool | [`Lab::helm`], [`Lab::promtool`] |
//! | Check that a fault is reported | [`Alarm`] |
//! | Change things unheard, and force a relist | [`Gap`] |
//! | Run real kopf | [`kopf`] |
//! | Wait for anything else | [`eventually`] |
//! | Write a scenario that is both a test and a timed drill | [`drill`] |
//! | Explore the children style or an example | [`explore`] |
//! | Strike an operator at random, and check its work | [`soak`] |
//!
//! Labs share a control plane, and with it the Widget CRD and all that is cluster-scoped. That is
//! why each operator is confined to its lab's namespace.

mod admission;
mod alarm;
pub mod drill;
pub mod explore;
mod gap;
mod install;
pub mod kopf;
mod lab;
mod manual;
mod process;
pub mod soak;
mod tools;
mod versions;
mod wait;
mod widget;

pub use admission::Obstacle;
pub use alarm::Alarm;
pub use anyhow::Result;
pub use gap::Gap;
pub use install::Installed;
pub use lab::{Lab, LabBuilder, full_lists};
pub use process::{Answer, Call, Launch, Metrics, Probes, Process, Signal, with_logs};
pub use versions::{loopback_webhooks, v2, widget_versions};
pub use wait::{PATIENCE, eventually, throughout, until};
pub use widget::{Widget, WidgetSpec, WidgetStatus, Widgets, open_crd, widget_crd};
