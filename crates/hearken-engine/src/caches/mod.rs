//! What is kept of objects for the sake of other objects: stores, indexes and relations.

mod index;
mod referrers;
mod relation;
mod store;

use hearken_registry::Object;
use hearken_watch::RawObject;
pub(crate) use index::IndexSink;
pub use index::Lookup;
pub(crate) use referrers::Referrers;
pub(crate) use relation::{Channel, Relation, Target, owner_label};
pub use store::Store;
pub(crate) use store::StoreSink;

use crate::{Result, Shared, name::Name};

/// Takes in every version of the objects that match, as the watch delivers it.
pub(crate) trait Sink: Send + Sync {
    /// After an error the last good version stays: an unreadable object is not a deleted one.
    /// Gives the objects to wake.
    fn apply(&self, name: &Name, raw: &RawObject, object: &Object) -> Result<Vec<Target>>;

    /// Gives the objects to wake.
    fn remove(&self, name: &Name) -> Vec<Target>;

    /// The objects that it holds something of.
    fn names(&self) -> Vec<Name>;

    /// Puts what handlers read where they will look for it.
    fn publish(&self, _id: &str, _shared: &Shared) {}

    /// Whether handlers read it, and so must wait until it is filled.
    fn is_read(&self) -> bool {
        true
    }
}
