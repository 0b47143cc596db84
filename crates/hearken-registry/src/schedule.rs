//! When timers tick.

use std::time::Duration;

use jiff::Timestamp;

/// When a recurring handler runs. With nothing set, it runs once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// The pause between the end of one call and the start of the next.
    pub interval: Option<Duration>,
    /// Counts the interval from start to start instead. Missed ticks are dropped.
    pub sharp: bool,
    /// Runs only once the object has not changed for this long.
    pub idle: Option<Duration>,
    /// The wait before the first call.
    pub initial_delay: Duration,
}

impl Schedule {
    /// The tick after the one that was `due` and `ended`.
    pub(crate) fn next(&self, due: Timestamp, ended: Timestamp) -> Option<Timestamp> {
        let interval = self.interval?;
        if !self.sharp {
            return Some(after(ended, interval));
        }
        let into_tick = elapsed(due, ended).as_nanos().checked_rem(interval.as_nanos())?;
        Some(after(ended, interval - Duration::from_nanos_u128(into_tick)))
    }

    pub(crate) fn mistake(&self) -> Option<&'static str> {
        match self.interval {
            Some(Duration::ZERO) => Some("its interval must be longer than zero"),
            None if self.sharp => Some("a sharp timer needs an interval"),
            _ => None,
        }
    }
}

/// `time + wait`, where a wait past the end of time means never.
pub(crate) fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

pub(crate) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}
