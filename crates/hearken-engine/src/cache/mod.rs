//! What is kept for handlers to read: stores, indexes and shared values.

mod index;
mod shared;
mod store;
mod values;

use hearken_registry::Object;
use hearken_watch::RawObject;
pub(crate) use index::IndexSink;
pub use index::Lookup;
pub use shared::Shared;
pub use store::Store;
pub(crate) use store::StoreSink;
pub(crate) use values::Values;

use crate::model::{Name, Result};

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

/// Takes in every version of the objects that match, as the watch delivers it.
pub(crate) trait Sink: Send + Sync {
    /// After an error the last good version stays: an unreadable object is not a deleted one.
    fn apply(&self, name: &Name, raw: &RawObject, object: &Object) -> Result<()>;

    fn remove(&self, name: &Name);

    /// The objects that it holds something of.
    fn names(&self) -> Vec<Name>;

    /// Puts what handlers read where they will look for it.
    fn publish(&self, id: &str, shared: &Values);
}
