//! The task that follows one kind in one namespace, or in all.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::StreamExt as _;
use hearken_registry::Cause;
use hearken_supervisor::{BoxError, Child, ChildId, Restart, Stop};
use hearken_watch::{Event, Events, Monitor, RawObject, Trouble, TroubleKind};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Served, ingest::Ingest};
use crate::{
    cluster::Api,
    core::Core,
    name::Name,
    work::{Class, Notice},
};

/// The sweep is housekeeping, and the watch beside it reports any lasting trouble.
const SWEEP_RETRY: Duration = Duration::from_secs(15);
/// Writes that may be made before the first list is complete. The watch begins only then, so each
/// object that is written stays unpacked until its echo comes, and each write slows the list that
/// every fresh edit is waiting for.
const EARLY_WRITES: u64 = 256;

pub(crate) struct Feed {
    pub(crate) namespace: Option<String>,
    monitor: Mutex<Option<Monitor>>,
    synced: AtomicBool,
    writes: AtomicU64,
    epoch: AtomicU64,
    task: OnceLock<ChildId>,
    /// Held while an event is applied, so that none is applied once this is false.
    active: Mutex<bool>,
    busy_since: Mutex<Option<Instant>>,
}

impl Feed {
    pub(super) fn new(namespace: Option<String>) -> Self {
        Self {
            namespace,
            monitor: Mutex::default(),
            synced: AtomicBool::new(false),
            writes: AtomicU64::new(0),
            epoch: AtomicU64::new(0),
            task: OnceLock::new(),
            active: Mutex::new(true),
            busy_since: Mutex::default(),
        }
    }

    /// `kind` or `kind/namespace`, as in the names of checks and tasks.
    pub(crate) fn path(&self, kind: &Served) -> String {
        self.namespace
            .as_ref()
            .map_or_else(|| kind.to_string(), |namespace| format!("{kind}/{namespace}"))
    }

    pub(crate) fn monitor(&self) -> Option<Monitor> {
        self.monitor.lock().clone()
    }

    pub(crate) fn trouble(&self) -> Option<Trouble> {
        self.monitor()?.status().trouble
    }

    /// How long it has been applying its present event.
    pub(crate) fn busy_for(&self) -> Duration {
        self.busy_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced.load(SeqCst)
    }

    /// Has the watch look out for a version that we wrote.
    pub(super) fn expect(&self, written: &RawObject) {
        self.writes.fetch_add(1, SeqCst);
        if let Some(monitor) = self.monitor() {
            monitor.expect(written.uid(), written.resource_version());
        }
    }

    /// Whether the work must wait for the rest of the first list.
    pub(super) fn is_outpaced(&self) -> bool {
        !self.is_synced() && self.writes.load(SeqCst) >= EARLY_WRITES
    }

