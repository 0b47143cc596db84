//! The builder.

use std::{
    fmt,
    sync::{Arc, RwLock},
    time::Duration,
};

use futures::Stream;
use hearken_engine::{Callback, Engine, Namespaces, Registry, Settings, Shared};
use hearken_registry::{AnnotationStorage, Kopf, MemoryStorage, Register, Storage};
use hearken_supervisor::BoxError;
use hearken_vault::{Source, VaultBuilder};
use hearken_watch::{Events, Monitor};
#[cfg(feature = "cli")]
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;
use kube_core::{ApiResource, Resource};
use kube_runtime::watcher;
use serde::Serialize;

use crate::{credentials::Credentials, hooks::Hooks};

pub(crate) type Metrics = Arc<RwLock<prometheus_client::registry::Registry>>;

/// An operator, being described. End with [`main`](Self::main) or [`run`](Self::run).
#[must_use = "an operator does nothing until it is run"]
pub struct Operator {
    pub(crate) name: String,
    pub(crate) registry: Registry,
    pub(crate) settings: Settings,
    pub(crate) namespaces: Namespaces,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) in_status: Vec<ApiResource>,
    pub(crate) shared: Shared,
    pub(crate) credentials: Credentials,
    pub(crate) streams: Vec<(ApiResource, (Events, Monitor))>,
    pub(crate) hooks: Hooks,
    pub(crate) metrics: Metrics,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) standalone: bool,
    #[cfg(feature = "cli")]
    pub(crate) declared: Declared,
    #[cfg(feature = "lease")]
    pub(crate) replicas: ReplicaOptions,
    #[cfg(feature = "probe")]
    pub(crate) probes: ProbeOptions,
    #[cfg(feature = "webhook")]
    pub(crate) webhooks: Option<hearken_webhook::Webhooks>,
    #[cfg(feature = "webhook")]
    pub(crate) conversions: Vec<hearken_registry::Conversions>,
}

/// What the program has declared for the commands, since no handler shows it.
#[cfg(feature = "cli")]
#[derive(Default)]
pub(crate) struct Declared {
    pub(crate) crds: Vec<CustomResourceDefinition>,
    pub(crate) rights: Vec<hearken_engine::Right>,
}

#[cfg(feature = "lease")]
#[derive(Default)]
pub(crate) struct ReplicaOptions {
    pub(crate) shards: Option<u32>,
    pub(crate) namespace: Option<String>,
    pub(crate) take_over: bool,
    pub(crate) timings: Option<[Duration; 3]>,
}

#[cfg(feature = "probe")]
#[derive(Default)]
pub(crate) struct ProbeOptions {
    pub(crate) endpoint: Option<hearken_probe::Endpoint>,
    pub(crate) explain: bool,
    pub(crate) checks: hearken_probe::Probes,
}

impl Operator {
    /// An operator with no handlers. `name` is a DNS name such as `widgets.example.com`. It names
    /// the finalizer, the annotations, the Leases and the field manager, so keep it stable.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            storage: Arc::new(AnnotationStorage::new(&name)),
            in_status: Vec::new(),
            name,
            registry: Registry::new(),
            settings: Settings::default(),
            namespaces: Namespaces::default(),
            shared: Shared::default(),
            credentials: Credentials::default(),
            streams: Vec::new(),
            hooks: Hooks::default(),
            metrics: Metrics::default(),
            // Under the kubelet's 30 s.
            shutdown_timeout: Duration::from_secs(25),
            standalone: false,
            #[cfg(feature = "cli")]
            declared: Declared::default(),
            #[cfg(feature = "lease")]
            replicas: ReplicaOptions::default(),
            #[cfg(feature = "probe")]
            probes: ProbeOptions::default(),
            #[cfg(feature = "webhook")]
            webhooks: None,
            #[cfg(feature = "webhook")]
            conversions: Vec::new(),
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

    /// Keeps the record of what handlers have done for a `K`, a custom kind, in its status in place
    /// of an annotation. A call's status and its record then take one request, and not two.
    ///
    /// You can add or remove this on a live installation: the records move, and no call repeats.
    ///
    /// The record is a string in `status["<operator>/hearken-state"]`. It takes a write of its own
    /// when the call fails, or edits more than the status. It also does so before the first call
    /// for an object that could leave and return, because of filters or a pattern of namespaces. If
    /// the status does not take it, or a client replaces the whole status, it goes to the
    /// annotation. After a refusal, it is tried in the status again when it next changes, and at
    /// the next start.
    ///
    /// `manifests` keeps the field in a strict schema even when this is off, so the order of
    /// applying the CRD and the Deployment does not matter.
    pub fn state_in_status<K: Resource<DynamicType = ()>>(mut self) -> Self {
        self.in_status.push(ApiResource::erase::<K>(&()));
        self
    }

