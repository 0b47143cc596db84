//! `/livez`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, PoisonError},
};

use hearken_probe::{Check, Endpoint, Probes};
use hearken_supervisor::{Child, Restart, State};
use prometheus_client::encoding::text;
use serde::Serialize;

use crate::{
    Operator, Result, RunError,
    operator::Metrics,
    vitals::{Finding, Vitals},
};

#[derive(Default)]
pub(crate) struct ProbeServer {
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) explain: bool,
    probes: Probes,
}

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
        self.probes.probes = self.probes.probes.liveness_check(name, check);
        self
    }

    /// Adds your own check to `/readyz`. The value that it returns shows with `?verbose`.
    pub fn readiness_check<F, Fut, T>(mut self, name: impl Into<String>, check: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T>> + Send + 'static,
        T: Serialize,
    {
        self.probes.probes = self.probes.probes.readiness_check(name, check);
        self
    }
}

impl ProbeServer {
    /// Only a run can make it: `manifests` supplies a port itself.
    pub(crate) fn mistake(&self) -> Option<String> {
        let unserved = self.explain && self.endpoint.is_none();
        unserved.then(|| "explanations need a port: give --liveness, or call `probes`".to_owned())
    }

    pub(crate) async fn start(
        self,
        vitals: &Arc<Vitals>,
        metrics: &Metrics,
    ) -> Result<(), RunError> {
        let Some(endpoint) = self.endpoint else { return Ok(()) };
        let (live, ready) = (Arc::clone(vitals), Arc::clone(vitals));
        let metrics = Arc::clone(metrics);
        let mut probes = (self.probes.metrics(move || render(&metrics)))
            .liveness(move || live.task_findings(&[State::Failed]).map(check).collect())
            .readiness(move || ready.readiness().into_iter().map(check).collect());
        if self.explain {
            let vitals = Arc::clone(vitals);
            probes = probes.explain(move |target| explain(Arc::clone(&vitals), target));
        }
        let server = Arc::new(
            probes
                .bind(&endpoint)
                .await
                .map_err(|error| RunError::Listen { error: error.into() })?,
        );
        tracing::info!(address = %server.local_addr(), "serving probes");
        let task = Child::new("probes", move |stop| {
            let server = Arc::clone(&server);
            async move {
                server.run(stop).await;
                Ok::<(), Infallible>(())
            }
        });
        vitals.add(task.restart(Restart::Always));
        Ok(())
    }
}

fn render(metrics: &Metrics) -> Result<String, fmt::Error> {
    let mut body = String::new();
    text::encode(&mut body, &metrics.read().unwrap_or_else(PoisonError::into_inner))?;
    Ok(body)
}

/// Why there is no explanation is an explanation too.
async fn explain(vitals: Arc<Vitals>, target: String) -> Option<String> {
    let Some(engine) = vitals.engine.get() else {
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
