//! The scheduler, the dependencies and the topology, under one lock so that no news can slip
//! between them. Nothing that waits, and none of the user's code, runs under it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicBool},
};

use hearken_watch::Monitor;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::{denials::Denials, extras::Extras, term::Term, watches::FeedTask};
use crate::{
    deps::{Dependent, Deps, Reader},
    handler::{Callback, Link},
    model::{Class, Key, KindId, Served, guard},
    schedule::Scheduler,
    topology::{FeedKey, Topology},
};

/// A loop names this many of the objects that take part in it.
const MOST_NAMED: usize = 4;

pub(super) struct Work {
    state: Mutex<State>,
    /// Tells the dispatcher to look again.
    pub(super) changed: Notify,
    /// Tells all who wait that the topology or the terms have changed.
    replanned: Notify,
    /// Tells the task that wakes all objects of a kind.
    pub(super) broadcast: Notify,
}

pub(super) struct State {
    pub(super) scheduler: Scheduler<Extras>,
    /// When the dispatcher next looks at the scheduler unasked: `MIN` while it is awake.
    pub(super) next_look: Timestamp,
    pub(super) deps: Deps,
    pub(super) denials: Denials,
    pub(super) topology: Topology,
    pub(super) catalog: Arc<Catalog>,
    pub(super) terms: BTreeMap<u32, Arc<Term>>,
    /// Why the engine is paused, if it is.
    pub(super) pause: Option<String>,
    /// The work of past terms that was cancelled and may not have ended yet, with its shard.
    pub(super) cancelled: Vec<(u32, TaskTracker)>,
    /// The objects that workers have.
    pub(super) turns: BTreeMap<Key, OpenTurn>,
    /// The API server's last warning about each object's writes, and when it came.
    pub(super) warnings: BTreeMap<Key, (String, Timestamp)>,
    pub(super) feeds: BTreeMap<FeedKey, Arc<FeedTask>>,
    /// The reconcilers to wake on all their objects, each with what has changed.
    pub(super) broadcasts: BTreeMap<(KindId, usize), Arc<str>>,
    /// Each kind that is given by name, and why it is not served, if it is required and is not.
    pub(super) discovery: BTreeMap<String, Option<String>>,
    /// The watch of namespaces, if the scope needs one.
    pub(super) scope: Option<Monitor>,
}

/// The kinds that are served. Discovery replaces it whole.
#[derive(Default)]
pub(super) struct Catalog {
    pub(super) kinds: BTreeMap<KindId, Arc<Kind>>,
    pub(super) links: Vec<Link>,
}

pub(super) struct Kind {
    pub(super) served: Arc<Served<Callback>>,
    /// It has turned out to have no status subresource.
    pub(super) inline_status: AtomicBool,
}

pub(super) struct OpenTurn {
    /// Tells the worker of news.
    pub(super) bell: Arc<Notify>,
    pub(super) kind: Arc<Served<Callback>>,
    /// The position of the handler that is being called, and since when.
    pub(super) call: Option<(usize, Timestamp)>,
}

impl Work {
    pub(super) fn new(operator: &str) -> Self {
        let state = State {
            scheduler: Scheduler::new(operator),
            next_look: Timestamp::MIN,
            deps: Deps::default(),
            denials: Denials::default(),
            topology: Topology::default(),
            catalog: Arc::default(),
            terms: BTreeMap::new(),
            pause: None,
            cancelled: Vec::new(),
            turns: BTreeMap::new(),
            warnings: BTreeMap::new(),
            feeds: BTreeMap::new(),
            broadcasts: BTreeMap::new(),
            discovery: BTreeMap::new(),
            scope: None,
        };
        Self {
            state: state.into(),
            changed: Notify::new(),
            replanned: Notify::new(),
            broadcast: Notify::new(),
        }
    }

    /// Locks the state, and tells nobody. So `visit` must make no object due, and end the work on none.
    pub(super) fn lock<T>(&self, visit: impl FnOnce(&mut State) -> T) -> T {
        visit(&mut self.state.lock())
    }

