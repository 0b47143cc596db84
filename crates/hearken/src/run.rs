//! Wires the parts into one tree of tasks, and runs it.

use std::{
    convert::Infallible,
    sync::{Arc, PoisonError},
};

use hearken_engine::{Engine, SetupError};
use hearken_supervisor::{Child, Fatal, Report, Stop, Supervisor};
use hearken_vault::Vault;

use crate::{
    Operator, OperatorContext, RunError, credentials::connect_to_other_cluster, health::Health,
};

impl Operator {
    /// Runs until `stop` completes, then shuts down and tells what did not stop cleanly. It reads
    /// no flags, sets up no logging, handles no signals and leaves no task behind.
    ///
    /// # Errors
    /// The operator could not start, or could not go on. It has shut down by then.
    pub async fn run(self, stop: impl IntoFuture) -> Result<Report, RunError> {
        self.run_then(stop, || {}).await
    }

    /// `run`, with a call as soon as a shutdown begins, whatever started it.
    pub(crate) async fn run_then(
        self,
        stop: impl IntoFuture,
        on_shutdown: impl FnOnce() + Send + 'static,
    ) -> Result<Report, RunError> {
        let ended = self.into_tree(on_shutdown).run(stop).await;
        let report = ended.as_ref().unwrap_or_else(|error| error.report());
        if !report.is_clean() {
            tracing::warn!(%report, "the shutdown was not clean");
        }
        Ok(ended?)
    }

    /// The operator as a child of your own [`Supervisor`]. It heals itself, so an error that gets
    /// as far as your tree ends it; [`RunError::from`] then tells which.
    pub fn into_child(self) -> Child {
        self.into_tree(|| {}).into()
    }

    /// Every mistake in the set-up outside its engine.
    pub(crate) fn mistakes(&self, engine: &Engine) -> Vec<String> {
        let unelectable = match self.elects(engine) {
            true if self.storage.finalizer().is_none() => {
                Some("a read-only operator cannot elect a leader for its leader task: use `task`")
            }
            // Or else another crate could start elections, by turning the feature on.
            true if cfg!(not(feature = "lease")) => {
                Some("it must elect a leader: turn on the feature `lease`, or call `standalone`")
            }
            _ => None,
        };
        let found = unelectable.map(str::to_owned).into_iter();
        #[cfg(feature = "lease")]
        let found = found.chain(self.replica_mistakes());
        #[cfg(feature = "webhook")]
        let found = found.chain(self.webhooks.iter().flat_map(hearken_webhook::Webhooks::mistakes));
        found.chain(self.hooks.mistakes()).collect()
    }

    /// The tree begins with one task, which adds the others as it gets them ready.
    fn into_tree(self, on_shutdown: impl FnOnce() + Send + 'static) -> Supervisor {
        let tree = Supervisor::new("operator").shutdown_timeout(self.shutdown_timeout);
        let health = Arc::new(Health::new(tree.handle()));
        tree.child(Child::once("startup", move |stop| async move {
            tokio::select! {
                () = stop.wait() => return Ok(()),
                started = self.start(&health, &stop) => started.map_err(Fatal::new)?,
            }
            // Added last, so it is the first to hear of a shutdown.
            health.clone().add_task(Child::once("serving", move |stop| async move {
                health.set_serving(true);
                stop.wait().await;
                health.set_serving(false);
                tracing::info!("shutting down");
                on_shutdown();
                Ok::<(), Infallible>(())
            }));
            Ok::<(), Fatal>(())
        }))
    }

    /// Tasks stop in the reverse of the order that they are added in: the elector drains the engine,
    /// the engine stops before the user's tasks and shutdown handlers, and probes answer to the end.
    async fn start(mut self, health: &Arc<Health>, stop: &Stop) -> Result<(), RunError> {
        let engine = self.take_engine();
        let mistakes = engine.mistakes().into_iter().chain(self.mistakes(&engine));
        #[cfg(feature = "probe")]
        let mistakes = mistakes.chain(self.probe_mistake());
        SetupError::check(mistakes.collect())?;
        #[cfg(feature = "probe")]
        self.start_probes(health).await?;

        let (client, vault) = std::mem::take(&mut self.credentials).connect().await?;
        let (serving, budget) = (self.served(&client), self.settings.budget());
        let on_stall = with_vault(vault.clone(), Vault::retire_connections);
        let engine = engine
            .budget(budget.clone())
            .connector(connect_to_other_cluster)
            .on_stall(on_stall.clone())
            .on_forbidden(with_vault(vault.clone(), Vault::relogin));
        if let Some(vault) = vault {
            health.add_part("credentials", vault);
        }

        #[cfg(feature = "lease")]
        let engine = self.meet_deployed(engine, &client, on_stall.clone()).await?;
        #[cfg(feature = "lease")]
        let (engine, elector) = self.elect(engine, &client, &budget, on_stall)?;
        #[cfg(feature = "lease")]
        let pause_watch = self.pause_watch(&engine, &client);
        let (tasks, engine) = engine.start(client)?;
        #[cfg(feature = "lease")]
        crate::pause::start_standalone(pause_watch, &engine, health);
        {
            let mut registry = self.metrics.write().unwrap_or_else(PoisonError::into_inner);
            engine.register_metrics(&mut registry);
            health.register_metrics(&mut registry);
        }

        // A startup handler may read objects, and that takes their conversions.
        #[cfg(feature = "webhook")]
        if self.converts() {
            self.start_webhooks(engine.client(), health).await?;
        }
        self.hooks.start_up(OperatorContext::new(&engine, &self.shared, stop.clone())).await?;
        for child in self.hooks.children(&engine, &self.shared) {
            health.add_task(child);
        }
        #[cfg(feature = "webhook")]
        self.start_webhooks(engine.client(), health).await?;
        health.add_task(tasks);
        #[cfg(feature = "lease")]
        crate::replicas::start(elector, &engine, health);
        health.engine.get_or_init(|| engine);
        tracing::info!(operator = self.name, serving, "started");
        Ok(())
    }
}

fn with_vault(vault: Option<Vault>, act: fn(&Vault)) -> impl Fn() + Clone + Send + Sync {
    move || vault.iter().for_each(act)
}
