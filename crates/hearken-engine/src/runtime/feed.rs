//! A task for each feed that the topology wants.

use std::{convert::Infallible, sync::Arc};

use futures::StreamExt as _;
use hearken_supervisor::{Child, Restart, Stop};
use hearken_watch::{Event, Events, Monitor};
use tokio::time::Instant;

use super::{Runtime, ingest::Ingest, leftovers::Leftovers, state::State, watches::FeedTask};
use crate::{model::BoxError, topology::Role};

/// Starts and stops tasks as the topology changes.
pub(super) async fn keep_feeds(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    loop {
        let (ended, begun) = runtime.work.until(differences).await;
        for feed in ended {
            *feed.active.lock() = false;
            drop(feed.id.get().map(|id| runtime.watches.supervisor.remove(*id)));
            if feed.key.role != Role::Leftovers && !begun.iter().any(|next| next.key == feed.key) {
                Ingest::new(&runtime, &feed).retire();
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

type Feeds = Vec<Arc<FeedTask>>;

/// Brings the list of tasks up to date, and gives those to stop and those to start, if any.
fn differences(state: &mut State) -> Option<(Feeds, Feeds)> {
    let State { topology, feeds, catalog, .. } = state;
    let wanted = topology.feeds();
    let ended = feeds
        .extract_if(.., |key, task| wanted.get(key).is_none_or(|feed| feed.serial != task.serial));
    let ended = Vec::from_iter(ended.map(|(_, task)| task));
    let missing = wanted.iter().filter(|(key, _)| !feeds.contains_key(key));
    let begun = Vec::from_iter(missing.filter_map(|(key, feed)| {
        let kind = Arc::clone(&catalog.kinds.get(&key.kind)?.served);
        Some(Arc::new(FeedTask::new(key.clone(), feed.serial, kind)))
    }));
    feeds.extend(begun.iter().map(|task| (task.key.clone(), Arc::clone(task))));
    (!ended.is_empty() || !begun.is_empty()).then_some((ended, begun))
}

async fn run(runtime: Arc<Runtime>, feed: Arc<FeedTask>, stop: Stop) -> Result<(), BoxError> {
    // A list that begins now has all that earlier owners wrote.
    let epoch = runtime.work.lock(|state| state.topology.epoch());
    let (events, monitor) = runtime.watches.open(&feed)?;
    (*feed.monitor.lock(), *feed.busy_since.lock()) = (Some(monitor.clone()), None);
    tokio::select! {
        biased;
        () = stop.wait() => Ok(()),
        never = keep_up(&runtime, &feed, &monitor, epoch), if feed.key.role == Role::Main => match never {},
        () = follow(&runtime, &feed, events) => Err("the stream of events ended".into()),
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