    /// Whether its kind is optional and absent.
    pub(crate) fn is_excused(&self) -> bool {
        self.trouble().is_some_and(|trouble| trouble.quiet)
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        self.trouble().is_some_and(|trouble| trouble.kind == TroubleKind::Forbidden)
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub(super) fn start(self: &Arc<Self>, core: &Arc<Core>, kind: &Arc<Served>) {
        let parts = (Arc::clone(self), Arc::clone(core), Arc::clone(kind));
        let task = Child::new(self.path(kind), move |stop| {
            let (feed, core, kind) = parts.clone();
            async move { feed.run(&core, &kind, stop).await }
        });
        // Adding fails only during shutdown.
        if let Ok(id) = core.feeds.add(task.restart(Restart::Always)) {
            self.task.get_or_init(|| id);
        }
    }

    pub(super) fn stop(&self, core: &Core) {
        *self.active.lock() = false;
        if let Some(id) = self.task.get() {
            drop(core.feeds.remove(*id));
        }
    }

    /// Stops it because its namespace is no longer served, and lets go of what is there.
    pub(super) fn retire(&self, core: &Core, kind: &Arc<Served>) {
        self.stop(core);
        let ingest = Ingest { core, kind };
        self.known(core, kind).into_iter().for_each(|name| ingest.missing(name, None));
    }

    fn known(&self, core: &Core, kind: &Served) -> HashSet<Name> {
        let cached = kind.set.iter().filter_map(|h| h.action.sink()).flat_map(|sink| sink.names());
        let names = cached.chain(core.board.names(kind));
        names.filter(|name| name.is_within(self.namespace.as_deref())).collect()
    }

    async fn run(&self, core: &Core, kind: &Arc<Served>, stop: Stop) -> Result<(), BoxError> {
        // A list that begins now has all that earlier owners wrote.
        let epoch = *core.plan.epoch.borrow();
        let (events, monitor) = self.open(core, kind)?;
        *self.monitor.lock() = Some(monitor.clone());
        *self.busy_since.lock() = None;
        self.epoch.store(epoch, SeqCst);
        let sweep = Notify::new();
        tokio::select! {
            () = stop.wait() => Ok(()),
            () = self.follow(core, kind, events, &sweep) => Err("the stream of events ended".into()),
            never = self.keep_up(core, &monitor, &sweep) => match never {},
            never = self.sweep(core, kind, &sweep) => match never {},
        }
    }

    fn open(&self, core: &Core, kind: &Served) -> Result<(Events, Monitor), BoxError> {
        if let Some((_, given)) = core.streams.iter().find(|(given, _)| *given == kind.resource) {
            return given.lock().take().ok_or_else(|| "a given stream cannot be restarted".into());
        }
        let mut watch = core.watch(kind.resource.clone());
        if let Some(namespace) = &self.namespace {
            watch = watch.namespace(namespace);
        }
        if let Some(selector) = kind.selector.label_selector() {
            watch = watch.labels(selector);
        }
        if kind.set.iter().all(|h| h.cause == Cause::Index && h.action.metadata_only) {
            watch = watch.metadata_only();
        }
        Ok(if kind.optional { watch.optional() } else { watch }.start())
    }

    async fn follow(&self, core: &Core, kind: &Arc<Served>, mut events: Events, sweep: &Notify) {
        // A new stream cannot know what an earlier one, which crashed, had told us.
        let mut unconfirmed = self.known(core, kind);
        let ingest = Ingest { core, kind };
        while let Some(event) = events.next().await {
            // A page of a list is ready all at once, and must not keep the thread to itself.
            tokio::task::consume_budget().await;
            let active = self.active.lock();
            *self.busy_since.lock() = Some(Instant::now());
            match event {
                _ if !*active => {}
                Event::Applied { object, listed, .. } => {
                    let name = Name::of(&object);
                    unconfirmed.remove(&name);
                    // What a relist finds is news.
                    let class =
                        if listed && !self.is_synced() { Class::Backlog } else { Class::Fresh };
                    ingest.applied(name, object, listed, class);
                }
                Event::Deleted { object, .. } => ingest.missing(Name::of(&object), Some(object)),
                Event::Vanished { namespace, name, .. } => {
                    ingest.missing(Name::new(namespace.as_deref(), &name), None);
                }
                Event::RolledBack => core.board.roll_back(kind, self.namespace.as_deref()),
                Event::Synced => {
                    std::mem::take(&mut unconfirmed)
                        .into_iter()
                        .for_each(|n| ingest.missing(n, None));
                    // The CRD may have changed while we were not looking.
                    kind.inline_status.store(false, SeqCst);
                    self.synced.store(true, SeqCst);
                    core.note_progress();
                    sweep.notify_one();
                }
                _ => {}
            }
            *self.busy_since.lock() = None;
        }
    }

    /// Each time that a shard is acquired, makes sure that we have seen what its last owner wrote.
    async fn keep_up(&self, core: &Core, monitor: &Monitor, sweep: &Notify) -> Infallible {
        let mut epochs = core.plan.epoch.subscribe();
        core.note_progress();
        while let Ok(epoch) = epochs.wait_for(|epoch| *epoch > self.epoch()).await.map(|e| *e) {
            monitor.catch_up().await;
            self.epoch.store(epoch, SeqCst);
            core.note_progress();
            sweep.notify_one();
        }
        std::future::pending().await
    }

    /// Finds objects that carry our marks but that the selector hides: they lost their label
    /// while nobody was watching, and would otherwise keep the finalizer for ever.
    async fn sweep(&self, core: &Core, kind: &Arc<Served>, due: &Notify) -> Infallible {
        let marks = kind.set.iter().any(|handler| handler.finalizer || handler.cause.keeps_state());
        loop {
            due.notified().await;
            if !(marks && kind.set.writes() && kind.selector.label_selector().is_some()) {
                continue;
            }
            let api = Api::new(&core.client, &kind.resource);
            let strays = api.list_metadata(self.namespace.as_deref(), None, |object| {
                kind.set.storage().marks(object) && kind.selector.accepts(object) == Ok(false)
            });
            match strays.await {
                Ok(strays) => {
                    for stray in strays {
                        core.board.deliver(
                            core,
                            kind,
                            Name::of(&stray),
                            Notice::Stray(stray),
                            Class::Backlog,
                        );
                    }
                }
                Err(failure) => {
                    tracing::debug!(kind = kind.label, error = failure.to_string(), "cannot sweep");
                    tokio::time::sleep(SWEEP_RETRY).await;
                    due.notify_one();
                }
            }
        }
    }
}
