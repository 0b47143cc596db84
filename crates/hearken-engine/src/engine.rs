//! Setting an engine up, and the handle to a running one.

use std::{fmt, sync::Arc};

use hearken_registry::{AnnotationStorage, Kind, Storage, check_operator_name};
use hearken_supervisor::{BoxError, Child, Restart, Stop, Supervisor};
use hearken_watch::{Budget, Events, Monitor};
use jiff::Timestamp;
use kube_client::Client;
use kube_core::ApiResource;

use crate::{
    Check, EventLevel, Namespaces, Ownership, Registry, Settings, Shared, StopReason,
    cluster::Gate,
    context::Operator,
    core::{Clock, Core, GivenStream, Hook},
    plan::{self, Plan},
    report::{self, Metrics, Recorder},
    work::{self, Board},
};

/// Everything that is wrong with a set-up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct SetupError(Vec<String>);

impl SetupError {
    /// An error if there are any mistakes.
    #[doc(hidden)]
    pub fn check(mistakes: Vec<String>) -> Result<(), Self> {
        if mistakes.is_empty() { Ok(()) } else { Err(Self(mistakes)) }
    }

    /// An error of one mistake.
    #[doc(hidden)]
    pub fn of(mistake: impl ToString) -> Self {
        Self(vec![mistake.to_string()])
    }

    /// One sentence for each mistake.
    pub fn mistakes(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the operator is set up wrongly:")?;
        self.0.iter().try_for_each(|mistake| write!(f, "\n  - {mistake}"))
    }
}

/// An engine that has not started.
#[must_use]
pub struct Engine {
    pub(crate) name: String,
    pub(crate) registry: Registry,
    pub(crate) settings: Settings,
    pub(crate) namespaces: Namespaces,
    pub(crate) storage: Option<Arc<dyn Storage>>,
    shared: Shared,
    streams: Vec<GivenStream>,
    ownership: Option<Arc<dyn Ownership>>,
    budget: Option<Budget>,
    start_time: Option<Timestamp>,
    on_stall: Hook,
    on_forbidden: Hook,
}

impl Engine {
    /// An engine for these handlers. `name` names the finalizer, annotations and field manager.
    pub fn new(name: impl Into<String>, registry: Registry) -> Self {
        let name = name.into();
        Self {
            storage: Some(Arc::new(AnnotationStorage::new(&name))),
            name,
            registry,
            settings: Settings::default(),
            namespaces: Namespaces::default(),
            shared: Shared::default(),
            streams: Vec::new(),
            ownership: None,
            budget: None,
            start_time: None,
            on_stall: Arc::new(|| {}),
            on_forbidden: Arc::new(|| {}),
        }
    }

    /// Sets the limits and timings.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets the namespaces to serve: the client's default one unless this is called.
    pub fn namespaces(self, namespaces: Namespaces) -> Self {
        Self { namespaces, ..self }
    }

    /// Sets where state is kept. One that never writes makes the whole operator an observer,
    /// which posts no Events either.
    pub fn storage(self, storage: Arc<dyn Storage>) -> Self {
        Self { storage: storage.finalizer().is_some().then_some(storage), ..self }
    }

    /// Sets the values that handlers find by type.
    pub fn shared(self, shared: Shared) -> Self {
        Self { shared, ..self }
    }

    /// Takes all events of one kind from `stream`, in place of the engine's own watches.
    pub fn stream(mut self, resource: ApiResource, stream: (Events, Monitor)) -> Self {
        self.streams.push((resource, Some(stream).into()));
        self
    }

    /// Shares the work with other replicas. Nothing is handled until [`Handle::acquired`].
    pub fn ownership(self, ownership: Arc<dyn Ownership>) -> Self {
        Self { ownership: Some(ownership), ..self }
    }

    /// Shares a budget of watch renewals with other streams, in place of one of its own.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Sets the wall-clock time at the start, for a run on virtual time. From there the engine's
    /// time advances as tokio's clock does.
    pub fn start_time(self, time: Timestamp) -> Self {
        Self { start_time: Some(time), ..self }
    }

