//! Wires the parts into one tree of tasks.

use std::{
    convert::Infallible,
    sync::{Arc, PoisonError},
};

use hearken_engine::SetupError;
use hearken_supervisor::{Child, Fatal, Stop, Supervisor};
use hearken_vault::Vault;

use crate::{Operator, RunError, metrics, vitals::Vitals};

/// The tree begins with one task, which adds the others as it gets them ready.
pub(crate) fn tree(operator: Operator, on_shutdown: impl FnOnce() + Send + 'static) -> Supervisor {
    let tree = Supervisor::new("operator").shutdown_timeout(operator.shutdown_timeout);
    let vitals = Arc::new(Vitals::new(tree.handle()));
    tree.child(Child::once("startup", move |stop| async move {
        tokio::select! {
            () = stop.wait() => return Ok(()),
            booted = boot(operator, &vitals, &stop) => booted.map_err(Fatal::new)?,
        }
        // Added last, so it is the first to hear of a shutdown.
        vitals.clone().add(Child::once("herald", move |stop| async move {
            vitals.set_serving(true);
            stop.wait().await;
            vitals.set_serving(false);
            tracing::info!("shutting down");
            on_shutdown();
            Ok::<(), Infallible>(())
        }));
        Ok::<(), Fatal>(())
    }))
}

/// Tasks stop in the reverse of the order that they are added in: the elector drains the engine,
/// the engine stops before the user's tasks and shutdown handlers, and probes answer to the end.
async fn boot(mut operator: Operator, vitals: &Arc<Vitals>, stop: &Stop) -> Result<(), RunError> {
    let engine = operator.take_engine();
    let mistakes = operator.mistakes(&engine).into_iter();
    #[cfg(feature = "probe")]
    let mistakes = mistakes.chain(operator.probes.mistake());
    SetupError::check(mistakes.collect())?;
    #[cfg(feature = "probe")]
    std::mem::take(&mut operator.probes).start(vitals, &operator.metrics).await?;

    let (client, vault) = operator.connect().await?;
    let on_stall = with_vault(vault.clone(), Vault::retire_connections);
    let budget = operator.settings.budget();
    let engine = engine
        .budget(budget.clone())
        .on_stall(on_stall.clone())
        .on_forbidden(with_vault(vault.clone(), Vault::relogin));
    vault.map(|vault| vitals.vault.set(vault));

    #[cfg(feature = "lease")]
    let (engine, elector) = operator.elect(engine, &client, &budget, on_stall)?;
    let (tasks, engine) = engine.start(client)?;
    {
        let mut registry = operator.metrics.write().unwrap_or_else(PoisonError::into_inner);
        engine.register_metrics(&mut registry);
        metrics::register(vitals, &mut registry);
    }

    operator.hooks.start_up(&engine, &operator.shared, stop).await?;
    operator
        .hooks
        .children(&engine, &operator.shared)
        .into_iter()
        .for_each(|child| vitals.add(child));
    #[cfg(feature = "webhook")]
    crate::admission::start(&mut operator, engine.client(), vitals).await?;
    vitals.add(tasks);
    #[cfg(feature = "lease")]
    crate::replicas::start(elector, &engine, vitals);
    vitals.engine.get_or_init(|| engine);
    tracing::info!(operator = operator.name, serving = %operator.namespaces, "started");
    Ok(())
}

impl Operator {
    /// The user's client, or else a first login.
    pub(crate) async fn connect(
        &mut self,
    ) -> Result<(kube_client::Client, Option<Vault>), RunError> {
        if let Some(client) = self.client.clone() {
            return Ok((client, None));
        }
        let vault = std::mem::replace(&mut self.vault, Vault::builder());
        let vault = vault.connect().await?;
        Ok((vault.client(), Some(vault)))
    }
}

fn with_vault(vault: Option<Vault>, act: fn(&Vault)) -> impl Fn() + Clone + Send + Sync {
    move || vault.iter().for_each(act)
}
