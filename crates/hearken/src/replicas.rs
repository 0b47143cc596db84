//! Leader election and shards.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use hearken_engine::{Engine, Handle, SetupError};
use hearken_lease::{Elector, Pausable, Worker};
use hearken_registry::check_namespace;
use hearken_supervisor::{Child, Restart, Stop};
use hearken_watch::Budget;
use kube_client::Client;

use crate::{
    Operator,
    health::{Health, Part},
    metrics::Encoder,
    pause::Pausing,
};

impl Operator {
    /// Splits the objects into this many shards, up to 256, which the replicas share fairly.
    pub fn shards(mut self, shards: u32) -> Self {
        self.replicas.shards = Some(shards);
        self
    }

    /// Has the deployed replicas drain and stand by for as long as this process runs, as on a
    /// laptop. They take the work back when it stops, or a Lease duration after it is killed.
    ///
    /// It finds their Leases by itself, unless [`lease_namespace`](Self::lease_namespace) says where
    /// they are. It does all the work, whatever the number of shards, and serves no webhooks.
    ///
    /// Of two such processes, the second is not ready until the first stops. It waits for a replica
    /// of a release that lacks this feature, and names it: upgrade that, or scale it to zero.
    pub fn take_over(mut self) -> Self {
        self.replicas.take_over = true;
        self
    }

    /// Sets where the Leases live. By default that is the pod's namespace, else the first one
    /// that is served by name, else the client's default.
    pub fn lease_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.replicas.namespace = Some(namespace.into());
        self
    }

    /// Sets how long others wait for a silent holder of a Lease (15 s), how long a holder works
    /// without a renewal (10 s), and how often it renews (2 s). Each must be shorter than the one
    /// before.
    pub fn lease_timings(
        mut self,
        duration: Duration,
        renew_deadline: Duration,
        retry: Duration,
    ) -> Self {
        self.replicas.timings = Some([duration, renew_deadline, retry]);
        self
    }

    pub(crate) fn replica_mistakes(&self) -> Vec<String> {
        let replicas = &self.replicas;
        let mut mistakes = hearken_lease::mistakes_in(replicas.shards, replicas.timings);
        if self.standalone && replicas.shards.is_some() {
            mistakes.push("a standalone operator has no shards".to_owned());
        }
        if self.standalone && replicas.take_over {
            mistakes
                .push("a standalone operator holds no Lease, so it cannot take over".to_owned());
        }
        mistakes.extend(replicas.namespace.as_deref().and_then(|name| check_namespace(name).err()));
        mistakes
    }

    /// The namespace of this process's Leases.
    pub(crate) fn lease_home(&self, client: &Client) -> String {
        let namespace = self.replicas.namespace.clone().or_else(|| self.own_namespace());
        namespace.unwrap_or_else(|| client.default_namespace().to_owned())
    }

    /// Ties the engine to an elector, if it needs one.
    pub(crate) fn elect(
        &self,
        engine: Engine,
        client: &Client,
        budget: &Budget,
        on_stall: impl Fn() + Send + Sync + 'static,
    ) -> Result<(Engine, Option<Elector>), SetupError> {
        if !self.elects(&engine) {
            return Ok((engine, None));
        }
        let served = (!self.namespaces.is_all()).then(|| self.served(client));
        // The rest of a shutdown is for releasing the Leases, and for the user's own handlers.
        let drain = self.shutdown_timeout.min(Duration::from_secs(3600)) * 2 / 5;
        let mut builder = Elector::builder(client.clone(), self.lease_home(client), &self.name)
            .shards(self.replicas.shards.unwrap_or(1))
            .namespaces(served)
            .budget(budget)
            .drain_timeout(drain)
            .on_stall(on_stall);
        if let Some([duration, renew_deadline, retry]) = self.replicas.timings {
            builder = builder.timings(duration, renew_deadline, retry);
        }
        if self.replicas.take_over {
            builder = builder.take_over();
        }
        let elector = builder.build().map_err(SetupError::of)?;
        Ok((engine.ownership(Arc::new(Leases(elector.ownership()))), Some(elector)))
    }
}

pub(crate) fn start(elector: Option<Elector>, engine: &Handle, health: &Health) {
    let Some(elector) = elector else { return };
    health.add_part("lease", Leases(elector.ownership()));
    let (engine, pausing) = (engine.clone(), Pausing::report(engine, None, health));
    let task = Child::new("leases", move |stop| {
        let elector = elector.clone();
        let worker =
            Shards { engine: engine.clone(), pausing: pausing.clone(), stop: stop.clone() };
        async move {
            elector.run(&worker, stop).await;
            Ok::<(), Infallible>(())
        }
    });
    health.add_task(task.restart(Restart::Always));
}

struct Leases(hearken_lease::Ownership);

impl hearken_engine::Ownership for Leases {
    fn shard_of(&self, namespace: Option<&str>, name: &str) -> u32 {
        self.0.shard_of(namespace, name)
    }

    fn holds(&self, shard: u32) -> bool {
        self.0.holds(shard)
    }

    fn holder(&self, shard: u32) -> Option<String> {
        let status = self.0.status();
        match status.taken_over_by {
            Some(holder) => Some(format!("{holder} (--take-over)")),
            None => status.holders.into_iter().nth(shard as usize)?,
        }
    }
}

impl Part for Leases {
    fn not_ready(&self) -> Option<String> {
        self.0.status().not_ready()
    }

    fn encode(&self, metrics: &mut Encoder<'_>) -> fmt::Result {
        let status = self.0.status();
        metrics.gauge("shards_held", "Shards that this replica owns", status.held.len() as i64)?;
        let taken_over = status.taken_over_by.is_some().into();
        metrics.gauge(
            "taken_over",
            "Whether it stands by for a process with --take-over",
            taken_over,
        )?;
        metrics.counter("shard_transitions", "Shards gained and lost", status.transitions)
    }
}

struct Shards {
    engine: Handle,
    pausing: Pausing,
    stop: Stop,
}

impl Worker for Shards {
    fn acquired(&self, shard: u32) {
        self.engine.acquired(shard);
    }

    async fn drain(&self, shard: u32) {
        self.engine.give_up(shard, &self.stop).await;
    }

    fn lost(&self, shard: u32) {
        self.engine.lost(shard);
    }

    async fn ended(&self, shard: u32) {
        self.engine.ended(shard).await;
    }

    fn deaf_to(&self) -> Vec<String> {
        self.engine.deaf_to()
    }

    fn pausable(&self) -> Option<&dyn Pausable> {
        Some(&self.pausing)
    }
}