    /// Holds no Leases, so only one replica may run. By default an operator that writes, or has a
    /// [`leader_task`](Self::leader_task), elects a leader.
    ///
    /// It refuses to start if it sees a replica renewing a Lease for the same objects.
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
    /// they come from the kubeconfig or the pod.
    pub fn login(mut self, source: Source) -> Self {
        self.credentials.has_login = true;
        self.vault(|vault| vault.source(source))
    }

    /// Changes the vault's deadlines: `.vault(|v| v.response_timeout(limit))`.
    pub fn vault(mut self, change: impl FnOnce(VaultBuilder) -> VaultBuilder) -> Self {
        self.credentials.vault = change(self.credentials.vault);
        self
    }

    /// Uses this client in place of the vault, so renewing credentials is up to it. Turn its
    /// `default_retry` off, or it hides the server's refusals from the health checks. Any
    /// [`login`](Self::login), earlier or later, is then unused, and the log says so.
    ///
    /// There are then no metrics of logins, connections or credentials.
    pub fn client(mut self, client: Client) -> Self {
        self.credentials.client = Some(client);
        self
    }

    /// Takes all events of `K` from a kube-runtime `watcher`, in place of Hearken's watches.
    /// Nothing can then tell whether that stream has stalled.
    pub fn stream<K, E>(
        self,
        stream: impl Stream<Item = Result<watcher::Event<K>, E>> + Send + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Serialize,
        E: Into<BoxError>,
    {
        self.watch::<K>(hearken_watch::from_watcher(&ApiResource::erase::<K>(&()), stream))
    }

    /// Takes all events of `K` from a watch of your own, in place of Hearken's. The monitor's
    /// freshness and trouble show in `/readyz` and the metrics.
    pub fn watch<K: Resource<DynamicType = ()>>(mut self, watch: (Events, Monitor)) -> Self {
        self.streams.push((ApiResource::erase::<K>(&()), watch));
        self
    }

    /// Puts the metrics in your registry, which `/metrics` then serves whole.
    pub fn metrics(self, registry: Arc<RwLock<prometheus_client::registry::Registry>>) -> Self {
        Self { metrics: registry, ..self }
    }

    /// Sets the one deadline for a shutdown, whatever started it: 25 s by default.
    ///
    /// These steps share it:
    ///
    /// 1. `/readyz` starts to fail, and no new call starts.
    /// 2. Running calls and daemons are asked to stop, and their results are written.
    /// 3. The Leases are released, so that a standby takes over. A Lease holder's calls get two
    ///    fifths of the timeout. If one has to be cancelled, its Lease is released 5 s later.
    /// 4. The webhook server and your background tasks stop.
    /// 5. Shutdown handlers run, and then the probes stop.
    pub fn shutdown_timeout(self, timeout: Duration) -> Self {
        Self { shutdown_timeout: timeout, ..self }
    }

    /// Moves the handlers and their settings into an engine.
    pub(crate) fn take_engine(&mut self) -> Engine {
        #[cfg(feature = "webhook")]
        self.hand_out_conversions();
        for resource in std::mem::take(&mut self.in_status) {
            self.storage = self.storage.in_status(&resource);
        }
        let engine = Engine::new(&self.name, std::mem::take(&mut self.registry))
            .settings(self.settings.clone())
            .namespaces(self.namespaces.clone())
            .storage(Arc::clone(&self.storage))
            .shared(self.shared.clone());
        self.streams
            .drain(..)
            .fold(engine, |engine, (resource, stream)| engine.stream(resource, stream))
    }

    /// The namespaces in words, with the name of the client's default one if that is served.
    pub(crate) fn served(&self, client: &Client) -> String {
        match self.namespaces == Namespaces::default() {
            true => client.default_namespace().to_owned(),
            false => self.namespaces.to_string(),
        }
    }

    /// Whether replicas must agree on who works.
    pub(crate) fn elects(&self, engine: &Engine) -> bool {
        !self.standalone && self.needs_one_worker(engine)
    }

    /// Whether two replicas that both worked would get in each other's way.
    pub(crate) fn needs_one_worker(&self, engine: &Engine) -> bool {
        engine.writes() || self.hooks.lead
    }

    /// Where this process counts as installed, unless that is the client's default namespace. Its
    /// Leases and its webhooks' Secret are kept there.
    #[cfg(any(feature = "lease", feature = "webhook"))]
    pub(crate) fn own_namespace(&self) -> Option<String> {
        const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
        let pod = std::fs::read_to_string(POD_NAMESPACE).ok();
        pod.map(|name| name.trim().to_owned()).or_else(|| self.first_namespace())
    }

    #[cfg(any(feature = "lease", feature = "webhook"))]
    pub(crate) fn first_namespace(&self) -> Option<String> {
        Some((*self.namespaces.literal()?.first()?).to_owned())
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operator").field("name", &self.name).finish_non_exhaustive()
    }
}
