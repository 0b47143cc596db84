//! The builder.

use std::{
    fmt,
    sync::{Arc, RwLock},
    time::Duration,
};

use futures::Stream;
use hearken_engine::{Callback, Engine, Namespaces, Registry, Settings, Shared};
use hearken_registry::{AnnotationStorage, Kopf, MemoryStorage, Register, Storage};
use hearken_supervisor::{BoxError, Child, Report};
use hearken_vault::{Source, Vault, VaultBuilder};
use hearken_watch::{Events, Monitor};
use kube_client::Client;
use kube_core::{ApiResource, Resource};
use kube_runtime::watcher;
use serde::Serialize;

use crate::{RunError, boot, hooks::Hooks};

pub(crate) type Metrics = Arc<RwLock<prometheus_client::registry::Registry>>;

/// An operator, being described. End with [`main`](Self::main) or [`run`](Self::run).
#[must_use = "an operator does nothing until it is run"]
pub struct Operator {
    pub(crate) name: String,
    pub(crate) registry: Registry,
    pub(crate) settings: Settings,
    pub(crate) namespaces: Namespaces,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) shared: Shared,
    pub(crate) vault: VaultBuilder,
    pub(crate) client: Option<Client>,
    pub(crate) streams: Vec<(ApiResource, (Events, Monitor))>,
    pub(crate) hooks: Hooks,
    pub(crate) metrics: Metrics,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) standalone: bool,
    #[cfg(feature = "cli")]
    pub(crate) declared: crate::cli::Declared,
    #[cfg(feature = "lease")]
    pub(crate) replicas: crate::replicas::Replicas,
    #[cfg(feature = "probe")]
    pub(crate) probes: crate::probes::ProbeServer,
    #[cfg(feature = "webhook")]
    pub(crate) webhooks: Option<hearken_webhook::Webhooks>,
}

