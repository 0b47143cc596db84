//! What is watched: each kind that has handlers, in each namespace that is served.

mod discovery;
mod feed;
mod ingest;
mod namespaces;
mod served;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

pub(crate) use discovery::{Resolved, discover, group, offers, resolve};
pub(crate) use feed::Feed;
use hearken_watch::Monitor;
pub(crate) use ingest::read_channels;
pub use namespaces::Namespaces;
pub(crate) use namespaces::follow_namespaces;
use parking_lot::{Mutex, RwLock};
pub(crate) use served::Served;
use tokio::sync::{Notify, watch};

use crate::{core::Core, name::Name};

pub(crate) struct Plan {
    scope: Namespaces,
    inputs: Mutex<Inputs>,
    kinds: RwLock<Vec<Arc<Served>>>,
    /// Counts the shards acquired. A feed is current for the epoch that it last caught up in.
    pub(crate) epoch: watch::Sender<u64>,
    /// Some store or index is for a kind that discovery has yet to find.
    cache_missing: AtomicBool,
    progress: Notify,
    /// The watch of namespaces, if the scope needs one.
    pub(crate) follower: Mutex<Option<Monitor>>,
    /// Each kind that is given by name, and why it is not served, if it is required and is not.
    pub(crate) named: Mutex<BTreeMap<String, Option<String>>>,
}

/// Nothing is watched until both are known.
#[derive(Default)]
struct Inputs {
    /// `None` within stands for all namespaces.
    namespaces: Option<BTreeSet<Option<String>>>,
    kinds: Option<Vec<Resolved>>,
    kinds_made: u32,
}

impl Plan {
    pub(crate) fn new(scope: Namespaces, default_namespace: &str) -> Self {
        Self {
            inputs: Inputs { namespaces: scope.fixed(default_namespace), ..Inputs::default() }
                .into(),
            scope,
            kinds: RwLock::default(),
            epoch: watch::Sender::new(0),
            cache_missing: AtomicBool::new(false),
            progress: Notify::new(),
            follower: Mutex::default(),
            named: Mutex::default(),
        }
    }

    pub(crate) fn kinds(&self) -> Vec<Arc<Served>> {
        self.kinds.read().clone()
    }

    pub(crate) fn is_made(&self) -> bool {
        let inputs = self.inputs.lock();
        inputs.namespaces.is_some() && inputs.kinds.is_some()
    }

    /// Whether an object may be handled by an owner that began in `epoch`: its own watch must
    /// have caught up since then, and so must every store and index.
    pub(crate) fn admits(&self, kind: &Served, name: &Name, epoch: u64) -> bool {
        let filled = |cache: &Arc<Served>| cache.is_filled(name.namespace(), epoch);
        kind.feed(name.namespace()).is_none_or(|feed| feed.epoch() >= epoch && !feed.is_outpaced())
            && !self.cache_missing.load(SeqCst)
            && self.kinds.read().iter().filter(|kind| kind.is_read).all(filled)
    }

    pub(crate) async fn synced(&self) {
        loop {
            let progress = self.progress.notified();
            let settled = |feed: &Arc<Feed>| feed.is_synced() || feed.is_excused();
            if self.is_made()
                && self.named.lock().values().all(Option::is_none)
                && self.kinds().iter().all(|kind| kind.feeds().iter().all(settled))
            {
                return;
            }
            progress.await;
        }
    }
}

impl Core {
    /// Says that a feed has moved on, which may let held objects through.
    pub(crate) fn note_progress(&self) {
        self.plan.progress.notify_waiters();
        self.board.retry_held(&self.plan);
    }

    /// Changes an input, and starts and stops feeds to match.
    fn replan(self: &Arc<Self>, change: impl FnOnce(&mut Inputs)) {
        let mut inputs = self.plan.inputs.lock();
        change(&mut inputs);
        let Inputs { namespaces: Some(namespaces), kinds: Some(wanted), kinds_made } = &mut *inputs
        else {
            return;
        };

        let mut old = self.plan.kinds();
        let kinds = Vec::from_iter(wanted.iter().map(|resolved| {
            let kept = old.iter().position(|kind| kind.serves(resolved));
            kept.map(|position| old.swap_remove(position)).unwrap_or_else(|| {
                *kinds_made += 1;
                Arc::new(Served::new(self, *kinds_made, resolved))
            })
        }));
        for replaced in old {
            replaced.feeds().iter().for_each(|feed| feed.stop(self));
            self.board.forget(&replaced);
        }

        // Every feed is known before any starts, or a handler could run ahead of a store.
        let everywhere = BTreeSet::from([None]);
        let changes = Vec::from_iter(kinds.iter().map(|kind| {
            let split = kind.namespaced && !kind.has_given_stream;
            (Arc::clone(kind), kind.set_namespaces(if split { namespaces } else { &everywhere }))
        }));
        *self.plan.kinds.write() = kinds;
        for (kind, (added, removed)) in changes {
            added.iter().for_each(|feed| feed.start(self, &kind));
            removed.iter().for_each(|feed| feed.retire(self, &kind));
        }
        drop(inputs);
        self.note_progress();
    }
}
