//! Telling a call to wind up, and why.

use tokio::sync::SetOnce;

/// Why a call should wind up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StopReason {
    /// The object is being deleted, or is gone.
    Deleted,
    /// The object no longer matches the handler's filters.
    Left,
    /// The object was paused.
    Paused,
    /// Another replica is taking the object over.
    HandOver,
    /// The operator is shutting down.
    Shutdown,
}

/// The first reason that is given stands.
#[derive(Debug, Default)]
pub(crate) struct Signal(SetOnce<StopReason>);

impl Signal {
    pub(crate) fn raise(&self, reason: StopReason) {
        let _already_raised = self.0.set(reason);
    }

    pub(crate) fn reason(&self) -> Option<StopReason> {
        self.0.get().copied()
    }

    pub(crate) async fn wait(&self) -> StopReason {
        *self.0.wait().await
    }
}