impl Operator {
    /// An operator with no handlers. `name` is a DNS name such as `widgets.example.com`. It names
    /// the finalizer, the annotations, the Leases and the field manager, so keep it stable.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            storage: Arc::new(AnnotationStorage::new(&name)),
            name,
            registry: Registry::new(),
            settings: Settings::default(),
            namespaces: Namespaces::default(),
            shared: Shared::default(),
            vault: Vault::builder(),
            client: None,
            streams: Vec::new(),
            hooks: Hooks::default(),
            metrics: Metrics::default(),
            // Under the kubelet's 30 s.
            shutdown_timeout: Duration::from_secs(25),
            standalone: false,
            #[cfg(feature = "cli")]
            declared: crate::cli::Declared::default(),
            #[cfg(feature = "lease")]
            replicas: crate::replicas::Replicas::default(),
            #[cfg(feature = "probe")]
            probes: crate::probes::ProbeServer::default(),
            #[cfg(feature = "webhook")]
            webhooks: None,
        }
    }

    /// Adds a [handler](crate::Handler), or a whole [`Registry`].
    pub fn on(mut self, handler: impl Register<Callback>) -> Self {
        handler.register(&mut self.registry);
        self
    }

    /// Shares a value with all handlers, which find it by its type.
    pub fn state<T: Send + Sync + 'static>(self, value: T) -> Self {
        self.shared.insert(value);
        self
    }

    /// Changes limits and timings: `.settings(|s| s.workers = 8)`.
    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Sets the namespaces to serve. Flags override it.
    pub fn namespaces(self, namespaces: Namespaces) -> Self {
        Self { namespaces, ..self }
    }

    /// Makes every handler an [observer](crate::Handler::read_only). The operator then needs only
    /// list and watch, posts no Events and elects no leader.
    pub fn read_only(self) -> Self {
        Self { storage: Arc::new(MemoryStorage), ..self }
    }

    /// Uses no Leases, so only one replica may run. By default an operator that writes, or has a
    /// [`leader_task`](Self::leader_task), elects a leader.
    pub fn standalone(self) -> Self {
        Self { standalone: true, ..self }
    }

    /// Takes over from a kopf operator: `.kopf(Kopf::compatible())`. Handlers need the ids that
    /// they had there. A [read-only](Self::read_only) operator keeps no state, and ignores this.
    pub fn kopf(mut self, kopf: Kopf) -> Self {
        if self.storage.finalizer().is_some() {
            self.storage = kopf.into_storage(&self.name);
        }
        self
    }

    /// Adds a source of credentials, such as [`Source::login`] for your own function. With none,
    /// they come from the kubeconfig or the pod. It undoes an earlier [`client`](Self::client).
    pub fn login(self, source: Source) -> Self {
        Self { vault: self.vault.source(source), client: None, ..self }
    }

    /// Changes the vault's deadlines: `.vault(|v| v.response_timeout(limit))`.
    pub fn vault(mut self, change: impl FnOnce(VaultBuilder) -> VaultBuilder) -> Self {
        self.vault = change(self.vault);
        self
    }

    /// Uses this client in place of the vault, so renewing credentials is up to it. Turn its
    /// `default_retry` off, or it hides the server's refusals from the health checks.
    pub fn client(self, client: Client) -> Self {
        Self { client: Some(client), ..self }
    }

    /// Takes all events of `K` from a kube-runtime `watcher`, in place of Hearken's watches.
    /// Nothing can then tell whether that stream has stalled.
    pub fn stream<K, E>(
        mut self,
        stream: impl Stream<Item = Result<watcher::Event<K>, E>> + Send + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Serialize,
        E: Into<BoxError>,
    {
        let resource = ApiResource::erase::<K>(&());
        self.streams.push((resource.clone(), hearken_watch::from_watcher(&resource, stream)));
        self
    }

    /// Puts the metrics in your registry, which `/metrics` then serves whole.
    pub fn metrics(self, registry: Arc<RwLock<prometheus_client::registry::Registry>>) -> Self {
        Self { metrics: registry, ..self }
    }

    /// Sets the one deadline for a shutdown, whatever started it: 25 s by default.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        Self { shutdown_timeout: timeout, ..self }
    }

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
        let ended = boot::tree(self, on_shutdown).run(stop).await;
        let report = ended.as_ref().unwrap_or_else(|error| error.report());
        if !report.is_clean() {
            tracing::warn!(%report, "the shutdown was not clean");
        }
        Ok(ended?)
    }

    /// The operator as a child of your own [`Supervisor`](hearken_supervisor::Supervisor). It heals itself, so an error that gets
    /// as far as your tree ends it; [`RunError::from`] then tells which.
    pub fn into_child(self) -> Child {
        boot::tree(self, || {}).into()
    }

    /// Moves the handlers and their settings into an engine.
    pub(crate) fn take_engine(&mut self) -> Engine {
        let engine = Engine::new(&self.name, std::mem::take(&mut self.registry))
            .settings(self.settings.clone())
            .namespaces(self.namespaces.clone())
            .storage(Arc::clone(&self.storage))
            .shared(self.shared.clone());
        self.streams
            .drain(..)
            .fold(engine, |engine, (resource, stream)| engine.stream(resource, stream))
    }

    /// Whether replicas must agree on who works.
    pub(crate) fn elects(&self, engine: &Engine) -> bool {
        !self.standalone && self.needs_one_worker(engine)
    }

    /// Whether two replicas that both worked would get in each other's way.
    pub(crate) fn needs_one_worker(&self, engine: &Engine) -> bool {
        engine.writes() || self.hooks.lead
    }

    /// Every mistake in the set-up, those of its engine included.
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
        let found = engine.mistakes().into_iter().chain(unelectable.map(str::to_owned));
        #[cfg(feature = "lease")]
        let found = found.chain(self.replicas.mistakes(self.standalone));
        #[cfg(feature = "webhook")]
        let found = found.chain(self.webhooks.iter().flat_map(hearken_webhook::Webhooks::mistakes));
        found.chain(self.hooks.mistakes()).collect()
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operator").field("name", &self.name).finish_non_exhaustive()
    }
}
