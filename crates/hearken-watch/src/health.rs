//! The failure policy: when failures become a trouble, and how long to wait before a retry.
//!
//! | Cause | It is reported | Longest pause between tries |
//! |---|---|---|
//! | 401 or 403 | At once | 2 s |
//! | 404: the kind is not served | At once, unless all its handlers are `optional()` | 2 s |
//! | A connection error | If the first retry fails too | 2 s |
//! | 429, or another error status | If the first retry fails too | 4 s |
//! | A response that is too large or malformed | If the first retry fails too | 30 s |
//! | A stall | If the first retry stalls too, or a request has had no answer for 8 s | None |
//!
//! A `Retry-After` header lengthens any pause, up to 5 minutes. The status 410 means that the
//! server has forgotten the watch's place. That is routine: Hearken lists the objects again, and
//! handles what differs.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{Trouble, TroubleKind, Verb, failure::Failure};

pub(crate) struct Health {
    subject: Arc<str>,
    optional: bool,
    rng: fastrand::Rng,
    /// Failures since the last sign of health.
    failures: u32,
    trouble: Option<(Trouble, Proof)>,
}

/// Signs of health, weakest first. A trouble ends at a sign that its cause cannot fake, or else a
/// stream that opens and then fails each time would look healthy half of the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Proof {
    /// A request was accepted.
    Accepted,
    /// A watch has stayed open for a moment.
    Held,
    /// A watch ended on time.
    Completed,
    /// A watch delivered a change, or an audit found nothing missing.
    Delivered,
}

/// When to send a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wait {
    pub(crate) delay: Duration,
    /// Whether to wait for a turn among the siblings too, since they must be failing alike.
    pub(crate) shared: bool,
}

impl Health {
    pub(crate) fn new(subject: Arc<str>, optional: bool, seed: u64) -> Self {
        Self { subject, optional, rng: fastrand::Rng::with_seed(seed), failures: 0, trouble: None }
    }

    pub(crate) fn trouble(&self) -> Option<&Trouble> {
        self.trouble.as_ref().map(|(trouble, _)| trouble)
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub(crate) fn failed(
        &mut self,
        failure: &Failure,
        verb: Verb,
        until: Proof,
        now: Instant,
    ) -> Wait {
        use TroubleKind::*;
        self.failures = self.failures.saturating_add(1);
        let repeated = self.failures > 1;
        if repeated || matches!(failure.kind, Unauthorized | Forbidden | NotFound) {
            self.raise(failure, verb, until, now);
        }
        let delay = match failure.kind {
            // It has been waited for already.
            Stalled => Duration::ZERO,
            Throttled | Server { .. } | Behind => {
                self.backoff(self.failures, Duration::from_secs(4))
            }
            // These tries are costly, and the next answer is unlikely to differ.
            TooLarge | Malformed => self.backoff(self.failures, Duration::from_secs(30)),
            Unauthorized | Forbidden | NotFound | Network => {
                self.backoff(self.failures, Duration::from_millis(1750))
            }
        };
        // The first retry is each stream's own, so that each learns that it is in trouble.
        let shared = repeated && matches!(failure.kind, Unauthorized | Network);
        Wait { delay: delay.max(failure.retry_after), shared }
    }

    /// Doubles from 100 ms up to `cap`, less up to a third of jitter.
    pub(crate) fn backoff(&mut self, attempt: u32, cap: Duration) -> Duration {
        let full = Duration::from_millis(50 << attempt.min(16)).min(cap);
        full.mul_f64(1.0 - self.rng.f64() / 3.0)
    }

    pub(crate) fn raise(&mut self, failure: &Failure, verb: Verb, until: Proof, now: Instant) {
        let class = |kind| match kind {
            TroubleKind::Unauthorized | TroubleKind::Forbidden => 0,
            TroubleKind::NotFound => 1,
            _ => 2,
        };
        let ongoing = self.trouble().filter(|trouble| class(trouble.kind) == class(failure.kind));
        let trouble = Trouble {
            kind: failure.kind,
            verb,
            since: ongoing.map_or(now, |trouble| trouble.since),
            quiet: self.optional && failure.kind == TroubleKind::NotFound,
            subject: Arc::clone(&self.subject),
            detail: failure.detail.clone(),
        };
        self.trouble = Some((trouble, until));
    }

    pub(crate) fn proved(&mut self, proof: Proof) {
        self.trouble.take_if(|(_, until)| *until <= proof);
        if proof >= Proof::Completed {
            self.failures = 0;
        }
    }

    /// A list page came. That says nothing about the right to watch.
    pub(crate) fn listed(&mut self) {
        self.trouble.take_if(|(trouble, _)| trouble.verb == Verb::List);
        self.forgive();
    }

    /// The failures so far were healed, so the next one is a first again.
    pub(crate) fn forgive(&mut self) {
        self.failures = 0;
    }
}
