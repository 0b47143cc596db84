use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

/// A running count of the traffic that one fault has hit.
///
/// A test that asserts on it cannot pass because its fault missed.
#[derive(Clone, Debug, Default)]
pub struct Impact {
    counts: Arc<Counts>,
}

#[derive(Debug, Default)]
struct Counts {
    connections: AtomicUsize,
    bytes: AtomicUsize,
}

impl Impact {
    /// The connections that the fault froze, cut, refused or delayed.
    pub fn connections(&self) -> usize {
        self.counts.connections.load(SeqCst)
    }

    /// The bytes that a [`TcpProxy`](crate::TcpProxy) lost, held or delayed, in both directions.
    pub fn bytes(&self) -> usize {
        self.counts.bytes.load(SeqCst)
    }

    pub(crate) fn add_connections(&self, count: usize) {
        self.counts.connections.fetch_add(count, SeqCst);
    }

    pub(crate) fn add_bytes(&self, count: usize) {
        self.counts.bytes.fetch_add(count, SeqCst);
    }
}
