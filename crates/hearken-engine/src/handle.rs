//! The handle to a running engine.

use std::{fmt, sync::Arc};

use hearken_supervisor::Stop;
use kube_client::Client;

use crate::{
    Check, InspectError, StopReason,
    inspect::{Page, Target, read},
    report::{self, WatchUse},
    runtime::{Glimpse, Runtime},
};

/// Reads a running engine's health, and tells it which shards it owns. Clones share the engine.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Runtime>);

impl Handle {
    /// The engine's client, whose requests are counted. It is not tied to any shard.
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// Whether each watch, the queue and the writes are keeping up, and if not, why.
    pub fn checks(&self) -> Vec<Check> {
        report::checks(&self.0.snapshot(), &self.0.setup.settings)
    }

    /// The names of the failing [checks](Self::checks) that say that a kind is not being heard.
    ///
    /// It leaves out the watches that only the owner of a shard has, such as those of the objects
    /// that reconcilers refer to. So the answers of a leader and of a standby can be compared.
    pub fn deaf_to(&self) -> Vec<String> {
        let mut snapshot = self.0.snapshot();
        snapshot
            .watches
            .retain(|it| matches!(it.used_for, WatchUse::Scope | WatchUse::Kind { .. }));
        let checks = report::checks(&snapshot, &self.0.setup.settings).into_iter();
        let failing = checks.filter(|check| check.problem.is_some()).map(|check| check.name);
        let is_of_hearing = |name: &String| {
            matches!(name.split('/').next(), Some("watch" | "namespaces" | "discovery"))
        };
        failing.filter(is_of_hearing).collect()
    }

    /// Adds the engine's metrics, all named `hearken_*`, to a registry.
    pub fn register_metrics(&self, registry: &mut prometheus_client::registry::Registry) {
        self.0.register_metrics(registry);
    }

    /// Completes once every watch has delivered a whole list. A kind that is optional and absent
    /// is not waited for. Cancel safe.
    pub async fn synced(&self) {
        self.0.synced().await;
    }

    /// Starts work on a shard, as soon as the caches have caught up with its last owner.
    pub fn acquired(&self, shard: u32) {
        self.0.acquire(shard);
    }

    /// Starts no more work on a shard, and completes once what is running has ended.
    pub async fn drain(&self, shard: u32, reason: StopReason) {
        self.0.drain(shard, reason).await;
    }

    /// [`drain`](Self::drain), for a shutdown if `stop` has been requested and else for a hand-over.
    pub async fn give_up(&self, shard: u32, stop: &Stop) {
        let reason = if stop.is_requested() { StopReason::Shutdown } else { StopReason::HandOver };
        self.drain(shard, reason).await;
    }

    /// Cancels all work on a shard at once.
    pub fn lost(&self, shard: u32) {
        self.0.release(shard);
    }

    /// Completes once the work that [`lost`](Self::lost) has cancelled on a shard has ended. That
    /// takes a moment, unless a handler blocks its thread. Cancel safe.
    pub async fn ended(&self, shard: u32) {
        self.0.ended(shard).await;
    }

    /// Starts no more calls, and stops the daemons. Calls that have begun go on, and their results
    /// are written. Watches and stores go on too, and the work that waits does not count as late.
    ///
    /// Explanations say "the operator is", followed by `why`.
    pub fn pause(&self, why: impl Into<String>) {
        self.0.set_pause(Some(why.into()));
    }

    /// Ends a [`pause`](Self::pause), and starts the work that has become due.
    pub fn resume(&self) {
        self.0.set_pause(None);
    }

    /// How many objects are being worked on or have a result to write, and how many daemons run,
    /// together.
    pub fn running(&self) -> usize {
        self.0.running()
    }

    /// Runs `work` each time that this replica comes to own a shard, with a client that can write
    /// only meanwhile, and cancels it when that ends. A [`pause`](Self::pause) cancels it too, and
    /// it starts anew afterwards. Completes only with an error of `work`.
    pub async fn while_owning<E, Fut>(&self, shard: u32, work: impl Fn(Client) -> Fut) -> E
    where
        Fut: Future<Output = Result<(), E>>,
    {
        self.0.while_owning(shard, work).await
    }

    /// [`Inspector::explain`](crate::Inspector::explain), with what only this process knows: the
    /// queue, its shards, and the progress of timers, daemons and reconcilers.
    ///
    /// # Errors
    /// No handler is for that kind, or the object cannot be read.
    pub async fn explain(&self, target: &str) -> Result<String, InspectError> {
        let (runtime, target) = (&self.0, Target::parse(target)?);
        let kind = target.pick(runtime.kinds(), &runtime.client).await?;
        let served = runtime.namespaces(kind.id);
        let key = kind.key(target.name(kind.namespaced, &served)?);
        let mut page = Page::new(&kind, &key.name, &served);
        // Whoever can reach the probe port learns nothing of what the operator does not serve.
        let Some(Glimpse { facts, life, now }) = runtime.glimpse(&key) else {
            page.unserved();
            return Ok(page.text());
        };
        facts.iter().for_each(|(heading, fact)| page.fact(heading, fact));
        match life {
            Some((life, notice)) => page.describe_live(life, notice, now),
            None => page.describe_stored(
                read(&runtime.client, &kind.resource, &key.name).await?,
                false,
                now,
            ),
        }
        Ok(page.text())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.0.setup.name).finish()
    }
}
