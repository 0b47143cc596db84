//! When to renew credentials that expire.
//!
//! Halfway is best, as it leaves time to try again. But many plugins keep a cache of their own, and
//! hand out the same token until shortly before it expires, or until it has.

// The expiry is the earliest of the plugin's or function's, the JWT's and the certificate's.

use std::time::Duration;

use crate::limits::{COSTLY_LOGIN_GAP_CAP, LATE_RENEWAL, RENEWAL_GAP};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Timing {
    #[default]
    Halfway,
    Late,
    AtExpiry,
}

impl Timing {
    /// After a renewal that brought no later expiry.
    pub(super) fn later(self) -> Self {
        match self {
            Self::Halfway => Self::Late,
            Self::Late | Self::AtExpiry => Self::AtExpiry,
        }
    }

    /// For new credentials. Requests are refused while expired ones are renewed, so each token gets
    /// one earlier try, whatever became of the last.
    pub(super) fn afresh(self) -> Self {
        match self {
            Self::Halfway => Self::Halfway,
            Self::Late | Self::AtExpiry => Self::Late,
        }
    }

    pub(super) fn delay(self, lifetime: Duration) -> Duration {
        let delay = match self {
            // Expired on arrival. A clock may be wrong, so the server decides.
            _ if lifetime.is_zero() => COSTLY_LOGIN_GAP_CAP,
            Self::Halfway => lifetime / 2,
            Self::Late => lifetime - LATE_RENEWAL.min(lifetime / 2),
            Self::AtExpiry => lifetime,
        };
        delay.max(RENEWAL_GAP)
    }
}
