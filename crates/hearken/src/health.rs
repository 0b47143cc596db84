//! Gathers the checks and metrics of a running operator's tasks and parts.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, OnceLock, PoisonError, RwLock, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use hearken_supervisor::{Child, ChildHealth, State};
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use crate::metrics::Encoder;

/// A check's name, and what is wrong if anything is.
pub(crate) type Finding = (String, Option<String>);

/// A part beside the engine, with one readiness check and some metrics.
pub(crate) trait Part: Send + Sync {
    fn not_ready(&self) -> Option<String>;
    fn encode(&self, metrics: &mut Encoder<'_>) -> fmt::Result;
}

pub(crate) struct Health {
    tasks: hearken_supervisor::Handle,
    serving: AtomicBool,
    /// By the names of their checks.
    parts: RwLock<BTreeMap<&'static str, Box<dyn Part>>>,
    pub(crate) engine: OnceLock<hearken_engine::Handle>,
}

impl Health {
    pub(crate) fn new(tasks: hearken_supervisor::Handle) -> Self {
        Self { tasks, serving: false.into(), parts: RwLock::default(), engine: OnceLock::new() }
    }

    pub(crate) fn add_task(&self, task: impl Into<Child>) {
        let _shutting_down = self.tasks.add(task);
    }

    pub(crate) fn add_part(&self, check: &'static str, part: impl Part + 'static) {
        self.parts.write().unwrap_or_else(PoisonError::into_inner).insert(check, Box::new(part));
    }

    pub(crate) fn set_serving(&self, serving: bool) {
        self.serving.store(serving, Relaxed);
    }

    /// All tasks but daemons, which belong to objects and have no bound.
    fn tasks(&self) -> impl Iterator<Item = ChildHealth> {
        let all = self.tasks.health().into_iter().filter_map(|mut task| {
            task.path = task.path.split_once('/')?.1.to_owned();
            Some(task)
        });
        all.filter(|task| !task.path.starts_with("engine/daemons/"))
    }

    /// A task in one of `states` is a problem.
    pub(crate) fn task_findings(&self, states: &[State]) -> impl Iterator<Item = Finding> {
        self.tasks().map(|task| {
            let cause = task.last_error.unwrap_or_else(|| "it ended".to_owned());
            (format!("task/{}", task.path), states.contains(&task.state).then_some(cause))
        })
    }

    pub(crate) fn readiness(&self) -> Vec<Finding> {
        let phase = if self.engine.get().is_some() { "shutting down" } else { "starting" };
        let mut all =
            vec![("serving".to_owned(), (!self.serving.load(Relaxed)).then(|| phase.to_owned()))];
        let parts = self.parts.read().unwrap_or_else(PoisonError::into_inner);
        all.extend(parts.iter().map(|(check, part)| ((*check).to_owned(), part.not_ready())));
        let engine = self.engine.get().into_iter().flat_map(hearken_engine::Handle::checks);
        all.extend(engine.map(|check| (check.name, check.problem)));
        all.extend(self.task_findings(&[State::Restarting, State::Failed]));
        all
    }

    pub(crate) fn register_metrics(self: &Arc<Self>, registry: &mut Registry) {
        let scrape = Box::new(Scrape(Arc::downgrade(self)));
        registry.sub_registry_with_prefix("hearken").register_collector(scrape);
    }
}

/// Weak, because the user's registry may outlive the operator, and the vault's tasks must not.
#[derive(Debug)]
struct Scrape(Weak<Health>);

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(health) = self.0.upgrade() else { return Ok(()) };
        let mut metrics = Encoder(encoder);

        let mut failing: BTreeMap<String, i64> = BTreeMap::new();
        for (name, problem) in health.readiness() {
            let group = name.split('/').next().unwrap_or_default().to_owned();
            *failing.entry(group).or_default() += i64::from(problem.is_some());
        }
        let ready = failing.values().all(|count| *count == 0);
        metrics.gauge("ready", "Whether every built-in readiness check passes", ready.into())?;
        let failing = failing.into_iter().map(|(group, count)| (group, ConstGauge::new(count)));
        metrics.family("checks_failing", "Readiness checks that fail", "check", failing)?;

        let restarts = health.tasks().map(|task| (task.path, ConstCounter::new(task.restarts)));
        metrics.family("task_restarts", "Restarts of supervised tasks", "task", restarts)?;
        #[cfg(feature = "cli")]
        metrics.counter(
            "log_lines_dropped",
            "Log lines that were dropped because standard error was not read in time",
            hearken_cli::dropped_log_lines(),
        )?;
        let parts = health.parts.read().unwrap_or_else(PoisonError::into_inner);
        parts.values().try_for_each(|part| part.encode(&mut metrics))
    }
}
