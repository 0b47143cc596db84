//! The periods of the protocol.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timings {
    /// How long others leave an unchanged Lease alone.
    pub(crate) duration: Duration,
    /// How long the holder works after sending a renewal that succeeded.
    pub(crate) renew_deadline: Duration,
    pub(crate) retry: Duration,
    pub(crate) drain: Duration,
}

impl Timings {
    pub(crate) const LONGEST: Duration = Duration::from_secs(3600);

    /// The time that cancelled work has to wind down before another replica starts.
    pub(crate) fn margin(&self) -> Duration {
        self.duration - self.renew_deadline
    }

    /// How long one replica must hear less than another before work moves. By default a watch
    /// notices a fault, or its end, within this time.
    pub(crate) fn patience(&self) -> Duration {
        self.duration / 2
    }

    /// The [margin](Self::margin) in a stop, which has a deadline that the drain timeout is part of.
    pub(crate) fn last_margin(&self) -> Duration {
        self.margin().min(self.drain / 2)
    }

    /// By now a replica that was asked to hand over has done so, or its Lease has expired.
    pub(crate) fn hand_over(&self) -> Duration {
        self.duration.max(self.drain + self.margin()) + self.retry
    }

    /// Leaves room for two more tries after a renewal that hangs.
    pub(crate) fn request(&self) -> Duration {
        self.renew_deadline / 3
    }
}

/// The first three are client-go's.
impl Default for Timings {
    fn default() -> Self {
        let [duration, renew_deadline, retry, drain] = [15, 10, 2, 10].map(Duration::from_secs);
        Self { duration, renew_deadline, retry, drain }
    }
}
