//! How the collector has answered lately, for the log and for the end of the program.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The longest that the end of the program waits for an answer.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Contact {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// When the request that is under way was sent.
    asked_at: Option<Instant>,
    is_failing: bool,
    is_flushed: bool,
}

impl Contact {
    pub(crate) fn asked(&self) {
        self.state.lock().asked_at = Some(Instant::now());
    }

    /// Logs only a change, since a collector may be gone for days.
    pub(crate) fn answered(&self, problem: Option<String>) {
        let mut state = self.state.lock();
        state.asked_at = None;
        match (std::mem::replace(&mut state.is_failing, problem.is_some()), problem) {
            (false, Some(error)) => tracing::warn!(error, "cannot export traces"),
            (true, None) => tracing::info!("traces are exported again"),
            _ => {}
        }
        self.changed.notify_all();
    }

    pub(crate) fn flushed(&self) {
        self.state.lock().is_flushed = true;
        self.changed.notify_all();
    }

    /// Waits until the last spans are [flushed](Self::flushed), unless the collector fails or is slow.
    pub(crate) fn wait_for_flush(&self) {
        let mut state = self.state.lock();
        let deadline = state.asked_at.unwrap_or_else(Instant::now) + PATIENCE;
        self.changed.wait_while_until(&mut state, |it| !it.is_flushed && !it.is_failing, deadline);
    }
}
