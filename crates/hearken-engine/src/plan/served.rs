//! One resource that is served, with its handlers and feeds.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt,
    sync::{Arc, atomic::AtomicBool},
};

use hearken_registry::{Cause, FieldPath, Filter, HandlerSet, Kind};
use kube_core::{ApiResource, discovery::Scope};
use parking_lot::{Mutex, RwLock};

use super::{Feed, Resolved};
use crate::{Callback, cluster::Version, core::Core, work::Samples};

/// Paths can hold users' keys, so there may be no end of them.
const MOST_PRUNED_PATHS: usize = 256;

type Feeds = Vec<Arc<Feed>>;

pub(crate) struct Served {
    pub(crate) id: u32,
    /// `plural.group`, as in logs and metrics.
    pub(crate) label: String,
    pub(crate) resource: ApiResource,
    pub(crate) namespaced: bool,
    pub(crate) set: HandlerSet<Callback>,
    /// What the server filters by.
    pub(crate) selector: Filter,
    pub(crate) has_given_stream: bool,
    pub(crate) optional: bool,
    /// Whether it has handlers that are called, as opposed to stores and the like.
    pub(crate) is_handled: bool,
    /// Whether it fills a store or an index.
    pub(crate) is_read: bool,
    /// The kind turned out to have no status subresource.
    pub(crate) inline_status: AtomicBool,
    /// What its objects are packed against.
    pub(crate) samples: Samples,
    /// By namespace; the empty one is for all of them.
    feeds: RwLock<BTreeMap<String, Arc<Feed>>>,
    pruned: Mutex<HashSet<FieldPath>>,
}

impl Served {
    pub(super) fn new(core: &Core, id: u32, resolved: &Resolved) -> Self {
        let set = resolved.handler_set(&core.operator.name, core.storage.as_ref());
        let has_given_stream = core.streams.iter().any(|(given, _)| *given == resolved.resource);
        Self {
            id,
            label: Kind::Exact(resolved.resource.clone(), resolved.scope.clone()).to_string(),
            resource: resolved.resource.clone(),
            namespaced: resolved.scope == Scope::Namespaced,
            selector: if has_given_stream { Filter::default() } else { set.shared_filter() },
            has_given_stream,
            // A category's members come and go as they please.
            optional: set.iter().all(|h| h.optional || matches!(h.kind, Kind::Category(_))),
            is_handled: set.iter().any(|handler| handler.cause != Cause::Index),
            is_read: set
                .iter()
                .filter_map(|handler| handler.action.sink())
                .any(|sink| sink.is_read()),
            inline_status: AtomicBool::new(false),
            samples: Samples::default(),
            feeds: RwLock::default(),
            pruned: Mutex::default(),
            set,
        }
    }

    pub(super) fn serves(&self, resolved: &Resolved) -> bool {
        self.resource == resolved.resource
            && self.set.iter().map(Arc::as_ptr).eq(resolved.handlers.iter().map(Arc::as_ptr))
    }

    /// Whether the watch may hide an object that still exists.
    pub(crate) fn is_filtered(&self) -> bool {
        self.has_given_stream || self.selector.label_selector().is_some()
    }

    pub(crate) fn feeds(&self) -> Feeds {
        self.feeds.read().values().cloned().collect()
    }

    pub(crate) fn feed(&self, namespace: Option<&str>) -> Option<Arc<Feed>> {
        let feeds = self.feeds.read();
        feeds.get("").or_else(|| feeds.get(namespace?)).cloned()
    }

    /// Gives the feeds that were added and those that were removed.
    pub(super) fn set_namespaces(&self, wanted: &BTreeSet<Option<String>>) -> (Feeds, Feeds) {
        let mut feeds = self.feeds.write();
        let removed = feeds.extract_if(.., |_, feed| !wanted.contains(&feed.namespace));
        let removed = removed.map(|(_, feed)| feed).collect();
        let mut added = Vec::new();
        for namespace in wanted {
            feeds.entry(namespace.clone().unwrap_or_default()).or_insert_with(|| {
                let feed = Arc::new(Feed::new(namespace.clone()));
                added.push(Arc::clone(&feed));
                feed
            });
        }
        (added, removed)
    }

    /// Whether its stores may be read on behalf of an object in `namespace`. Being locked out of
    /// one namespace holds back only the objects in that one.
    pub(super) fn is_filled(&self, namespace: Option<&str>, epoch: u64) -> bool {
        self.feeds.read().values().all(|feed| {
            let elsewhere = feed.namespace.is_some() && feed.namespace.as_deref() != namespace;
            (feed.is_synced() && feed.epoch() >= epoch)
                || feed.is_excused()
                || (elsewhere && feed.is_forbidden())
        })
    }

    /// Has the watch look out for a version that we wrote.
    pub(crate) fn expect_echo(&self, version: &Version) {
        if self.selector.accepts(&version.object) == Ok(true)
            && let Some(feed) = self.feed(version.raw.namespace())
        {
            feed.expect(&version.raw);
        }
    }

    pub(crate) fn is_first_pruning(&self, path: &FieldPath) -> bool {
        let mut pruned = self.pruned.lock();
        pruned.len() < MOST_PRUNED_PATHS && pruned.insert(path.clone())
    }
}

impl fmt::Display for Served {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
