//! The parts of a running operator that have something to say about its health.

use std::sync::{
    OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use hearken_supervisor::{Child, ChildHealth, State};
use hearken_vault::{TroubleKind, Vault};

/// A check's name, and what is wrong if anything is.
pub(crate) type Finding = (String, Option<String>);

pub(crate) struct Vitals {
    tasks: hearken_supervisor::Handle,
    serving: AtomicBool,
    pub(crate) vault: OnceLock<Vault>,
    pub(crate) engine: OnceLock<hearken_engine::Handle>,
    #[cfg(feature = "lease")]
    pub(crate) ownership: OnceLock<hearken_lease::Ownership>,
    #[cfg(feature = "webhook")]
    pub(crate) webhooks: OnceLock<hearken_webhook::Server>,
}

impl Vitals {
    pub(crate) fn new(tasks: hearken_supervisor::Handle) -> Self {
        Self {
            tasks,
            serving: AtomicBool::new(false),
            vault: OnceLock::new(),
            engine: OnceLock::new(),
            #[cfg(feature = "lease")]
            ownership: OnceLock::new(),
            #[cfg(feature = "webhook")]
            webhooks: OnceLock::new(),
        }
    }

    pub(crate) fn add(&self, task: impl Into<Child>) {
        let _shutting_down = self.tasks.add(task);
    }

    pub(crate) fn set_serving(&self, serving: bool) {
        self.serving.store(serving, Relaxed);
    }

    /// All tasks but daemons, which belong to objects and have no bound.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = ChildHealth> {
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
        all.extend(self.vault.get().map(|vault| {
            // With any other trouble, the credentials in use may well still work.
            let rejected =
                vault.status().trouble.filter(|trouble| trouble.kind == TroubleKind::Unauthorized);
            ("credentials".to_owned(), rejected.map(|trouble| trouble.to_string()))
        }));
        let engine = self.engine.get().into_iter().flat_map(hearken_engine::Handle::checks);
        all.extend(engine.map(|check| (check.name, check.problem)));
        #[cfg(feature = "lease")]
        all.extend(self.ownership.get().map(|ownership| {
            let status = ownership.status();
            let unread = (!status.synced).then(|| "the Leases have not been read yet".to_owned());
            ("lease".to_owned(), status.trouble.map(|trouble| trouble.to_string()).or(unread))
        }));
        #[cfg(feature = "webhook")]
        all.extend(
            self.webhooks.get().map(|server| ("webhook".to_owned(), server.status().not_ready)),
        );
        all.extend(self.task_findings(&[State::Restarting, State::Failed]));
        all
    }
}
