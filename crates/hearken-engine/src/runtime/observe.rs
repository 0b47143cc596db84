//! Copies of the runtime's state, for those who report on it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use prometheus_client::registry::Registry;

use super::{Runtime, state::State};
use crate::{
    handler::Callback,
    model::{Key, KindId, Notice, Served, elapsed},
    object::Lifecycle,
    report::{Snapshot, WatchSnapshot, WatchUse},
    topology::Role,
};

/// What only the running process knows about one object.
pub(crate) struct Glimpse {
    /// Each with its heading.
    pub(crate) facts: Vec<(&'static str, String)>,
    /// What is known of it, and the news that it has yet to take in, unless a worker has it.
    pub(crate) life: Option<(Lifecycle, Option<Notice>)>,
    pub(crate) now: Timestamp,
}

impl Runtime {
    /// The kinds whose objects are handled.
    pub(crate) fn kinds(&self) -> Vec<Arc<Served<Callback>>> {
        let catalog = self.work.lock(|state| Arc::clone(&state.catalog));
        catalog
            .kinds
            .values()
            .map(|kind| Arc::clone(&kind.served))
            .filter(|kind| kind.is_handled())
            .collect()
    }

    /// The namespaces that a kind is served in. `None` stands for all.
    pub(crate) fn namespaces(&self, kind: KindId) -> Vec<Option<String>> {
        self.work.lock(|state| {
            let feeds = state.topology.main_feeds(Some(kind));
            let served = feeds.flat_map(|(key, feed)| match &feed.members {
                Some(members) => members.iter().cloned().map(Some).collect(),
                None => vec![key.namespace.clone()],
            });
            served.collect()
        })
    }

    pub(crate) fn register_metrics(self: &Arc<Self>, registry: &mut Registry) {
        let runtime = Arc::downgrade(self);
        self.reporter.metrics.register(registry, move || Some(runtime.upgrade()?.snapshot()));
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let (now, daemons) = (self.clock.now(), self.daemons.child_count());
        let kinds = self.kinds().iter().map(|kind| (kind.id, kind.label.clone())).collect();
        let clusters = self.clusters.count();
        self.work.lock(|state| {
            let calls = state.turns.keys().filter_map(|key| state.describe_call(key));
            Snapshot {
                planned: state.topology.is_known(),
                watches: watches(state),
                discovery: state.discovery.clone(),
                kinds,
                load: state.scheduler.load(self.setup.settings.queue_alarm, now),
                denial: state.denials.problem(),
                calls: calls.map(|(call, since)| (call, elapsed(since, now))).collect(),
                daemons,
                clusters,
            }
        })
    }

    /// `None` if the object is neither served nor owed anything.
    pub(crate) fn glimpse(&self, key: &Key) -> Option<Glimpse> {
        let (shard, now) = (self.shard_of(&key.name), self.clock.now());
        let term = self.term(shard);
        let owner = match (&self.ownership, &term) {
            (None, _) => "this process, which shares nothing".to_owned(),
            (_, Some(_)) => format!("this replica, which holds shard {shard}"),
            (Some(ownership), None) => match ownership.holder(shard) {
                Some(holder) => format!("another replica, {holder:?}, which holds shard {shard}"),
                None => format!("none: no replica is known to hold shard {shard}"),
            },
        };
        self.work.lock(|state| {
            let feed = state.topology.covering(key.kind, key.name.namespace());
            feed.map(drop).or(state.scheduler.is_watched(key).map(drop))?;
            let watch = feed.and_then(|(feed, _)| state.feeds.get(feed)?.status()?.trouble);
            let standing = state.scheduler.standing(key, now);
            let work = match (state.describe_call(key), standing.queued) {
                (Some((call, since)), _) => {
                    format!("running for {:.1?}: {call}", elapsed(since, now))
                }
                _ if standing.running => "a worker has it".to_owned(),
                (_, Some((class, age))) => format!("queued as {} for {age:.1?}", class.as_str()),
                _ => "neither queued nor running".to_owned(),
            };
            let paused = state.pause.as_ref().map(|why| format!("the operator is {why}"));
            let held = standing.held.filter(|_| paused.is_none()).map(|age| {
                let obstacle = term.and_then(|term| state.topology.obstacle(key, term.epoch));
                let why = obstacle.map(|kind| format!("the cache of {kind} is not whole"));
                let why =
                    why.unwrap_or_else(|| "a first list or a hand-over has yet to end".to_owned());
                format!("blocked for {age:.1?}: {why}")
            });
            let trouble = standing
                .trouble
                .map(|(it, age)| format!("{} for {age:.1?}: {}", it.reason.as_str(), it.detail));
            let mut facts = vec![("owner", owner), ("work", work)];
            facts.extend(paused.into_iter().chain(held).chain(trouble).map(|why| ("waits", why)));
            facts.extend(
                watch
                    .map(|it| it.to_string())
                    .into_iter()
                    .chain(state.blind_spot(key))
                    .map(|why| ("watch", why)),
            );
            facts.extend(state.deps.called_for(key).map(|by| ("woken by", by.to_owned())));
            facts.extend(state.deps.reads(key).into_iter().filter_map(|(read, how)| {
                let kind = &state.catalog.kinds.get(&read.kind)?.served;
                Some(("reads", format!("{kind} {}, {how}", read.name)))
            }));
            let warning = state.warnings.get(key);
            facts.extend(
                warning.map(|(text, at)| {
                    ("warning", format!("{:.0?} ago: {text}", elapsed(*at, now)))
                }),
            );
            Some(Glimpse { facts, life: standing.life, now })
        })
    }
}

fn watches(state: &State) -> Vec<WatchSnapshot> {
    let scope = state.scope.as_ref().map(|monitor| WatchSnapshot {
        kind: "scope".to_owned(),
        namespace: None,
        used_for: WatchUse::Scope,
        status: Some(monitor.status()),
        busy_for: Duration::ZERO,
    });
    let feeds = state.topology.feeds().iter().filter(|(_, feed)| feed.is_used());
    let feeds = feeds.filter_map(|(key, feed)| {
        let kind = &state.catalog.kinds.get(&key.kind)?.served;
        let task = state.feeds.get(key).filter(|task| task.serial == feed.serial);
        Some(WatchSnapshot {
            kind: kind.label.clone(),
            namespace: key.namespace.clone(),
            used_for: match key.role {
                Role::Main => WatchUse::Kind { required: !kind.is_optional() },
                Role::Leftovers => WatchUse::Leftovers,
                Role::Demanded => WatchUse::Dependencies,
            },
            status: task.and_then(|task| task.status()),
            busy_for: task.map(|task| task.busy_for()).unwrap_or_default(),
        })
    });
    scope.into_iter().chain(feeds).collect()
}
