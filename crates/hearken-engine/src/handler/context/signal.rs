//! Telling a call to wind up, and why.

use tokio::sync::SetOnce;

use crate::model::StopReason;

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
