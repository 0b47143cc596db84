//! One period of owning one shard.

use kube_client::Client;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    cache::Values,
    cluster::{Connection, Fence},
    handler::Signal,
};

/// Says which replica may work on what. The engine learns of changes through its
/// [`Handle`](crate::Handle), and asks here at the moment that it acts.
pub trait Ownership: Send + Sync {
    /// The shard that an object belongs to.
    fn shard_of(&self, namespace: Option<&str>, name: &str) -> u32;

    /// Whether this replica owns the shard right now. It must not block.
    fn holds(&self, shard: u32) -> bool;

    /// The name of the replica that owns the shard, if it is known. It is only for explanations.
    fn holder(&self, _shard: u32) -> Option<String> {
        None
    }
}

pub(super) struct Term {
    pub(super) epoch: u64,
    /// Both refuse to write once the term is over.
    pub(super) connection: Connection,
    pub(super) client: Client,
    /// Whatever the user's code has made from that client.
    pub(super) values: Values,
    /// Raised when no more work should start.
    pub(super) closing: Signal,
    /// Cancelled when all work must end at once.
    pub(super) lost: CancellationToken,
    pub(super) work: TaskTracker,
    /// After a pause of the process, this knows that the term is over before any task does.
    pub(super) holds: Fence,
}
