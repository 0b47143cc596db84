//! The worker that an elector directs.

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
}
