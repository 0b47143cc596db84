//! Pausing and resuming the whole engine.

use super::Runtime;

impl Runtime {
    /// `pause` says why no work may start, or that it may again.
    pub(crate) fn set_pause(&self, pause: Option<String>) {
        let now = self.clock.now();
        self.work.replan(|state| {
            match pause {
                Some(_) => state.scheduler.pause(now),
                None => state.scheduler.resume(now),
            }
            state.pause = pause;
        });
    }

    pub(crate) fn running(&self) -> usize {
        self.work.lock(|state| state.turns.len()) + self.daemons.child_count()
    }
}
