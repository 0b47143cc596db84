//! What a request tells its connection, so that a busy one is not closed.

use tokio::time::Instant;

/// What a connection is doing. Until a handler runs, it is waiting for its client.
#[derive(Clone, Copy)]
pub(super) enum Activity {
    New(Instant),
    Handling,
    Idle(Instant),
}
