//! The pure decision on what follows a child's exit.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// When a child is started again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// Whenever it ends unasked, even with `Ok`.
    Always,
    /// After an error or a panic.
    #[default]
    OnFailure,
    /// Never. A failure escalates, unless the child is marked [`never_escalate`](crate::Child::never_escalate).
    Never,
}

/// The wait before a restart: from 100 ms to 10 s by default.
///
/// It doubles with each restart, and starts over after a run as long as the longest wait. Jitter
/// takes up to a quarter off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// Waits from `first` up to `longest`. No wait is under 1 ms, so that nothing loops hot.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        Self { first, longest: longest.max(first) }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(10))
    }
}

/// How often one child may restart before it escalates: 5 times in any 60 s by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    restarts: usize,
    within: Duration,
}

impl Budget {
    /// Allows `restarts` in any period of length `within`.
    pub const fn new(restarts: usize, within: Duration) -> Self {
        Self { restarts, within }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(5, Duration::from_secs(60))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) restart: Restart,
    pub(crate) backoff: Backoff,
    pub(crate) budget: Budget,
    pub(crate) escalates: bool,
    pub(crate) repeatable: bool,
}

impl Policy {
    pub(crate) fn may_restart(&self) -> bool {
        self.repeatable && self.restart != Restart::Never
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Finished,
    Failed,
    Fatal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    RestartAt(Instant),
    Escalate,
    Done,
}

/// One child's restart history.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// The exits that were granted a restart within the budget's period.
    recent: VecDeque<Instant>,
    doublings: u32,
}

impl History {
    pub(crate) fn on_exit(
        &mut self,
        policy: &Policy,
        exit: Exit,
        started: Instant,
        now: Instant,
        jitter: u8,
    ) -> Verdict {
        if exit == Exit::Finished && policy.restart != Restart::Always {
            return Verdict::Done;
        }
        if exit == Exit::Fatal || !policy.may_restart() {
            return if policy.escalates { Verdict::Escalate } else { Verdict::Done };
        }
        if policy.escalates && !self.spend(policy.budget, now) {
            return Verdict::Escalate;
        }
        let Backoff { first, longest } = policy.backoff;
        if now.saturating_duration_since(started) >= longest {
            self.doublings = 0;
        }
        let wait = first.saturating_mul(2u32.saturating_pow(self.doublings)).min(longest);
        self.doublings = self.doublings.saturating_add(1);
        Verdict::RestartAt(after(now, wait - wait / 1024 * u32::from(jitter)))
    }

    fn spend(&mut self, budget: Budget, now: Instant) -> bool {
        while self.recent.front().is_some_and(|&at| now - at >= budget.within) {
            self.recent.pop_front();
        }
        let allowed = self.recent.len() < budget.restarts;
        if allowed {
            self.recent.push_back(now);
        }
        allowed
    }
}

/// `now + wait`, where a wait such as `Duration::MAX` means "never" and does not overflow.
pub(crate) fn after(now: Instant, wait: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 86_400);
    now + wait.min(THIRTY_YEARS)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn policy(budget: Budget, escalates: bool) -> Policy {
        let backoff = Backoff::new(10 * MS, 500 * MS);
        Policy { restart: Restart::OnFailure, backoff, budget, escalates, repeatable: true }
    }

    #[test]
    fn waits_double_to_the_cap_and_start_over_after_a_long_run() {
        let (policy, now) = (policy(Budget::default(), false), Instant::now());
        let mut history = History::default();
        let waits = [0, 0, 0, 0, 0, 0, 0, 499, 500].map(|ran| {
            match history.on_exit(&policy, Exit::Failed, now, now + ran * MS, 0) {
                Verdict::RestartAt(at) => (at - now - ran * MS).as_millis(),
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(waits, [10, 20, 40, 80, 160, 320, 500, 500, 10]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn escalates_exactly_when_the_budget_is_spent(
            restarts in 0usize..6,
            within in 1u32..3000,
            escalates: bool,
            runs in prop::collection::vec((0u32..800, any::<u8>()), 1..80),
        ) {
            let policy = policy(Budget::new(restarts, within * MS), escalates);
            let (mut history, mut started) = (History::default(), Instant::now());
            let mut granted: Vec<Instant> = Vec::new();
            for (ran, jitter) in runs {
                let now = started + ran * MS;
                let used = granted.iter().filter(|&&at| now - at < within * MS).count();
                let verdict = history.on_exit(&policy, Exit::Failed, started, now, jitter);
                prop_assert_eq!(verdict == Verdict::Escalate, escalates && used >= restarts);
                prop_assert!(history.recent.len() <= restarts);
                let Verdict::RestartAt(at) = verdict else { break };
                prop_assert!((7 * MS..=500 * MS).contains(&(at - now)));
                granted.push(now);
                started = at;
            }
        }
    }
}
