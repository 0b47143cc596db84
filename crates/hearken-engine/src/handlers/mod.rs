//! The typed builders that users describe handlers with. Types are erased here, once.

mod builder;
mod caching;
mod callback;
pub mod cause;
mod changes;
mod future;
mod reconcile;
mod recurring;

pub use builder::Handler;
pub use caching::{Cache, Index};
pub use callback::Callback;
pub(crate) use callback::{Body, Function, Spec};
pub use changes::{Create, Delete, Field, Leave, RawEvent, Resume, Update};
pub use future::HandlerFuture;
pub use reconcile::{Action, Reconcile};
pub use recurring::{Daemon, Timer};

/// A list of handlers. It is a plain value: build it anywhere, and add it with `on`.
pub type Registry = hearken_registry::Registry<Callback>;

/// A type that handlers can receive: any kube-rs resource that can be deserialized.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes resource",
    note = "handlers take the whole object, such as `Widget`, not its spec"
)]
pub trait Watchable:
    kube_core::Resource<Scope: 'static> + serde::de::DeserializeOwned + Send + Sync + 'static
{
}

#[diagnostic::do_not_recommend]
impl<K> Watchable for K where
    K: kube_core::Resource<Scope: 'static> + serde::de::DeserializeOwned + Send + Sync + 'static
{
}
