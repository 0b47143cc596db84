//! One operator process, wired as the `hearken` crate wires it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hearken_engine::{Engine, Handle, Namespaces, Settings};
use hearken_lease::{Elector, Worker};
use hearken_registry::{AnnotationStorage, Storage as _};
use hearken_supervisor::{BoxError, Child, Restart, Stop, Supervisor};
use kube_core::ApiResource;
use tokio::{sync::oneshot, task::JoinSet};

use crate::{
    Operator, Rule, handlers,
    link::Link,
    oracle,
    widget::{NAMES, NAMESPACE, OPERATOR, Widget},
};

/// The Lease duration and the renew deadline are shorter than by default, and renewals are rarer:
/// they are most of what a run with replicas costs.
const LEASE_SECONDS: [u64; 3] = [12, 9, 3];

pub(crate) struct Process {
    pub(crate) engine: Handle,
    pub(crate) takes_over: bool,
    link: Link,
    ownership: Option<hearken_lease::Ownership>,
    tasks: hearken_supervisor::Handle,
    metrics: prometheus_client::registry::Registry,
    stop: Option<oneshot::Sender<()>>,
    root: JoinSet<()>,
}

impl Process {
    pub(crate) fn start(
        operator: &Arc<Operator>,
        link: Link,
        takes_over: bool,
    ) -> Result<Self, BoxError> {
        let (client, mut settings) = (link.client(), Settings::default());
        if operator.is_narrow {
            (settings.workers, settings.page_size) = (1, 1);
        }
        let (budget, now) = (settings.budget(), link.world.lock().wall_clock());
        let mut engine = Engine::new(OPERATOR, handlers::registry(operator, &link))
            .settings(settings)
            .budget(budget.clone())
            .start_time(now);
        if operator.all_namespaces {
            engine = engine.namespaces(Namespaces::all());
        }
        if operator.in_status[link.process % 2] {
            let widgets = ApiResource::erase::<Widget>(&());
            engine = engine.storage(AnnotationStorage::new(OPERATOR).in_status(&widgets));
        }
        let [duration, deadline, retry] = LEASE_SECONDS.map(Duration::from_secs);
        let elector = operator.shards.map(|shards| {
            let builder = Elector::builder(client.clone(), NAMESPACE, OPERATOR).shards(shards);
            let builder = builder.identity_prefix(format!("p{}", link.process)).budget(&budget);
            let builder = if takes_over { builder.take_over() } else { builder };
            builder.start_time(now).timings(duration, deadline, retry).build()
        });
        let elector = elector.transpose()?;
        let ownership = elector.as_ref().map(Elector::ownership);
        match &ownership {
            Some(ownership) => engine = engine.ownership(Arc::new(Leases(ownership.clone()))),
            None => link.world.lock().begin_term(link.process, 0, NAMES.into()),
        }

        let (engine_tasks, engine) = engine.start(client)?;
        let mut tree = Supervisor::new("operator").child(engine_tasks);
        if let Some(elector) = elector {
            tree = tree.child(elect(elector, engine.clone(), link.clone()));
        }
        let mut metrics = prometheus_client::registry::Registry::default();
        engine.register_metrics(&mut metrics);
        let (tasks, (stop, stopped), mut root) =
            (tree.handle(), oneshot::channel(), JoinSet::new());
        let Link { world, process } = link.clone();
        root.spawn(async move {
            let ended = tree.run(stopped).await;
            let mut world = world.lock();
            world.trace(format_args!("p{process} exits"));
            world.end_process(process, false);
            if let Some(violation) = oracle::unreleased(&world, process) {
                world.violate(violation);
            }
            if let Err(error) = ended {
                world.violate(Rule::Tasks.broken(format!("p{process} ended with: {error}")));
            }
        });
        Ok(Self { engine, takes_over, link, ownership, tasks, metrics, stop: Some(stop), root })
    }

    pub(crate) fn id(&self) -> usize {
        self.link.process
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.link.world.lock().network.is_alive(self.id())
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop.is_none()
    }

    /// Whether it is a second process that takes over, which is not ready until the first stops.
    pub(crate) fn awaits_its_turn(&self) -> bool {
        self.takes_over && self.ownership.iter().any(|it| it.status().taken_over_by.is_some())
    }

    /// Why `/readyz` would fail.
    pub(crate) fn problem(&self) -> Option<String> {
        let lease = self.ownership.as_ref().map(hearken_lease::Ownership::status);
        let lease = lease.filter(|status| !status.is_ready());
        let stopping = self.is_stopping().then(|| "it is shutting down".to_owned());
        stopping
            .or_else(|| self.engine.checks().into_iter().find_map(|check| check.problem))
            .or_else(|| lease.map(|status| format!("lease: {:?}", status.trouble.map(|t| t.kind))))
    }

    pub(crate) fn metrics(&self) -> String {
        let mut text = String::new();
        let _infallible = prometheus_client::encoding::text::encode(&mut text, &self.metrics);
        text
    }

    /// A supervisor would otherwise hide the engine's own panics.
    pub(crate) fn check_tasks(&self) {
        let tasks = self.tasks.health().into_iter();
        for task in tasks.filter(|task| task.restarts > 0 && !task.path.contains("/daemons/")) {
            let problem = format!("task {} of p{} was restarted", task.path, self.id());
            self.link.world.lock().violate(Rule::Tasks.broken(problem));
        }
    }

    pub(crate) fn stop(&mut self) {
        self.check_tasks();
        self.stop = None;
    }

    pub(crate) async fn exited(mut self) {
        self.root.join_next().await;
    }

    /// The world stops listening first, so nothing that runs as the tasks are dropped counts.
    pub(crate) fn crash(self) {
        self.check_tasks();
        self.link.world.lock().end_process(self.id(), true);
    }
}

fn elect(elector: Elector, engine: Handle, link: Link) -> Child {
    let run = move |stop: Stop| {
        let (elector, engine, link) = (elector.clone(), engine.clone(), link.clone());
        let shards = Shards { engine, link, ownership: elector.ownership(), stop: stop.clone() };
        async move {
            elector.run(&shards, stop).await;
            Ok::<(), Infallible>(())
        }
    };
    Child::new("leases", run).restart(Restart::Always)
}

struct Leases(hearken_lease::Ownership);

impl hearken_engine::Ownership for Leases {
    fn shard_of(&self, namespace: Option<&str>, name: &str) -> u32 {
        self.0.shard_of(namespace, name)
    }

    fn holds(&self, shard: u32) -> bool {
        self.0.holds(shard)
    }
}

struct Shards {
    engine: Handle,
    link: Link,
    ownership: hearken_lease::Ownership,
    stop: Stop,
}

impl Worker for Shards {
    fn acquired(&self, shard: u32) {
        let names = NAMES
            .into_iter()
            .filter(|name| self.ownership.shard_of(Some(NAMESPACE), name) == shard);
        let mut world = self.link.world.lock();
        if world.network.is_alive(self.link.process) {
            world.begin_term(self.link.process, shard, names.collect());
        }
        drop(world);
        self.engine.acquired(shard);
    }

    async fn drain(&self, shard: u32) {
        self.engine.give_up(shard, &self.stop).await;
    }

    fn lost(&self, shard: u32) {
        self.engine.lost(shard);
        self.link.world.lock().end_terms(self.link.process, Some(shard), false);
    }

    async fn ended(&self, shard: u32) {
        self.engine.ended(shard).await;
    }

    fn deaf_to(&self) -> Vec<String> {
        self.engine.deaf_to()
    }
}
