//! The builder, which collects the closures to serve.

use std::{fmt, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::Serialize;

use crate::{Check, health::Health};

type Render = dyn Fn() -> Result<String, fmt::Error> + Send + Sync;
type Explain = dyn Fn(String) -> BoxFuture<'static, Option<String>> + Send + Sync;

/// What a [`Server`](crate::Server) answers. With nothing set, it is live and ready.
///
/// Closures are called for each request and must not block. If one panics, that answer fails.
#[derive(Clone)]
#[must_use = "nothing is served until it is bound"]
pub struct Probes {
    pub(crate) live: Health,
    pub(crate) ready: Health,
    pub(crate) metrics: Option<Arc<Render>>,
    pub(crate) explain: Option<Arc<Explain>>,
    pub(crate) timeout: Duration,
}

impl Probes {
    /// No checks, no metrics and no explanations.
    pub fn new() -> Self {
        Self {
            live: Health::new("livez"),
            ready: Health::new("readyz"),
            metrics: None,
            explain: None,
            timeout: Duration::from_secs(3),
        }
    }

    /// Adds a source of liveness checks, whose set may change between calls.
    pub fn liveness(mut self, checks: impl Fn() -> Vec<Check> + Send + Sync + 'static) -> Self {
        self.live.add_source(checks);
        self
    }

    /// Adds a source of readiness checks, whose set may change between calls.
    pub fn readiness(mut self, checks: impl Fn() -> Vec<Check> + Send + Sync + 'static) -> Self {
        self.ready.add_source(checks);
        self
    }

    /// Adds an async liveness check. A value other than `()` or `None` shows in verbose answers.
    ///
    /// The checks that a request selects run concurrently, each in its own task.
    pub fn liveness_check<F, Fut, T, E>(mut self, name: impl Into<String>, check: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize,
        E: fmt::Display,
    {
        self.live.add_handler(name.into(), check);
        self
    }

    /// Adds an async readiness check, like [`liveness_check`](Self::liveness_check).
    pub fn readiness_check<F, Fut, T, E>(mut self, name: impl Into<String>, check: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize,
        E: fmt::Display,
    {
        self.ready.add_handler(name.into(), check);
        self
    }

    /// Sets how long an async check or explanation may take before it is cancelled: 3 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Serves `/metrics` from a closure that renders OpenMetrics text, ending in `# EOF`.
    pub fn metrics(
        mut self,
        render: impl Fn() -> Result<String, fmt::Error> + Send + Sync + 'static,
    ) -> Self {
        self.metrics = Some(Arc::new(render));
        self
    }

    /// Serves `/explain/<rest>`. The closure gets `rest`, percent-decoded; `None` gives a 404.
    pub fn explain<F, Fut>(mut self, explain: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Option<String>> + Send + 'static,
    {
        self.explain = Some(Arc::new(move |rest| explain(rest).boxed()));
        self
    }
}

impl Default for Probes {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Probes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probes").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
