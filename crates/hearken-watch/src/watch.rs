use std::{fmt, sync::Arc, time::Duration};

use kube_client::Client;
use kube_core::{ApiResource, Resource};

use crate::{
    Budget, Events, ListStrategy, Monitor, driver,
    settings::{Policy, Scope},
};

/// Describes a watch. By default it covers every object of the kind, in all namespaces.
///
/// Turn the client's `default_retry` off. Otherwise kube retries 429, 503 and 504 unseen: the watch
/// then reports a stall in place of the status, and sends more tries than `Retry-After` allows.
///
/// A quiet kind that the API server does not cache, such as Events, is listed again whenever etcd
/// compacts its history. That raises no alarm.
#[derive(Clone)]
#[must_use = "nothing is watched until `start` is called"]
pub struct Watch {
    client: Client,
    scope: Scope,
    policy: Policy,
    budget: Budget,
    on_stall: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Watch {
    /// A watch of any kind.
    pub fn new(client: Client, resource: ApiResource) -> Self {
        let (labels, fields) = Default::default();
        Self {
            client,
            scope: Scope {
                resource,
                namespace: None,
                labels,
                fields,
                metadata_only: false,
                managed_fields: false,
            },
            policy: Policy::default(),
            budget: Budget::default(),
            on_stall: None,
        }
    }

    /// A watch of the kind that `K` stands for.
    pub fn of<K: Resource<DynamicType: Default>>(client: Client) -> Self {
        Self::new(client, ApiResource::erase::<K>(&Default::default()))
    }

    /// Watches one namespace. The kind must be namespaced. As in the API, `""` means all of them.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.scope.namespace = Some(namespace.into()).filter(|name| !name.is_empty());
        self
    }

    /// Sets the label selector, such as `tier=web,!canary`.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.scope.labels = selector.into();
        self
    }

    /// Sets the field selector, such as `metadata.name=leader`.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.scope.fields = selector.into();
        self
    }

    /// Asks for metadata only. Objects still carry the `apiVersion` and `kind` of the watched kind.
    pub fn metadata_only(mut self) -> Self {
        self.scope.metadata_only = true;
        self
    }

    /// Keeps each object's [managed fields](crate::RawObject::managed_fields). By default they are
    /// dropped, since they are often as large as the rest of the object.
    pub fn with_managed_fields(mut self) -> Self {
        self.scope.managed_fields = true;
        self
    }

    /// Shares a budget with other streams. Without this the watch has a default one to itself.
    pub fn budget(mut self, budget: &Budget) -> Self {
        self.budget = budget.clone();
        self
    }

    /// Calls `hook` on a stall, so that the client's owner can drop its other connections too.
    /// Streams that share a budget do so at most once in 5 s or a quarter window, if that is longer.
    /// It runs inside the stream's poll and must not block.
    pub fn on_stall(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.on_stall = Some(Arc::new(hook));
        self
    }

    /// Sets the most objects in a list page: 500 by default, and at least 1. Pages that turn out
    /// too large or too slow are made smaller.
    pub fn page_size(mut self, objects: u32) -> Self {
        self.policy.page_size = objects.max(1);
        self
    }

    /// Sets the time between audits: 10 minutes by default, kept between 1 s and a year. `None`
    /// turns the periodic audit off. One still follows each outage.
    pub fn audit_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        let (min, max) = (Duration::from_secs(1), Duration::from_hours(365 * 24));
        self.policy.audit_interval = interval.into().map(|interval| interval.clamp(min, max));
        self
    }

    /// Sets how existing objects are read.
    pub fn list_strategy(mut self, strategy: ListStrategy) -> Self {
        self.policy.strategy = strategy;
        self
    }

    /// Says that the kind may well not be served, as with an optional CRD. That trouble is then
    /// marked [quiet](crate::Trouble::quiet) and logs no warning.
    pub fn optional(mut self) -> Self {
        self.policy.optional = true;
        self
    }

    /// Joins the budget and returns the stream. The first request is sent when it is first polled.
    pub fn start(self) -> (Events, Monitor) {
        driver::start(self.client, self.scope, self.policy, self.budget, self.on_stall)
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("scope", &self.scope)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
