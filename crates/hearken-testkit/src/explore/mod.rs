//! Explores what an operator does after a crash, on a stale view, and when it has missed a change.

mod launcher;
mod live;
mod model;
mod report;
mod run;
mod search;
mod settings;
mod task;

use std::{env, fmt, thread, time::Duration};

use futures::{FutureExt as _, future::LocalBoxFuture};

pub use self::{launcher::Launcher, report::Report, run::Run};
use self::{
    settings::{PLAN_VARIABLE, Settings},
    task::Function,
};
use crate::{ControlPlane, StandIn, error::Result};

/// A search for an operator's bugs, from [`ControlPlane::explore`]. Await it.
///
/// It fails with the text of each failure that it has found, and otherwise gives a [`Report`].
///
/// Names and values that differ between the reference runs are *masked*, and the report lists them.
/// A masked value, such as a password, is not compared. But outside the metadata and the status, it
/// may not change more often than in the reference. `.mask("status.restarts")` leaves a field out
/// altogether.
///
/// Plans run side by side, each in a namespace of its own. A list or a watch of all namespaces
/// shows only that one. If the operator or the workload writes anywhere else, even a Lease, plans
/// run one at a time and see the whole cluster. Give such a test its own `ControlPlane::start()`.
/// They also run one at a time if two operators cannot run at once, as when they listen on one
/// port.
///
/// The kit collects garbage itself, and deletes a killed operator's Leases so that the next need
/// not wait. Events and Leases are not compared.
#[must_use = "an exploration does nothing until it is awaited"]
pub struct Exploration<'a> {
    plane: &'a ControlPlane,
    settings: Settings,
}

impl ControlPlane {
    /// Runs `workload` against `operator` twice undisturbed, as the *reference*, and then once for
    /// each *plan*: a crash at one write, a stale view of one kind, or a missed change. Each run
    /// must come to the same states as the reference.
    ///
    /// The workload creates, edits and deletes objects through [`Run::client`]. It must make the
    /// same writes in the same order each time. Each of them returns when the operator has come to
    /// rest. The kit then deletes what the workload has created. Install your CRDs first.
    ///
    /// ```no_run
    /// use std::{error::Error, process::Command};
    ///
    /// use hearken_testkit::{ControlPlane, Launcher, Run};
    /// use k8s_openapi::api::core::v1::ConfigMap;
    /// use kube::Api;
    ///
    /// async fn workload(run: Run) -> Result<(), kube::Error> {
    ///     let mut map = ConfigMap::default();
    ///     map.metadata.name = Some("shop".into());
    ///     Api::default_namespaced(run.client()).create(&Default::default(), &map).await?;
    ///     Ok(())
    /// }
    ///
    /// async fn survives_crashes() -> Result<(), Box<dyn Error>> {
    ///     let operator = Launcher::process(|_| Command::new("./operator"));
    ///     println!("{}", ControlPlane::shared().await?.explore(operator, workload).await?);
    ///     Ok(())
    /// }
    /// ```
    pub fn explore<F, E>(
        &self,
        operator: Launcher,
        workload: impl Fn(Run) -> F + Send + Sync + 'static,
    ) -> Exploration<'_>
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: fmt::Display + 'static,
    {
        let settings = Settings {
            operator,
            workload: Function::new(workload),
            checks: Vec::new(),
            stand_in: StandIn::ready(),
            masks: Vec::new(),
            kept: Vec::new(),
            quiet: Duration::from_millis(500),
            patience: Duration::from_secs(15),
            only: String::new(),
            skipped: Vec::new(),
            plans: None,
            time_budget: None,
            seed: 0,
            side_by_side: usize::MAX,
            // The test harness names each thread after its test.
            test: thread::current().name().filter(|name| *name != "main").map(Into::into),
        };
        Exploration { plane: self, settings }
    }
}

impl Exploration<'_> {
    /// Adds a check that must hold whenever the operator is at rest, in every run. It fails by an
    /// error or a panic, and is tried again for as long as the [`patience`](Self::patience).
    pub fn check<F, E>(
        mut self,
        name: impl Into<String>,
        check: impl Fn(Run) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: fmt::Display + 'static,
    {
        self.settings.checks.push((name.into(), Function::new(check)));
        self
    }

    /// Replaces [`StandIn::ready`], as to fail some workloads.
    pub fn stand_in(mut self, stand_in: StandIn) -> Self {
        self.settings.stand_in = stand_in;
        self
    }

    /// Leaves a field and all below it out of the comparison, on every object. Write its path as a
    /// failure does, such as `status.restarts`.
    pub fn mask(mut self, path: impl Into<String>) -> Self {
        self.settings.masks.push(path.into());
        self
    }

    /// Allows objects of a kind, such as `persistentvolumeclaims`, to outlive their owner.
    pub fn keep(mut self, plural: impl Into<String>) -> Self {
        self.settings.kept.push(plural.into());
        self
    }

    /// Tries a sample of at most this many plans. By default it tries all.
    pub fn plans(mut self, count: usize) -> Self {
        self.settings.plans = Some(count);
        self
    }

    /// Tries a sample of the plans, and starts none later than this after the first.
    pub fn time_budget(mut self, budget: Duration) -> Self {
        self.settings.time_budget = Some(budget);
        self
    }

    /// Picks another sample. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = seed;
        self
    }

    /// Tries only the plans whose id begins so: `crash`, `stale`, `missed`, or a whole id. The
    /// variable `HEARKEN_PLAN` overrides it.
    pub fn only(mut self, prefix: impl Into<String>) -> Self {
        self.settings.only = prefix.into();
        self
    }

    /// Leaves out the plans whose id begins so, such as one whose failure you accept.
    pub fn skip(mut self, prefix: impl Into<String>) -> Self {
        self.settings.skipped.push(prefix.into());
        self
    }

    /// Sets how long the operator must be silent to count as at rest: 500 ms by default.
    pub fn quiet_period(mut self, period: Duration) -> Self {
        self.settings.quiet = period;
        self
    }

    /// Sets how long the operator may leave a wrong state unchanged: 15 s by default. It must be
    /// longer than the operator waits before a retry.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.settings.patience = patience;
        self
    }

    /// Limits how many plans run at once. The default
    /// is four for each core, among all explorations on the control plane.
    pub fn side_by_side(mut self, runs: usize) -> Self {
        self.settings.side_by_side = runs;
        self
    }
}

impl<'a> IntoFuture for Exploration<'a> {
    type Output = Result<Report>;
    type IntoFuture = LocalBoxFuture<'a, Result<Report>>;

    fn into_future(mut self) -> Self::IntoFuture {
        if let Ok(only) = env::var(PLAN_VARIABLE) {
            self.settings.only = only;
        }
        search::explore(self.plane, self.settings).boxed_local()
    }
}

impl fmt::Debug for Exploration<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exploration").finish_non_exhaustive()
    }
}
