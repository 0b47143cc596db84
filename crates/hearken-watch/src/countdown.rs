//! Deadlines that count only the time during which we were listening.

use std::time::Duration;

use tokio::time::Instant;

pub(crate) const TICK: Duration = Duration::from_millis(250);

/// Runs down one tick at a time, and each tick starts only when the last has been observed. A gap
/// of any length, from a slow consumer, a starved runtime or SIGSTOP, therefore costs one tick, and
/// whatever arrived meanwhile is read before the server is blamed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Countdown {
    next: Instant,
    left: Duration,
}

impl Countdown {
    pub(crate) fn new(start: Instant, length: Duration) -> Self {
        Self { next: start + TICK, left: length }
    }

    /// When to call [`expired`](Self::expired) next.
    pub(crate) fn next(&self) -> Instant {
        self.next
    }

    pub(crate) fn postpone(&mut self, time: Duration) {
        self.next += time;
    }

    pub(crate) fn expired(&mut self, now: Instant) -> bool {
        if now >= self.next {
            self.left = self.left.saturating_sub(TICK);
            self.next = now + TICK;
        }
        self.left.is_zero()
    }
}
