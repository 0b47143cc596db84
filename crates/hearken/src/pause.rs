//! Passes the pause that the command `pause` has stored on to the engine.

use std::{
    convert::Infallible,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use hearken_engine::{Engine, Handle};
use hearken_lease::{Pausable, Pause, PauseWatch};
use hearken_supervisor::{Child, Restart};
use kube_client::Client;

use crate::{
    Operator,
    health::{Health, Part},
    metrics::Encoder,
};

impl Operator {
    /// A replica in an election hears of a pause along with its Leases, and an observer has no rights
    /// beyond the kinds that it observes. That leaves a standalone operator that writes.
    pub(crate) fn pause_watch(&self, engine: &Engine, client: &Client) -> Option<PauseWatch> {
        (self.standalone && self.needs_one_worker(engine))
            .then(|| PauseWatch::new(client.clone(), &self.lease_home(client), &self.name))
    }
}

/// Holds the engine back until it is known that there is no pause. Call it before the engine's tasks run.
pub(crate) fn start_standalone(watch: Option<PauseWatch>, engine: &Handle, health: &Health) {
    let Some(watch) = watch else { return };
    engine.pause("finding out whether it is paused");
    let pausing = Pausing::report(engine, Some(watch.clone()), health);
    let task = Child::new("pause", move |stop| {
        let (watch, pausing) = (watch.clone(), pausing.clone());
        async move {
            tokio::select! {
                () = stop.wait() => Ok::<(), Infallible>(()),
                never = watch.run(&pausing) => match never {},
            }
        }
    });
    health.add_task(task.restart(Restart::Always));
}

#[derive(Clone)]
pub(crate) struct Pausing {
    engine: Handle,
    paused: Arc<AtomicBool>,
}

impl Pausing {
    /// One that shows in the checks and the metrics.
    pub(crate) fn report(engine: &Handle, watch: Option<PauseWatch>, health: &Health) -> Self {
        let paused = Arc::<AtomicBool>::default();
        health.add_part("pause", Report { paused: Arc::clone(&paused), watch });
        Self { engine: engine.clone(), paused }
    }
}

impl Pausable for Pausing {
    fn set_pause(&self, pause: Option<&Pause>) {
        match pause {
            Some(pause) => self.engine.pause(pause.to_string()),
            None => self.engine.resume(),
        }
        self.paused.store(pause.is_some(), Relaxed);
    }

    fn running(&self) -> usize {
        self.engine.running()
    }
}

struct Report {
    paused: Arc<AtomicBool>,
    watch: Option<PauseWatch>,
}

impl Part for Report {
    /// A pause itself is no failure: it must not block a rollout, or take webhooks out of their Service.
    fn not_ready(&self) -> Option<String> {
        self.watch.as_ref()?.not_ready()
    }

    fn encode(&self, metrics: &mut Encoder<'_>) -> fmt::Result {
        let paused = self.paused.load(Relaxed).into();
        metrics.gauge("paused", "Whether the whole operator is paused", paused)
    }
}
