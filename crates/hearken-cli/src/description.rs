//! What the commands know of an operator.

use std::time::Duration;

use hearken_engine::{Engine, Inspector, Right};
use hearken_probe::Endpoint;
use hearken_registry::Conversions;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;

use crate::output::Result;

/// An operator that has not started, with the [`Overrides`](crate::Overrides) applied.
#[derive(Debug)]
#[non_exhaustive]
pub struct Description {
    /// The name that its engine has.
    pub name: String,
    /// Its handlers and their settings.
    pub engine: Engine,
    /// What is wrong with the set-up outside the engine. With any mistake, a command only lists them.
    pub mistakes: Vec<String>,
    /// The CRDs that `manifests` prints and `check` looks for.
    pub crds: Vec<CustomResourceDefinition>,
    /// The rights that the program's own code uses.
    pub rights: Vec<Right>,
    /// The namespace that `manifests` installs it in, unless a flag says. Else that is `default`.
    pub install_namespace: Option<String>,
    /// The namespace that `check` takes it to run in, unless a flag says. Else that is the client's.
    pub own_namespace: Option<String>,
    /// Whether two replicas that both worked would get in each other's way.
    pub needs_one_worker: bool,
    /// Whether it uses no Leases even then.
    pub standalone: bool,
    /// Into how many shards its Leases split the objects.
    pub shards: u32,
    /// Where the Leases are, if not in the operator's own namespace.
    pub lease_namespace: Option<String>,
    /// The Lease duration, renew deadline and retry period, unless they are the default.
    pub lease_timings: Option<[Duration; 3]>,
    /// Where it serves its probes.
    pub probes: Option<Endpoint>,
    /// How long its shutdown may take.
    pub shutdown_timeout: Duration,
    /// Its admission and conversion webhooks.
    #[cfg(feature = "webhook")]
    pub webhooks: Option<hearken_webhook::Webhooks>,
}

impl Description {
    /// An operator that has only this engine, and elects a leader if the engine writes.
    pub fn new(name: impl Into<String>, engine: Engine) -> Self {
        Self {
            name: name.into(),
            needs_one_worker: engine.writes(),
            engine,
            mistakes: Vec::new(),
            crds: Vec::new(),
            rights: Vec::new(),
            install_namespace: None,
            own_namespace: None,
            standalone: false,
            shards: 1,
            lease_namespace: None,
            lease_timings: None,
            probes: None,
            shutdown_timeout: Duration::from_secs(25),
            #[cfg(feature = "webhook")]
            webhooks: None,
        }
    }

    pub(crate) fn conversions(&self) -> &[Conversions] {
        #[cfg(feature = "webhook")]
        if let Some(webhooks) = &self.webhooks {
            return webhooks.conversions();
        }
        &[]
    }

    pub(crate) fn conversions_of(&self, crd: &CustomResourceDefinition) -> Option<&Conversions> {
        self.conversions().iter().find(|kind| kind.crd().metadata.name == crd.metadata.name)
    }

    /// The declared CRDs, but for those that also have conversions: these say more.
    pub(crate) fn plain_crds(&self) -> impl Iterator<Item = &CustomResourceDefinition> {
        self.crds.iter().filter(|crd| self.conversions_of(crd).is_none())
    }

    pub(crate) fn all_crds(&self) -> Vec<&CustomResourceDefinition> {
        self.plain_crds().chain(self.conversions().iter().map(Conversions::crd)).collect()
    }

    /// An answer that leaves a required kind out would mislead.
    pub(crate) async fn inspect_whole(&self, client: Option<&Client>) -> Result<Inspector<'_>> {
        let inspector = self.engine.inspect(client).await?;
        inspector
            .absent()
            .for_each(|reason| tracing::warn!(reason, "an optional kind is left out"));
        match Vec::from_iter(inspector.problems()).join("; ") {
            problems if problems.is_empty() => Ok(inspector),
            problems => Err(problems.into()),
        }
    }
}
