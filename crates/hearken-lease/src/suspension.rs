//! Tells that the machine has slept, as a laptop does when its lid is closed.
//!
//! The monotonic clock may stand still meanwhile, so that a holder would wake up believing in a
//! Lease that it lost long ago. The wall clock goes on. One that is merely set forward looks the
//! same, and costs the work under way but is never unsafe.

use std::sync::atomic::{AtomicI64, Ordering};

use tokio::time::Instant;

use crate::clock::Clock;

/// Above the usual corrections of a clock, and below the default time that cancelled work is given.
const SHORTEST_MS: i64 = 2000;

#[derive(Debug)]
pub(crate) struct Suspension {
    clock: Clock,
    origin: Instant,
    /// The wall clock's lead when the elector last looked.
    known_lead: AtomicI64,
}

impl Suspension {
    pub(crate) fn new(clock: Clock) -> Self {
        let known_lead = clock.now().as_millisecond().into();
        Self { clock, origin: Instant::now(), known_lead }
    }

    /// Whether there has been one that the elector has yet to [`notice`](Self::notice).
    pub(crate) fn is_unnoticed(&self) -> bool {
        self.is_jump(self.lead())
    }

    /// Calls `react` if there has been one, and only then counts it as noticed.
    pub(crate) fn notice(&self, react: impl FnOnce()) {
        let lead = self.lead();
        if self.is_jump(lead) {
            react();
        }
        self.known_lead.store(lead, Ordering::Release);
    }

    /// Makes it look as if the wall clock had run on alone.
    #[cfg(test)]
    pub(crate) fn imitate(&self, ms: i64) {
        self.known_lead.fetch_sub(ms, Ordering::Release);
    }

    /// How far the wall clock is ahead of the monotonic one, in milliseconds.
    fn lead(&self) -> i64 {
        self.clock.now().as_millisecond() - self.origin.elapsed().as_millis() as i64
    }

    fn is_jump(&self, lead: i64) -> bool {
        lead - self.known_lead.load(Ordering::Acquire) >= SHORTEST_MS
    }
}