    /// Calls `hook` when a watch stalls, so that the client can drop its other connections.
    pub fn on_stall(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_stall: Arc::new(hook), ..self }
    }

    /// Calls `hook` now and then while a watch is forbidden, so that the client can log in again.
    pub fn on_forbidden(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_forbidden: Arc::new(hook), ..self }
    }

    /// Whether any handler may write, so that replicas must agree on who does.
    pub fn writes(&self) -> bool {
        let mut handlers = self.registry.handlers().iter();
        self.storage.is_some() && handlers.any(|h| h.action.function().is_some() && !h.read_only)
    }

    /// Every mistake in the set-up, found without a request.
    pub fn mistakes(&self) -> Vec<String> {
        let mut found = Vec::from_iter(check_operator_name(&self.name).err());
        found.extend(self.settings.mistakes().chain(self.namespaces.mistakes()));
        found.extend(self.registry.mistakes());
        found.extend(
            self.storage.iter().flat_map(|storage| self.registry.mistakes_with(&**storage)),
        );
        for (position, (resource, _)) in self.streams.iter().enumerate() {
            if self.streams[..position].iter().any(|(earlier, _)| earlier == resource) {
                found.push(format!("two streams are given for {}", resource.plural));
            }
            let mut handlers = self.registry.handlers().iter();
            if !handlers.any(|h| matches!(&h.kind, Kind::Exact(exact, _) if exact == resource)) {
                found.push(format!("no handler uses the stream of {}", resource.plural));
            }
        }
        found
    }

    /// Makes the engine's tree of tasks, to run or to add to another, and a handle to it. Call
    /// this inside a tokio runtime. The tree ends with an [`AccessError`](crate::AccessError) if
    /// the operator stays locked out.
    ///
    /// # Errors
    /// The set-up has mistakes.
    pub fn start(self, client: Client) -> Result<(Supervisor, Handle), SetupError> {
        SetupError::check(self.mistakes())?;
        for handler in self.registry.handlers() {
            handler.action.sink().inspect(|sink| sink.publish(&handler.id, &self.shared));
        }
        let level = if self.storage.is_some() { self.settings.events } else { EventLevel::Off };
        let (recorder, notes) = Recorder::new(level);
        let feeds = Supervisor::new("feeds").stop_concurrently();
        let daemons = Supervisor::new("daemons").stop_concurrently();
        let metrics = Arc::new(Metrics::default());
        let plan = Plan::new(self.namespaces, client.default_namespace());
        let gate = Gate::new(client, Arc::clone(&metrics));
        let core = Arc::new(Core {
            operator: Arc::new(Operator { name: self.name, shared: self.shared, recorder }),
            plan,
            budget: self.budget.unwrap_or_else(|| self.settings.budget()),
            client: gate.client(),
            gate,
            registry: self.registry,
            settings: self.settings,
            storage: self.storage,
            ownership: self.ownership,
            streams: self.streams,
            on_stall: self.on_stall,
            on_forbidden: self.on_forbidden,
            board: Board::default(),
            metrics,
            feeds: feeds.handle(),
            daemons: daemons.handle(),
            clock: Clock::start(self.start_time.unwrap_or_else(Timestamp::now)),
        });
        if core.ownership.is_none() {
            work::acquire(&core, 0);
        }

        // They stop in reverse: calls first, and last the Events that those may still post.
        let notes = Arc::new(tokio::sync::Mutex::new(notes));
        let tasks = Supervisor::new("engine")
            .child(task(&core, "events", move |core, stop| {
                report::publish(core, Arc::clone(&notes), stop)
            }))
            .child(feeds)
            .child(task(&core, "namespaces", plan::follow_namespaces))
            .child(task(&core, "discovery", plan::discover))
            .child(task(&core, "channels", plan::read_channels))
            .child(task(&core, "watchdog", report::watchdog))
            .child(daemons)
            .child(task(&core, "workers", work::dispatch));
        Ok((tasks, Handle(core)))
    }
}

/// A task that runs until it is stopped: for it to end sooner is a fault.
fn task<Fut>(
    core: &Arc<Core>,
    name: &str,
    run: impl Fn(Arc<Core>, Stop) -> Fut + Send + 'static,
) -> Child
where
    Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let core = Arc::clone(core);
    Child::new(name, move |stop| run(Arc::clone(&core), stop)).restart(Restart::Always)
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Reads a running engine's health, and tells it which shards it owns. Clones share the engine.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Core>);

impl Handle {
    /// The engine's client, whose requests are counted. It is not tied to any shard.
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// Whether each watch, the queue and the writes are keeping up, and if not, why.
    pub fn checks(&self) -> Vec<Check> {
        report::checks(&self.0)
    }

    /// Adds the engine's metrics, all named `hearken_*`, to a registry.
    pub fn register_metrics(&self, registry: &mut prometheus_client::registry::Registry) {
        report::register(&self.0, registry);
    }

    /// Completes once every watch has delivered a whole list. A kind that is optional and absent
    /// is not waited for. Cancel safe.
    pub async fn synced(&self) {
        self.0.plan.synced().await;
    }

    /// Starts work on a shard, as soon as the caches have caught up with its last owner.
    pub fn acquired(&self, shard: u32) {
        work::acquire(&self.0, shard);
    }

    /// Starts no more work on a shard, and completes once what is running has ended.
    pub async fn drain(&self, shard: u32, reason: StopReason) {
        if let Some(tenure) = self.0.board.tenure(shard) {
            tenure.close(reason).await;
        }
    }

    /// Cancels all work on a shard at once.
    pub fn lost(&self, shard: u32) {
        self.0.board.release(shard);
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.0.operator.name).finish()
    }
}
