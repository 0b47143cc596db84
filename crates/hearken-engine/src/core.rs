//! What all of a running engine's tasks share.

use std::{sync::Arc, time::Duration};

use hearken_registry::{Object, Storage};
use hearken_watch::{Budget, Events, Monitor, Watch};
use jiff::Timestamp;
use kube_client::Client;
use kube_core::ApiResource;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    EventLevel, Ownership, Registry, Settings,
    cluster::Gate,
    context::Operator,
    plan::Plan,
    report::{Metrics, redact},
    work::Board,
};

pub(crate) type Hook = Arc<dyn Fn() + Send + Sync>;

/// A stream that the user gave in place of our watch of a kind. It can be taken once.
pub(crate) type GivenStream = (ApiResource, Mutex<Option<(Events, Monitor)>>);

pub(crate) struct Core {
    pub(crate) operator: Arc<Operator>,
    pub(crate) registry: Registry,
    pub(crate) settings: Settings,
    /// `None` makes every kind an observed one.
    pub(crate) storage: Option<Arc<dyn Storage>>,
    /// Not fenced: for reads, and for making the gates that are.
    pub(crate) gate: Gate,
    /// The same as a client.
    pub(crate) client: Client,
    pub(crate) ownership: Option<Arc<dyn Ownership>>,
    pub(crate) streams: Vec<GivenStream>,
    pub(crate) budget: Budget,
    pub(crate) on_stall: Hook,
    pub(crate) on_forbidden: Hook,
    pub(crate) plan: Plan,
    pub(crate) board: Board,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) feeds: hearken_supervisor::Handle,
    pub(crate) daemons: hearken_supervisor::Handle,
    pub(crate) clock: Clock,
}

impl Core {
    /// A watch with the operator's settings.
    pub(crate) fn watch(&self, resource: ApiResource) -> Watch {
        let on_stall = Arc::clone(&self.on_stall);
        Watch::new(self.client.clone(), resource)
            .budget(&self.budget)
            .on_stall(move || on_stall())
            .page_size(self.settings.page_size)
            .audit_interval(self.settings.audit_interval)
            .list_strategy(self.settings.list_strategy)
    }

    /// Tells both the operator's owner and the object's that something is wrong with an object.
    pub(crate) fn complain(
        &self,
        client: &Client,
        object: &Object,
        reason: &'static str,
        message: &str,
    ) {
        let message = redact(message, object);
        tracing::warn!(reason, error = message, "trouble with this object");
        self.metrics.count_complaint(reason);
        self.operator.recorder.post(client, object, EventLevel::Warning, reason, &message);
    }
}

/// Wall-clock time, which stored state needs, that advances as the monotonic clock does: setting
/// the system's clock neither fires timers nor holds them back.
pub(crate) struct Clock {
    wall: Timestamp,
    origin: Instant,
}

impl Clock {
    pub(crate) fn start(wall: Timestamp) -> Self {
        Self { wall, origin: Instant::now() }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.wall.checked_add(self.origin.elapsed()).unwrap_or(self.wall)
    }

    /// Anything more than a year away is looked at again in a year.
    pub(crate) fn instant(&self, at: Timestamp) -> Instant {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let wait: Duration = at.duration_since(self.now()).try_into().unwrap_or_default();
        Instant::now() + wait.min(YEAR)
    }
}
