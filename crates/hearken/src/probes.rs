//! `/livez`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, PoisonError},
};

use hearken_probe::{Check, Endpoint};
use hearken_supervisor::{Child, Restart, State};
use prometheus_client::encoding::text;
use serde::Serialize;

use crate::{
    Operator, Result, RunError,
    health::{Finding, Health},
    operator::Metrics,
};

impl Operator {
    /// Serves `/livez`, `/readyz` and `/metrics` at an address such as `http://0.0.0.0:8080`, and
    /// liveness at its path too. `--liveness` overrides it.
    pub fn probes(mut self, endpoint: Endpoint) -> Self {
        self.probes.endpoint = Some(endpoint);
        self
    }

    /// Serves `/explain/KIND/NAMESPACE/NAME` beside the probes, as `--explain` does. It shows
    /// names and handlers' errors to anybody who can reach the port.
    pub fn serve_explanations(mut self) -> Self {
        self.probes.explain = true;
        self
    }

    /// Adds your own check to `/livez`. Fail it only for what a restart cures. The value that it
    /// returns shows with `?verbose`.
    pub fn liveness_check<F, Fut, T>(mut self, name: impl Into<String>, check: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T>> + Send + 'static,
        T: Serialize,
    {
        self.probes.checks = self.probes.checks.liveness_check(name, check);
        self
    }

    /// Adds your own check to `/readyz`. The value that it returns shows with `?verbose`.
    ///
    /// It runs on every request, and fails on an error, on a panic, or after 3 s. So does a
    /// liveness check.
    pub fn readiness_check<F, Fut, T>(mut self, name: impl Into<String>, check: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T>> + Send + 'static,
        T: Serialize,
    {
        self.probes.checks = self.probes.checks.readiness_check(name, check);
        self
    }

    /// Only a run can make it: `manifests` supplies a port itself.
    pub(crate) fn probe_mistake(&self) -> Option<String> {
        let unserved = self.probes.explain && self.probes.endpoint.is_none();
        unserved.then(|| "explanations need a port: give --liveness, or call `probes`".to_owned())
    }

    pub(crate) async fn start_probes(&mut self, health: &Arc<Health>) -> Result<(), RunError> {
        let options = std::mem::take(&mut self.probes);
        let Some(endpoint) = options.endpoint else { return Ok(()) };
        let (live, ready) = (Arc::clone(health), Arc::clone(health));
        let metrics = Arc::clone(&self.metrics);
        let mut probes = (options.checks.metrics(move || render(&metrics)))
            .liveness(move || live.task_findings(&[State::Failed]).map(check).collect())
            .readiness(move || ready.readiness().into_iter().map(check).collect());
        if options.explain {
            let health = Arc::clone(health);
            probes = probes.explain(move |target| explain(Arc::clone(&health), target));
        }
        let bound = probes.bind(&endpoint).await;
        let server = Arc::new(bound.map_err(|error| RunError::Listen { error: error.into() })?);
        tracing::info!(address = %server.local_addr(), "serving probes");
        let task = Child::new("probes", move |stop| {
            let server = Arc::clone(&server);
            async move {
                server.run(stop).await;
                Ok::<(), Infallible>(())
            }
        });
        health.add_task(task.restart(Restart::Always));
        Ok(())
    }
}

fn render(metrics: &Metrics) -> Result<String, fmt::Error> {
    let mut body = String::new();
    text::encode(&mut body, &metrics.read().unwrap_or_else(PoisonError::into_inner))?;
    Ok(body)
}

/// Why there is no explanation is an explanation too.
async fn explain(health: Arc<Health>, target: String) -> Option<String> {
    let Some(engine) = health.engine.get() else {
        return Some("the operator is still starting\n".to_owned());
    };
    Some(engine.explain(&target).await.unwrap_or_else(|error| format!("{error}\n")))
}

fn check((name, problem): Finding) -> Check {
    match problem {
        Some(cause) => Check::failed(name, cause),
        None => Check::ok(name),
    }
}
