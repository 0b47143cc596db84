//! The wall clock, which gives the timestamps in a Lease. It is never compared with another's.

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    System,
    /// It showed `start` at `origin`, and advances as tokio's clock does.
    Virtual {
        start: Timestamp,
        origin: Instant,
    },
}

impl Clock {
    pub(crate) fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Virtual { start, origin } => {
                start.checked_add(origin.elapsed()).unwrap_or(Timestamp::MAX)
            }
        }
    }
}
