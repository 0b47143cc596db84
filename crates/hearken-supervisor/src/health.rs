//! What can be seen of a child from outside.

/// One child, as [`Handle::health`](crate::Handle::health) saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChildHealth {
    /// The names from the handle's supervisor down to this child, joined with `/`.
    pub path: String,
    /// What it is doing.
    pub state: State,
    /// How often it has been started again.
    pub restarts: u64,
    /// Its last failure, with the causes. A restart does not clear it.
    pub last_error: Option<String>,
}

/// What a child is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It has not been started yet.
    Pending,
    /// It is running.
    Running,
    /// It is waiting to be started again.
    Restarting,
    /// It has been asked to stop.
    Stopping,
    /// Its supervisor stopped it.
    Stopped,
    /// It returned `Ok` unasked.
    Finished,
    /// It failed and will not be restarted.
    Failed,
}
