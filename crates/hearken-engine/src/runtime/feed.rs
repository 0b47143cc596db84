//! A task for each feed that the topology wants.

use std::{convert::Infallible, sync::Arc};

use futures::StreamExt as _;
use hearken_supervisor::{Child, Restart, Stop};
use hearken_watch::{Event, Events, Monitor};
use tokio::time::Instant;

use super::{
    Runtime,
    ingest::Ingest,
    leftovers::Leftovers,
    selectors, sharing,
    state::State,
    watches::{FeedTask, Told},
};
use crate::{
    model::BoxError,
    topology::{FeedKey, Role},
};

/// Starts and stops tasks as the topology changes.
pub(super) async fn keep_feeds(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    loop {
        let Changes { departed, ended, begun } = runtime.work.until(differences).await;
        for (shared, namespace) in departed {
            let key = FeedKey::new(Role::Main, shared.key.kind, Some(&namespace));
            let part = FeedTask::new(key, shared.serial, Arc::clone(&shared.kind), false);
            // An event of that namespace may be under way.
            let _no_event_is_applied = shared.active.lock();
            Ingest::retire(&runtime, &part);
        }
        for feed in ended {
            *feed.active.lock() = false;
            drop(feed.id.get().map(|id| runtime.watches.supervisor.remove(*id)));
            let is_replaced = begun.iter().any(|next| next.key == feed.key);
            if feed.key.role != Role::Leftovers && !feed.shared && !is_replaced {
                Ingest::retire(&runtime, &feed);
            }
        }
        for feed in begun {
            let mut path = vec![feed.kind.label.as_str()];
            path.extend(feed.key.namespace.as_deref());
            path.extend((feed.key.role == Role::Leftovers).then_some("left"));
            let parts = (Arc::clone(&runtime), Arc::clone(&feed));
            let task =
                Child::new(path.join("/"), move |stop| run(parts.0.clone(), parts.1.clone(), stop));
            // Adding fails only during shutdown.
            if let Ok(id) = runtime.watches.supervisor.add(task.restart(Restart::Always)) {
                feed.id.get_or_init(|| id);
            }
        }
    }
}

struct Changes {
    /// Namespaces, each with the shared feed that it has left.
    departed: Vec<(Arc<FeedTask>, String)>,
    ended: Vec<Arc<FeedTask>>,
    begun: Vec<Arc<FeedTask>>,
}

/// Brings the list of tasks up to date, and gives those to stop and those to start, if any.
fn differences(state: &mut State) -> Option<Changes> {
    let State { topology, feeds, catalog, .. } = state;
    let departed = topology.take_departed().into_iter().filter_map(|(kind, namespace)| {
        Some((Arc::clone(feeds.get(&FeedKey::new(Role::Main, kind, None))?), namespace))
    });
    let (departed, wanted) = (Vec::from_iter(departed), topology.feeds());
    let ended = feeds
        .extract_if(.., |key, task| wanted.get(key).is_none_or(|feed| feed.serial != task.serial));
    let ended = Vec::from_iter(ended.map(|(_, task)| task));
    let missing = wanted.iter().filter(|(key, _)| !feeds.contains_key(key));
    let begun = Vec::from_iter(missing.filter_map(|(key, feed)| {
        let kind = Arc::clone(&catalog.kinds.get(&key.kind)?.served);
        Some(Arc::new(FeedTask::new(key.clone(), feed.serial, kind, topology.is_shared(key))))
    }));
    feeds.extend(begun.iter().map(|task| (task.key.clone(), Arc::clone(task))));
    let any = !(departed.is_empty() && ended.is_empty() && begun.is_empty());
    any.then_some(Changes { departed, ended, begun })
}

async fn run(runtime: Arc<Runtime>, feed: Arc<FeedTask>, stop: Stop) -> Result<(), BoxError> {
    let work = async {
        match feed.shared && feed.key.role == Role::Main {
            true => sharing::while_allowed(&runtime, &feed, || watch(&runtime, &feed)).await,
            false => watch(&runtime, &feed).await,
        }
    };
    tokio::select! {
        biased;
        () = stop.wait() => Ok(()),
        ended = work => ended,
    }
}

/// Follows one stream. That ends well only if it is shared, and forbidden.
async fn watch(runtime: &Runtime, feed: &FeedTask) -> Result<(), BoxError> {
    // A list that begins now has all that earlier owners wrote.
    let epoch = runtime.work.lock(|state| state.topology.epoch());
    let (events, monitor) = runtime.watches.open(feed)?;
    (*feed.monitor.lock(), *feed.busy_since.lock()) = (Some(monitor.clone()), None);
    *feed.told.lock() = runtime.may_share(feed).then(Told::default);
    let is_main = feed.key.role == Role::Main;
    tokio::select! {
        biased;
        never = keep_up(runtime, feed, &monitor, epoch), if is_main => match never {},
        never = selectors::check_unshared_fields(runtime, feed), if is_main => match never {},
        () = sharing::admit_until_forbidden(runtime, feed, &monitor), if is_main && feed.shared => Ok(()),
        () = follow(runtime, feed, events) => Err("the stream of events ended".into()),
    }
}

async fn follow(runtime: &Runtime, feed: &FeedTask, mut events: Events) {
    let mut take: Box<dyn FnMut(Event) + Send> = if feed.key.role == Role::Leftovers {
        let mut leftovers = Leftovers::new(runtime, feed);
        Box::new(move |event| leftovers.take(event))
    } else {
        let mut ingest = Ingest::new(runtime, feed);
        Box::new(move |event| ingest.take(event))
    };
    while let Some(event) = events.next().await {
        // A page of a list is ready all at once, and must not keep the thread to itself.
        tokio::task::consume_budget().await;
        let active = feed.active.lock();
        if *active {
            *feed.busy_since.lock() = Some(Instant::now());
            feed.told.lock().iter_mut().for_each(|told| told.note(&event));
            take(event);
            *feed.busy_since.lock() = None;
        }
    }
}

/// As each term begins, makes sure that we have seen what the last owner wrote.
async fn keep_up(
    runtime: &Runtime,
    feed: &FeedTask,
    monitor: &Monitor,
    mut epoch: u64,
) -> Infallible {
    loop {
        runtime.work.replan(|state| {
            state.topology.feed_mut(&feed.key, feed.serial).map(|it| it.epoch = epoch)
        });
        epoch = runtime
            .work
            .until(|state| Some(state.topology.epoch()).filter(|now| *now > epoch))
            .await;
        monitor.catch_up().await;
    }
}
