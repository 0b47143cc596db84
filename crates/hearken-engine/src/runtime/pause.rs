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
        // A call is not over until its result is written, and its hook for giving up follows that.
        let objects = self.work.lock(|state| state.turns.len() + state.scheduler.unwritten());
        objects + self.daemons.child_count()
    }
}
