//! What the user's code sees: the typed builders that describe handlers, and the [`Context`] that a
//! call is given. Types are erased here, once. A context reaches the engine only through [`Host`].

mod builder;
mod caching;
mod callback;
pub mod cause;
mod changes;
mod clusters;
mod context;
mod future;
mod reconcile;
mod recurring;
mod relation;
mod setup;

pub use builder::Handler;
pub use caching::{Cache, Index};
pub use callback::{Action, Callback, Registry};
pub(crate) use callback::{Body, Function, Spec};
pub use changes::{Create, Delete, Field, Leave, RawEvent, Resume, Update};
pub use context::{Child, Children, Cluster, Context, Deletion, Live};
pub(crate) use context::{Flush, Host, Inner, Related, Signal, UNDECLARED_CLUSTERS};
pub use future::HandlerFuture;
pub use reconcile::Reconcile;
pub use recurring::{Daemon, Timer};
pub(crate) use relation::Relation;
pub use setup::SetupError;
pub(crate) use setup::{Link, Setup};
