//! The drivers: tasks that do what the pure folders decide, and tell them what happened.

mod call;
mod clock;
mod clusters;
mod daemon;
mod denials;
mod discovery;
mod dispatch;
mod echo;
mod extras;
mod feed;
mod host;
mod ingest;
mod leftovers;
mod namespaces;
mod observe;
mod ownership;
mod pause;
mod related;
mod selectors;
mod sharing;
mod site;
mod state;
mod subject;
mod term;
mod trace;
mod wakes;
mod warnings;
mod watchdog;
mod watches;
mod worker;

use std::sync::{Arc, atomic::AtomicBool};

use hearken_supervisor::{Child, Restart, Stop, Supervisor};
use jiff::Timestamp;
use kube_client::Client;
pub(crate) use observe::Glimpse;
pub(crate) use related::{Declared, Relatives};
pub use term::Ownership;
pub(crate) use watches::Sources;

use self::{clock::Clock, clusters::Clusters, state::Work, warnings::Warnings, watches::Watches};
use crate::{
    cache::Shared,
    cluster::Connection,
    handler::{Callback, Setup},
    model::{BoxError, Class, EventLevel, Key, Name, Notice, Redactor, Served},
    report::{self, Recorder, Reporter},
    topology::Resolver,
};

/// What the drivers of one engine share.
pub(crate) struct Runtime {
    pub(crate) setup: Setup,
    /// For the user's code outside calls. It is not tied to any shard.
    pub(crate) client: Client,
    shared: Shared,
    clock: Clock,
    /// Not fenced: for reads, and for making the connections that are.
    connection: Connection,
    redactor: Redactor,
    ownership: Option<Arc<dyn Ownership>>,
    resolver: tokio::sync::Mutex<Resolver>,
    watches: Watches,
    clusters: Clusters,
    work: Work,
    reporter: Reporter,
    daemons: hearken_supervisor::Handle,
    /// The server has not refused us `blockOwnerDeletion`.
    may_block_owners: AtomicBool,
}

impl Runtime {
    /// Makes the runtime, and the tree of its tasks.
    pub(crate) fn start(
        setup: Setup,
        shared: Shared,
        mut sources: Sources,
        ownership: Option<Arc<dyn Ownership>>,
        client: Client,
        now: Timestamp,
    ) -> (Supervisor, Arc<Self>) {
        for handler in setup.registry.handlers() {
            handler.action.sink().inspect(|sink| sink.publish(&handler.id, &shared.0));
        }
        let level = if setup.storage.is_some() { setup.settings.events } else { EventLevel::Off };
        let (recorder, notes) = Recorder::new(level);
        let (reporter, redactor) = (Reporter::new(recorder), Redactor::default());
        let (metrics, warnings) = (Arc::clone(&reporter.metrics), Warnings::default());
        let connection = Connection::new(client, subject::writes_by_hand, move |verb, response| {
            metrics.count_request(verb, response.map(|it| it.status().as_u16()));
            response.inspect(|it| warnings.hear(it.headers(), matches!(verb, "read" | "watch")));
        });
        let feeds = Supervisor::new("feeds").stop_concurrently();
        let daemons = Supervisor::new("daemons").stop_concurrently();
        let runtime = Arc::new(Self {
            client: connection.client(Some(redactor.clone())),
            clusters: Clusters::new(sources.connector.take(), &setup.settings),
            watches: Watches::new(
                sources,
                connection.client(None),
                &setup.settings,
                feeds.handle(),
            ),
            resolver: Resolver::default().into(),
            work: Work::new(&setup.name),
            clock: Clock::start(now),
            daemons: daemons.handle(),
            may_block_owners: true.into(),
            setup,
            shared,
            connection,
            redactor,
            ownership,
            reporter,
        });
        if runtime.ownership.is_none() {
            runtime.acquire(0);
        }

        // They stop in reverse: calls first, and last the Events that those may still post.
        let notes = Arc::new(tokio::sync::Mutex::new(notes));
        let workers = Arc::clone(&runtime);
        let tasks = Supervisor::new("engine")
            .child(runtime.task_with_stop("events", move |runtime, stop| {
                let notes = Arc::clone(&notes);
                async move {
                    let now = || runtime.clock.now();
                    report::publish(&runtime.setup.name, &mut *notes.lock().await, now, &stop)
                        .await;
                    Ok(())
                }
            }))
            .child(feeds)
            .child(runtime.task("topology", feed::keep_feeds))
            .child(runtime.task("namespaces", namespaces::follow))
            .child(runtime.task("discovery", discovery::discover))
            .child(runtime.task("leftovers", leftovers::find_in_former_namespaces))
            .child(runtime.task("channels", wakes::read_channels))
            .child(runtime.task("broadcasts", wakes::broadcast))
            .child(runtime.task("watchdog", watchdog::watch_over))
            .child(runtime.task("clusters", clusters::keep))
            .child(daemons)
            // Stopping it ends every term. As it runs only once, the tree cannot be restarted
            // around it, and a task that fails for good ends the engine.
            .child(Child::once("workers", move |stop| dispatch::dispatch(workers, stop)));
        (tasks, runtime)
    }

    /// Gives the scheduler what a watch has said.
    fn deliver(&self, kind: &Served<Callback>, name: Name, notice: Notice, class: Class) {
        let (shard, traits, now) = (self.shard_of(&name), kind.traits(), self.clock.now());
        let key = Key { kind: kind.id, name };
        self.work.change(|state| state.scheduler.deliver((key, shard), notice, class, traits, now));
    }

    /// A task that runs until it is dropped at the stop: for it to end sooner is a fault.
    fn task<Fut>(self: &Arc<Self>, name: &str, run: fn(Arc<Self>) -> Fut) -> Child
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.task_with_stop(name, move |runtime, stop| async move {
            tokio::select! {
                biased;
                () = stop.wait() => Ok(()),
                ended = run(runtime) => ended,
            }
        })
    }

    fn task_with_stop<Fut>(
        self: &Arc<Self>,
        name: &str,
        run: impl Fn(Arc<Self>, Stop) -> Fut + Send + 'static,
    ) -> Child
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let runtime = Arc::clone(self);
        Child::new(name, move |stop| run(Arc::clone(&runtime), stop)).restart(Restart::Always)
    }
}
