//! The policy that retries a handler.

use std::time::Duration;

use crate::{Outcome, Verdict};

/// How long a call may take, and what happens after it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// The delay after the first failure, which doubles with each further one. One second.
    pub min_delay: Duration,
    /// The longest delay. Five minutes.
    pub max_delay: Duration,
    /// Gives up after this many failed attempts. No limit by default.
    pub attempts: Option<u32>,
    /// Gives up on a failure this long after the first attempt. No limit by default.
    pub deadline: Option<Duration>,
    /// The limit for one call, if not the caller's default.
    pub timeout: Option<Duration>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            min_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(300),
            attempts: None,
            deadline: None,
            timeout: None,
        }
    }
}

impl Retry {
    /// What follows from an outcome, given the failures before it and the time since the first
    /// attempt. `entropy` is any number that differs between objects: it spreads their retries.
    pub(crate) fn judge(
        &self,
        outcome: &Outcome,
        failures: u32,
        spent: Duration,
        entropy: u64,
    ) -> Verdict {
        let overdue = self.deadline.is_some_and(|deadline| spent >= deadline);
        let exhausted = self.attempts.is_some_and(|limit| failures.saturating_add(1) >= limit);
        match outcome {
            Outcome::Done { .. } => Verdict::Done,
            Outcome::Permanent { .. } => Verdict::GiveUp,
            _ if overdue => Verdict::GiveUp,
            Outcome::Waiting { delay, .. } => Verdict::RetryIn(*delay),
            Outcome::Failed { .. } if exhausted => Verdict::GiveUp,
            Outcome::Failed { delay, .. } => {
                Verdict::RetryIn(delay.unwrap_or_else(|| self.backoff(failures, entropy)))
            }
            // Waiting as long again doubles the delay, with no count of failures.
            Outcome::Denied { delay, .. } => Verdict::RetryIn(
                delay.unwrap_or_else(|| self.limited(spent.max(self.min_delay), entropy)),
            ),
        }
    }

    /// The delay after one more failure than `failures`. Jitter, chosen by `entropy`, takes up to
    /// a fifth off, so that `max_delay` is a true limit.
    pub fn backoff(&self, failures: u32, entropy: u64) -> Duration {
        self.limited(self.min_delay.saturating_mul(1 << failures.min(31)), entropy)
    }

    fn limited(&self, delay: Duration, entropy: u64) -> Duration {
        let full = delay.min(self.max_delay);
        full - full / 1000 * u32::try_from(entropy % 200).unwrap_or_default()
    }

    pub(crate) fn mistake(&self) -> Option<&'static str> {
        if self.min_delay.is_zero() || self.min_delay > self.max_delay {
            Some("its backoff must start above zero and not above its maximum")
        } else if self.attempts == Some(0) {
            Some("it needs at least one attempt")
        } else if self.timeout == Some(Duration::ZERO) {
            Some("its timeout must be longer than zero")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn delays_double_up_to_the_limit_and_jitter_stays_below_it() {
        let delay = |failures, entropy| Retry::default().backoff(failures, entropy).as_millis();
        assert_eq!(
            [0, 1, 2, 9, u32::MAX].map(|n| delay(n, 0)),
            [1000, 2000, 4000, 300_000, 300_000]
        );
        assert_eq!(delay(0, 199), 801);
    }

    #[test]
    fn a_missing_right_backs_off_and_uses_up_time_but_not_attempts() {
        let retry = Retry { attempts: Some(1), deadline: Some(SECOND * 999), ..Retry::default() };
        let denied = Outcome::Denied { message: String::new(), delay: None };
        let [first, later, last] = [1, 40, 300].map(|seconds| Verdict::RetryIn(SECOND * seconds));
        assert_eq!(
            [0, 40, 900, 999].map(|spent| retry.judge(&denied, 1, SECOND * spent, 0)),
            [first, later, last, Verdict::GiveUp]
        );
    }

    #[test]
    fn waiting_uses_up_time_but_not_attempts() {
        let retry = Retry { attempts: Some(2), deadline: Some(SECOND * 60), ..Retry::default() };
        let waiting = Outcome::Waiting { message: String::new(), delay: SECOND };
        assert_eq!(retry.judge(&Outcome::failed(""), 0, SECOND, 0), Verdict::RetryIn(SECOND));
        assert_eq!(retry.judge(&Outcome::failed(""), 1, SECOND, 0), Verdict::GiveUp);
        assert_eq!(retry.judge(&waiting, 1, SECOND, 0), Verdict::RetryIn(SECOND));
        assert_eq!(retry.judge(&waiting, 0, SECOND * 60, 0), Verdict::GiveUp);
    }
}
