//! The worker that an elector directs.

use crate::Pausable;

/// Whatever does the work. For each shard the calls go `acquired`, perhaps `drain`, then `lost`.
///
/// They run in the task that renews the Leases, so none may block.
pub trait Worker: Sync {
    /// Work on `shard` may begin. Another replica may have been writing until a moment ago.
    fn acquired(&self, shard: u32);

    /// Start nothing new on `shard`, and complete once what is under way has finished.
    ///
    /// The shard stays held and renewed meanwhile. The future is dropped at the
    /// [drain timeout](crate::ElectorBuilder::drain_timeout), or if the shard is lost first.
    fn drain(&self, shard: u32) -> impl Future<Output = ()> + Send;

    /// Cancel whatever is left on `shard`, at once. It follows a completed drain too.
    ///
    /// [`Ownership::holds`](crate::Ownership::holds) is already false.
    fn lost(&self, shard: u32);

    /// Completes once the work that `lost` has just cancelled can no longer run. The Lease is not
    /// released before. By default that is at once.
    fn ended(&self, _shard: u32) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }

    /// The names of the watches that this worker needs, and that are not working. It is asked twice a
    /// second, and by default there are none.
    ///
    /// A replica hands its shards to another that lacks only some of these, or none. So name only
    /// watches that every replica has, whether it holds a shard or not.
    fn deaf_to(&self) -> Vec<String> {
        Vec::new()
    }

    /// What to tell of a [`Pause`](crate::Pause), which it hears of before it acquires any shard.
    /// Shards are held and handed over as usual meanwhile. By default the worker ignores a pause,
    /// and so does not confirm it.
    fn pausable(&self) -> Option<&dyn Pausable> {
        None
    }
}
