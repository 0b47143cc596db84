//! One Kubernetes list-and-watch stream that proves it is alive.
//!
//! Every watch request is short, and the server ending it on time is the heartbeat that the
//! protocol lacks. A stream that misses its beat resumes on a new connection, without a relist.
//! A cheap consistent read shows that the server reaches its storage, and how far a busy stream lags.
//! The stream never ends and has no error items: what goes wrong is told by its [`Monitor`].
//!
//! This crate works over any [`kube_client::Client`]. It knows nothing of credentials or
//! handlers, and spawns no task: it makes progress only while [`Events`] is polled.
//! [`ExternalWatch`] gives the same events and monitor for a stream of your own.
//!
//! ```no_run
//! use futures::StreamExt;
//! use hearken_watch::{Event, Watch};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! # async fn run(client: kube::Client) {
//! let (mut events, monitor) =
//!     Watch::of::<ConfigMap>(client).namespace("shop").labels("tier=web").start();
//! while let Some(event) = events.next().await {
//!     match event {
//!         Event::Applied { object, .. } => match object.decode::<ConfigMap>() {
//!             Ok(map) => println!("{} holds {:?}", object.name(), map.data),
//!             Err(error) => eprintln!("{error}"),
//!         },
//!         Event::Synced => println!("current as of {:?}", monitor.status().proven_at),
//!         other => println!("{other:?}"),
//!     }
//! }
//! # }
//! ```

mod budget;
mod compact;
mod countdown;
mod cursor;
mod decode;
mod driver;
mod echo;
mod event;
mod external;
mod failure;
mod health;
mod monitor;
mod object;
mod settings;
mod signal;
#[cfg(test)]
mod simulation;
mod stock;
mod table;
mod trouble;
mod version;
mod watch;
mod wire;

pub use budget::Budget;
pub use decode::DecodeError;
pub use event::{Event, Events};
pub use external::{Checkpoint, Checkpoints, ExternalWatch, Message};
pub use monitor::{Counters, Monitor, Status};
pub use object::RawObject;
pub use settings::ListStrategy;
pub use stock::{from_watcher, into_watcher};
pub use trouble::{Trouble, TroubleKind, Verb};
pub use version::compare_versions;
pub use watch::Watch;
#[cfg(fuzzing)]
pub use wire::fuzzing;
