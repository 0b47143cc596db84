//! The time that the pure folders are told.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use crate::model::{after, elapsed};

/// Wall-clock time, which stored state needs, that advances as the monotonic clock does: setting
/// the system's clock neither fires timers nor holds them back.
pub(super) struct Clock {
    wall: Timestamp,
    origin: Instant,
}

impl Clock {
    pub(super) fn start(wall: Timestamp) -> Self {
        Self { wall, origin: Instant::now() }
    }

    pub(super) fn now(&self) -> Timestamp {
        after(self.wall, self.origin.elapsed())
    }

    /// Sleeps until then, or for ever. Anything more than a year away is looked at again in a year.
    pub(super) async fn sleep_until(&self, at: Option<Timestamp>) {
        const YEAR: Duration = Duration::from_hours(365 * 24);
        match at {
            Some(at) => sleep_until(Instant::now() + elapsed(self.now(), at).min(YEAR)).await,
            None => std::future::pending().await,
        }
    }
}
