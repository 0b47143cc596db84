//! The operator, as the user's code outside handlers sees it.

use std::sync::Arc;

use hearken_engine::{Error, Handle, Lookup, Result, Shared, Store, Watchable};
use hearken_supervisor::Stop;
use kube_client::Client;

/// What startup handlers, shutdown handlers and background tasks are given.
#[derive(Clone)]
pub struct OperatorContext {
    engine: Handle,
    shared: Shared,
    stop: Stop,
    /// The client of a leader task.
    fenced: Option<Client>,
}

impl OperatorContext {
    pub(crate) fn new(engine: &Handle, shared: &Shared, stop: Stop) -> Self {
        Self { engine: engine.clone(), shared: shared.clone(), stop, fenced: None }
    }

    /// Runs `work` each time that this replica comes to lead. Completes only with its error.
    pub(crate) async fn while_leading<Fut>(&self, work: impl Fn(Self) -> Fut) -> Error
    where
        Fut: Future<Output = Result<()>>,
    {
        let lead = |client| work(Self { fenced: Some(client), ..self.clone() });
        self.engine.while_owning(0, lead).await
    }

    /// The operator's client. It is not tied to any shard, so it can write on a standby too,
    /// except in a [`leader_task`](crate::Operator::leader_task).
    pub fn client(&self) -> Client {
        self.fenced.clone().unwrap_or_else(|| self.engine.client())
    }

    /// Shares a value with all handlers, as [`Operator::state`](crate::Operator::state) does.
    pub fn set_state<T: Send + Sync + 'static>(&self, value: T) {
        self.shared.insert(value);
    }

    /// See [`Context::state`](crate::Context::state).
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        self.shared.state()
    }

    /// See [`Context::store`](crate::Context::store). It is whole once [`synced`](Self::synced).
    pub fn store<K: Watchable>(&self) -> Result<Store<K>> {
        self.shared.store()
    }

    /// See [`Context::index`](crate::Context::index). It is whole once [`synced`](Self::synced).
    pub fn index<Key, Value>(&self, id: &str) -> Result<Lookup<Key, Value>>
    where
        Key: Send + Sync + 'static,
        Value: Send + Sync + 'static,
    {
        self.shared.index(id)
    }

    /// Completes once every watch has delivered its first list. Watches begin after the startup
    /// handlers, so those must not wait for this. Cancel safe.
    pub async fn synced(&self) {
        self.engine.synced().await;
    }

    /// Completes when the operator shuts down. Cancel safe.
    pub async fn stopped(&self) {
        self.stop.wait().await;
    }
}

impl std::fmt::Debug for OperatorContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OperatorContext").finish_non_exhaustive()
    }
}
