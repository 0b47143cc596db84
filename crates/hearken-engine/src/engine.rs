//! Setting an engine up.

use std::{collections::BTreeSet, fmt, sync::Arc};

use futures::{FutureExt as _, TryFutureExt as _};
use hearken_registry::{AnnotationStorage, Storage};
use hearken_supervisor::Supervisor;
use hearken_watch::{Budget, Events, Monitor};
use jiff::Timestamp;
use kube_client::Client;
use kube_core::ApiResource;

use crate::{
    Handle, InspectError, Inspector, Namespaces, Ownership, Registry, Settings, SetupError, Shared,
    cluster::Remote,
    handler::Setup,
    inspect,
    model::BoxError,
    runtime::{Runtime, Sources},
};

/// An engine that has not started.
#[must_use]
pub struct Engine {
    setup: Setup,
    shared: Shared,
    sources: Sources,
    ownership: Option<Arc<dyn Ownership>>,
    start_time: Option<Timestamp>,
}

impl Engine {
    /// An engine for these handlers. `name` names the finalizer, annotations and field manager.
    pub fn new(name: impl Into<String>, registry: Registry) -> Self {
        let name = name.into();
        let setup = Setup {
            storage: Some(Arc::new(AnnotationStorage::new(&name))),
            name,
            registry,
            settings: Settings::default(),
            namespaces: Namespaces::default(),
            given: Vec::new(),
        };
        Self {
            setup,
            shared: Shared::default(),
            sources: Sources::default(),
            ownership: None,
            start_time: None,
        }
    }

    /// Sets the limits and timings.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.setup.settings = settings;
        self
    }

    /// Sets the namespaces to serve: the client's default one unless this is called.
    pub fn namespaces(mut self, namespaces: Namespaces) -> Self {
        self.setup.namespaces = namespaces;
        self
    }

    /// Sets where state is kept. One that never writes makes the whole operator an observer,
    /// which posts no Events either.
    pub fn storage(mut self, storage: Arc<dyn Storage>) -> Self {
        self.setup.storage = storage.finalizer().is_some().then_some(storage);
        self
    }

    /// Sets the values that handlers find by type.
    pub fn shared(self, shared: Shared) -> Self {
        Self { shared, ..self }
    }

    /// Takes all events of one kind from `stream`, in place of the engine's own watches.
    pub fn stream(mut self, resource: ApiResource, stream: (Events, Monitor)) -> Self {
        self.setup.given.push(resource.clone());
        self.sources.streams.get_mut().push((resource, stream));
        self
    }

    /// Shares the work with other replicas. Nothing is handled until [`Handle::acquired`].
    pub fn ownership(self, ownership: Arc<dyn Ownership>) -> Self {
        Self { ownership: Some(ownership), ..self }
    }

    /// Shares a budget of watch renewals with other streams, in place of one of its own.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.sources.budget = Some(budget);
        self
    }

    /// Sets the wall-clock time at the start, for a run on virtual time. From there the engine's
    /// time advances as tokio's clock does.
    pub fn start_time(self, time: Timestamp) -> Self {
        Self { start_time: Some(time), ..self }
    }

    /// Calls `hook` when a watch stalls, so that the client can drop its other connections.
    pub fn on_stall(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.sources.on_stall = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` now and then while a watch is forbidden, so that the client can log in again.
    pub fn on_forbidden(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.sources.on_forbidden = Some(Arc::new(hook));
        self
    }

    /// Lets handlers use [other clusters](crate::Context::cluster). `connect` is given a name for the
    /// log and a kubeconfig. It gives a client, and a hook that drops that client's connections.
    ///
    /// The kubeconfig is a tenant's input, so `connect` must run nothing and read no file that it
    /// names. Its error is shown on objects.
    pub fn connector<Fut, Hook, E>(
        mut self,
        connect: impl Fn(String, Vec<u8>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(Client, Hook), E>> + Send + 'static,
        Hook: Fn() + Send + Sync + 'static,
        E: Into<BoxError> + 'static,
    {
        self.sources.connector = Some(Box::new(move |name, kubeconfig| {
            let remote =
                connect(name, kubeconfig).map_ok(|(client, hook)| Remote::new(client, hook));
            remote.map_err(Into::into).boxed()
        }));
        self
    }

    /// The namespaces that it is set to serve.
    pub fn served(&self) -> &Namespaces {
        &self.setup.namespaces
    }

    /// Whether any handler may write, so that replicas must agree on who does.
    pub fn writes(&self) -> bool {
        let mut handlers = self.setup.registry.handlers().iter();
        self.setup.storage.is_some()
            && handlers.any(|h| h.action.function().is_some() && !h.read_only)
    }

    /// Adds to a CRD, as JSON, the field for state in the status, if its kind may have state.
    pub fn declare_state(&self, crd: &mut serde_json::Value) {
        let [group, kind] = [&crd["spec"]["group"], &crd["spec"]["names"]["kind"]]
            .map(|name| name.as_str().unwrap_or_default());
        let mut handlers =
            self.setup.registry.handlers().iter().filter(|h| h.kind.may_be(group, kind));
        if handlers.any(|h| !h.read_only && (h.cause.keeps_state() || h.cause.is_deletion())) {
            self.setup.storage.iter().for_each(|storage| storage.declare_in(crd));
        }
    }

    /// Every mistake in the set-up, found without a request.
    pub fn mistakes(&self) -> Vec<String> {
        self.setup.mistakes()
    }

    /// The kinds that are given by name or category, which only a cluster can resolve.
    pub fn named_kinds(&self) -> BTreeSet<String> {
        inspect::named_kinds(&self.setup)
    }

    /// Resolves the handlers' kinds, to answer questions without starting. The client is needed,
    /// and used, only if there are [`named_kinds`](Self::named_kinds).
    ///
    /// # Errors
    /// Discovery failed. A kind that the cluster lacks is among the [`Inspector::problems`].
    pub async fn inspect(&self, client: Option<&Client>) -> Result<Inspector<'_>, InspectError> {
        Inspector::new(&self.setup, client).await
    }

    /// Those of `scopes` in which another installation of this operator is certain to work on none
    /// of this engine's objects. Each is a [`Namespaces`] as it is displayed, or `*` for all.
    pub fn disjoint<'a>(
        &'a self,
        client: &'a Client,
        scopes: Vec<String>,
    ) -> impl Future<Output = Vec<String>> + Send + 'a {
        crate::inspect::disjoint(&self.setup, client, scopes)
    }

    /// Makes the engine's tree of tasks, to run or to add to another, and a handle to it. Call
    /// this inside a tokio runtime. The tree ends with an [`AccessError`](crate::AccessError) if
    /// the operator stays locked out, and with a task's error if that passes its restart budget.
    /// It cannot be restarted.
    ///
    /// # Errors
    /// The set-up has mistakes.
    pub fn start(self, client: Client) -> Result<(Supervisor, Handle), SetupError> {
        SetupError::check(self.mistakes())?;
        let Self { setup, shared, sources, ownership, start_time } = self;
        let now = start_time.unwrap_or_else(Timestamp::now);
        let (tasks, runtime) = Runtime::start(setup, shared, sources, ownership, client, now);
        Ok((tasks, Handle(runtime)))
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("name", &self.setup.name).finish_non_exhaustive()
    }
}
