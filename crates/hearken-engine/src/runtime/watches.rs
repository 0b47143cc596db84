//! Where events come from: the engine's own watches, or streams that the user has given.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use hearken_supervisor::ChildId;
use hearken_watch::{Budget, Event, Events, Monitor, Status, Watch};
use kube_client::Client;
use kube_core::ApiResource;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cluster::Connector,
    handler::{Callback, Spec},
    model::{BoxError, Served, Settings},
    topology::{FeedKey, Inventory, Role},
};

pub(crate) type Hook = Arc<dyn Fn() + Send + Sync>;

/// What the user has said about watching.
#[derive(Default)]
pub(crate) struct Sources {
    /// Each can be taken once.
    pub(crate) streams: Mutex<Vec<(ApiResource, (Events, Monitor))>>,
    pub(crate) budget: Option<Budget>,
    pub(crate) on_stall: Option<Hook>,
    pub(crate) on_forbidden: Option<Hook>,
    pub(crate) connector: Option<Connector>,
}

pub(super) struct Watches {
    pub(super) sources: Sources,
    pub(super) supervisor: hearken_supervisor::Handle,
    client: Client,
    budget: Budget,
    settings: Settings,
}

/// The task of one feed, as others see it.
pub(super) struct FeedTask {
    pub(super) key: FeedKey,
    pub(super) serial: u64,
    pub(super) kind: Arc<Served<Callback>>,
    /// It watches the whole cluster, but speaks only for the members of its kind's shared feed.
    pub(super) shared: bool,
    pub(super) id: OnceLock<ChildId>,
    pub(super) monitor: Mutex<Option<Monitor>>,
    /// Held while an event is applied, so that none is applied once this is false.
    pub(super) active: Mutex<bool>,
    pub(super) busy_since: Mutex<Option<Instant>>,
    /// Kept only if it may take over from another feed, or hand over to one.
    pub(super) told: Mutex<Option<Told>>,
}

/// What the present watch of a feed has told of.
#[derive(Default)]
pub(super) struct Told {
    pub(super) inventory: Inventory,
    pub(super) last_removal: Option<Instant>,
    pub(super) listed: bool,
}

impl Told {
    pub(super) fn note(&mut self, event: &Event) {
        self.inventory.note(event);
        match event {
            Event::Deleted { .. } | Event::Vanished { .. } => {
                self.last_removal = Some(Instant::now());
            }
            Event::Synced => self.listed = true,
            _ => {}
        }
    }
}

impl Settings {
    /// A budget of watch renewals with these settings, for streams that should share one.
    pub fn budget(&self) -> Budget {
        Budget::new(self.watch_rate).windows(self.min_watch_window, self.max_watch_window)
    }
}

impl Watches {
    pub(super) fn new(
        sources: Sources,
        client: Client,
        settings: &Settings,
        supervisor: hearken_supervisor::Handle,
    ) -> Self {
        let budget = sources.budget.clone().unwrap_or_else(|| settings.budget());
        Self { sources, supervisor, client, budget, settings: settings.clone() }
    }

    /// A watch with the operator's settings.
    pub(super) fn watch(&self, resource: ApiResource) -> Watch {
        let on_stall = self.sources.on_stall.clone();
        Watch::new(self.client.clone(), resource)
            .budget(&self.budget)
            .on_stall(move || on_stall.iter().for_each(|hook| hook()))
            .page_size(self.settings.page_size)
            .audit_interval(self.settings.audit_interval)
            .list_strategy(self.settings.list_strategy)
    }

    pub(super) fn open(
        &self,
        FeedTask { key, kind, .. }: &FeedTask,
    ) -> Result<(Events, Monitor), BoxError> {
        if kind.given && key.role == Role::Main {
            let mut streams = self.sources.streams.lock();
            let given = streams.extract_if(.., |(resource, _)| *resource == kind.resource).next();
            return Ok(given.ok_or("a given stream cannot be restarted")?.1);
        }
        let mut watch =
            self.watch(kind.resource.clone()).namespace(key.namespace.clone().unwrap_or_default());
        let needs_content = |sink: &Arc<Spec>| {
            !sink.action.metadata_only
                || sink.filter.without(&kind.selector).looks_beyond_metadata()
        };
        let whole = kind.is_handled() || kind.sinks.iter().any(needs_content);
        let is_mirrored = key.role != Role::Leftovers && kind.is_mirrored();
        if !(is_mirrored || (key.role == Role::Main && whole)) {
            watch = watch.metadata_only();
        }
        let selector = match key.role {
            Role::Main => Some(&kind.selector),
            Role::Leftovers => Some(&kind.place),
            Role::Demanded => None,
        };
        if let Some(selector) = selector {
            watch = watch.labels(selector.label_selector().unwrap_or_default());
            watch = watch.fields(selector.field_selector().unwrap_or_default());
        }
        if is_mirrored || (key.role != Role::Demanded && kind.set.writes()) {
            watch = watch.with_managed_fields();
        }
        Ok(if kind.is_optional() { watch.optional() } else { watch }.start())
    }
}

impl FeedTask {
    pub(super) fn new(
        key: FeedKey,
        serial: u64,
        kind: Arc<Served<Callback>>,
        shared: bool,
    ) -> Self {
        let (id, monitor, busy_since, told) = Default::default();
        Self { key, serial, kind, shared, id, monitor, active: true.into(), busy_since, told }
    }

    pub(super) fn status(&self) -> Option<Status> {
        self.monitor.lock().as_ref().map(Monitor::status)
    }

    /// Whether it has told of any object in a namespace that it watches.
    pub(super) fn has_any(&self, namespace: &str) -> bool {
        match self.shared {
            true => self.told.lock().as_ref().is_some_and(|it| it.inventory.has_any(namespace)),
            false => self.status().is_some_and(|status| status.counters.events > 0),
        }
    }

    /// How long it has been applying its present event.
    pub(super) fn busy_for(&self) -> Duration {
        self.busy_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }
}