    /// Locks the state, and then carries out what the scheduler asks for.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let effects = state.scheduler.take_effects();
        for (key, _) in &effects.ended {
            state.deps.forget(key);
            state.denials.forget(key);
            state.warnings.remove(key);
        }
        let rung = effects.rung.iter().filter_map(|key| state.turns.get(key));
        rung.for_each(|turn| turn.bell.notify_one());
        let is_sooner = state.scheduler.next_due().is_some_and(|due| due < state.next_look);
        drop(state);
        if is_sooner {
            self.changed.notify_one();
        }
        // The panic hook has logged it, and the object is done with either way.
        let _a_memo_panicked = guard(move || drop(effects));
        result
    }

    /// A [`change`](Self::change) to the topology or the terms, which may let held objects through.
    pub(super) fn replan<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.change(|state| {
            let result = change(state);
            let State { scheduler, topology, terms, .. } = state;
            scheduler.readmit(|key, shard, class| admits(topology, terms, key, shard, class));
            result
        });
        self.replanned.notify_waiters();
        result
    }

    /// Waits until `look` finds something, asking it again after each [`replan`](Self::replan).
    pub(super) async fn until<T>(&self, look: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let replanned = self.replanned.notified();
            if let Some(found) = self.lock(&look) {
                return found;
            }
            replanned.await;
        }
    }
}

/// Whether an object may begin a turn.
pub(super) fn admits(
    topology: &Topology,
    terms: &BTreeMap<u32, Arc<Term>>,
    key: &Key,
    shard: u32,
    class: Class,
) -> bool {
    let is_open = |term: &Arc<Term>| {
        term.closing.reason().is_none() && topology.obstacle(key, term.epoch).is_none()
    };
    terms.get(&shard).is_some_and(is_open) && (class == Class::Fresh || !topology.is_outpaced(key))
}

impl State {
    /// Wakes those that depend on an object which has changed.
    pub(super) fn wake(
        &mut self,
        dependency: &Key,
        dependents: &BTreeSet<Dependent>,
        class: Class,
        now: Timestamp,
    ) {
        let Some(source) =
            self.catalog.kinds.get(&dependency.kind).filter(|_| !dependents.is_empty())
        else {
            return;
        };
        let mut by = format!("{} {}", source.served, dependency.name);
        if dependents.len() > 1 {
            let names = dependents.iter().take(MOST_NAMED).map(|(key, _)| key.name.to_string());
            by = format!("{by}, on which these depend: {}", Vec::from_iter(names).join(", "));
        }
        if let Some(rival) = self.deps.mirror.repairs(dependency).and_then(|it| it.rival.as_ref()) {
            by = format!("{by}, which the field manager {rival:?} changes too");
        }
        let (by, links) = (by.into(), &self.catalog.links);
        let readers = BTreeSet::from_iter(dependents.iter().filter_map(|(key, relation)| {
            let link =
                links.iter().find(|it| it.id == relation.0 && it.dependent.id == key.kind)?;
            Some((key.clone(), link.handler))
        }));
        for reader in readers {
            if self.deps.is_news(&reader, dependency) {
                self.wake_one(&reader, &by, class, now);
            }
        }
    }

    pub(super) fn wake_one(
        &mut self,
        reader: &Reader,
        by: &Arc<str>,
        class: Class,
        now: Timestamp,
    ) {
        self.deps.woken(reader, by);
        self.scheduler.wake(&reader.0, reader.1, by, class, now);
    }

    pub(super) fn retry_denied(&mut self, calls: impl IntoIterator<Item = Reader>, now: Timestamp) {
        for call in calls {
            self.wake_one(
                &call,
                &"a retry, for a right that it lacked".into(),
                Class::Backlog,
                now,
            );
        }
    }

    /// Why a change to something that this object depends on would go unnoticed.
    pub(super) fn blind_spot(&self, key: &Key) -> Option<String> {
        self.deps.used_by(key).find_map(|dependency| self.topology.blind_spot(dependency))
    }

    pub(super) fn note_call(&mut self, key: &Key, call: Option<(usize, Timestamp)>) {
        if let Some(turn) = self.turns.get_mut(key) {
            turn.call = call;
        }
    }

    pub(super) fn note_warning(&mut self, key: &Key, text: String, now: Timestamp) {
        // A daemon may outlast its object.
        if self.scheduler.is_watched(key).is_some() {
            self.warnings.insert(key.clone(), (text, now));
        }
    }

    /// The call that is being made for an object, and since when.
    pub(super) fn describe_call(&self, key: &Key) -> Option<(String, Timestamp)> {
        let OpenTurn { kind, call, .. } = self.turns.get(key)?;
        let (handler, since) = call.map(|(position, since)| (&kind.set[position], since))?;
        Some((format!("{} handler {:?} on {kind} {}", handler.cause, handler.id, key.name), since))
    }
}
