//! The numbers that the engine runs on.

use std::time::Duration;

use hearken_watch::ListStrategy;

/// Limits and timings. The defaults suit most operators.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How many objects are handled at once. 32.
    pub workers: usize,
    /// Work that takes longer than this frees its worker and moves to the slow pool. 5 s.
    pub slow_after: Duration,
    /// The size of the slow pool. When it is full, slow work keeps its worker. 1,024.
    pub slow_workers: usize,
    /// A call is cancelled after this long, unless its handler has its own timeout. 5 minutes.
    pub call_timeout: Duration,
    /// The operator is not ready while owed work has waited this long, for a worker or for the
    /// API server. 10 s.
    ///
    /// Whether a failed write counts depends on its cause:
    ///
    /// | Cause | The operator is not ready |
    /// |---|---|
    /// | A missing right | At once |
    /// | The network, 429, 502, 503, or no answer | After `queue_alarm` |
    /// | An unexplained 500 or 504 | After `queue_alarm`, if ten objects of a kind fail or no write to that kind succeeds |
    /// | A webhook, a policy or validation | After `queue_alarm`, if the same one refuses ten objects of a kind |
    /// | The object's size | Never |
    pub queue_alarm: Duration,
    /// The operator ends with an error once it has been locked out for this long. 60 s.
    pub access_deadline: Duration,
    /// Which Kubernetes Events are posted. All of them.
    pub events: EventLevel,
    /// Watch renewals per second, over all streams. 1.
    pub watch_rate: f64,
    /// The shortest that a watch request lasts. 5 s.
    pub min_watch_window: Duration,
    /// The longest that a watch request lasts, whatever the rate. 60 s.
    pub max_watch_window: Duration,
    /// The time between comparisons of each watch with the cluster. 10 minutes.
    pub audit_interval: Option<Duration>,
    /// Objects in one page of a list. 500.
    pub page_size: u32,
    /// How existing objects are read. In pages.
    pub list_strategy: ListStrategy,
    /// The connections to another cluster are closed once nothing has used it for this long.
    /// 2 minutes.
    pub cluster_idle: Duration,
}

/// Which Kubernetes Events are posted. A successful call never posts one by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum EventLevel {
    /// None, so no right to create them is needed.
    Off,
    /// Failures, and [`Context::warn`](crate::Context::warn).
    Warning,
    /// Also [`Context::info`](crate::Context::info).
    Normal,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: 32,
            slow_after: Duration::from_secs(5),
            slow_workers: 1024,
            call_timeout: Duration::from_secs(300),
            queue_alarm: Duration::from_secs(10),
            access_deadline: Duration::from_secs(60),
            events: EventLevel::Normal,
            watch_rate: 1.0,
            min_watch_window: Duration::from_secs(5),
            max_watch_window: Duration::from_secs(60),
            audit_interval: Some(Duration::from_secs(600)),
            page_size: 500,
            list_strategy: ListStrategy::Paged,
            cluster_idle: Duration::from_secs(120),
        }
    }
}

impl Settings {
    pub(crate) fn mistakes(&self) -> impl Iterator<Item = String> {
        const MOST: usize = 1_000_000;
        let rules = [
            ((1..=MOST).contains(&self.workers), "workers must be from 1 to 1,000,000"),
            (self.slow_workers <= MOST, "slow_workers must be at most 1,000,000"),
            (!self.call_timeout.is_zero(), "call_timeout must be longer than zero"),
            (self.watch_rate > 0.0, "watch_rate must be above zero"),
            (
                self.min_watch_window <= self.max_watch_window,
                "min_watch_window must not exceed max_watch_window",
            ),
            (self.page_size > 0, "page_size must be at least 1"),
        ];
        rules.into_iter().filter(|(kept, _)| !kept).map(|(_, rule)| format!("settings: {rule}"))
    }
}
