//! Follows the objects that carry our marks where the watch of their kind does not see them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use hearken_registry::{Filter, Object};
use hearken_watch::{Event, RawObject};

use super::{Runtime, watches::FeedTask};
use crate::{
    cluster::Api,
    model::{BoxError, Class, Key, Name, Notice, Verify, Version},
};

const RETRY: Duration = Duration::from_secs(15);

/// As each term begins, finds the objects that we have marked as left in namespaces that are no
/// longer served. From there on they are followed like any other that has left.
pub(super) async fn find_in_former_namespaces(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    let mut epoch = 0;
    loop {
        runtime.synced().await;
        epoch =
            runtime.work.until(|state| Some(state.topology.epoch()).filter(|it| *it > epoch)).await;
        for kind in runtime.kinds() {
            let holds = kind.set.writes() && kind.set.iter().any(|handler| handler.finalizer);
            let Some(scope) = kind.scope.as_deref().filter(|_| holds) else { continue };
            let is_ours = |object: &Object| kind.set.left_scope(object) == Some(scope);
            let found = loop {
                match Api::new(&runtime.connection, &kind.resource)
                    .within(&kind.place)
                    .list_metadata(None, None, is_ours)
                    .await
                {
                    // Rights that end with each namespace's label leave nothing that we could reach.
                    Err(failure) if failure.is(403) || failure.is(404) => break Vec::new(),
                    Err(_the_watches_report_it) => tokio::time::sleep(RETRY).await,
                    Ok(found) => break found,
                }
            };
            for raw in found {
                runtime.deliver(&kind, Name::of(&raw), Notice::Outside(raw), Class::Backlog);
            }
        }
    }
}

pub(super) struct Leftovers<'a> {
    runtime: &'a Runtime,
    feed: &'a FeedTask,
    /// The part of the kind's selector that an object can leave.
    selector: Filter,
    /// Those that the first list has had so far, until it ends.
    listing: Option<BTreeSet<Key>>,
}

impl<'a> Leftovers<'a> {
    pub(super) fn new(runtime: &'a Runtime, feed: &'a FeedTask) -> Self {
        let selector = feed.kind.selector.without(&feed.kind.place);
        Self { runtime, feed, selector, listing: Some(BTreeSet::new()) }
    }

    pub(super) fn take(&mut self, event: Event) {
        let FeedTask { key: feed, serial, kind, .. } = self.feed;
        match event {
            Event::Applied { object, .. } | Event::Deleted { object, .. }
                if !self.runtime.speaks_for(self.feed, object.namespace()) => {}
            Event::Applied { object, .. } | Event::Deleted { object, .. } => {
                let key = kind.key(Name::of(&object));
                if self
                    .is_watched(&key)
                    .map_or_else(|| self.is_leftover(&object), |watched| !watched)
                {
                    let class = if self.listing.is_some() { Class::Backlog } else { Class::Fresh };
                    self.listing.as_mut().map(|seen| seen.insert(key.clone()));
                    self.runtime.deliver(kind, key.name, Notice::Outside(object), class);
                }
            }
            Event::Vanished { namespace, name, .. } => {
                self.recheck(&kind.key(Name::new(namespace.as_deref(), &name)))
            }
            Event::RolledBack => self.runtime.work.change(|state| {
                for key in state.scheduler.keys(kind.id, feed.namespace.as_deref(), false) {
                    state.scheduler.verify(&key, Verify::Restored, self.runtime.clock.now());
                }
            }),
            Event::Synced => {
                let Some(seen) = self.listing.take() else { return };
                let known = self
                    .runtime
                    .work
                    .lock(|state| state.scheduler.keys(kind.id, feed.namespace.as_deref(), false));
                known.iter().filter(|key| !seen.contains(key)).for_each(|key| self.recheck(key));
                self.runtime.work.replan(|state| state.topology.listed(feed, *serial));
            }
            _ => {}
        }
    }

    fn is_watched(&self, key: &Key) -> Option<bool> {
        self.runtime.work.lock(|state| state.scheduler.is_watched(key))
    }

    fn recheck(&self, key: &Key) {
        if self.is_watched(key) == Some(false) {
            let now = self.runtime.clock.now();
            self.runtime.work.change(|state| state.scheduler.verify(key, Verify::Outdated, now));
        }
    }

    /// Whether an object that is new to us carries our marks while the selector hides it. In a
    /// namespace that is not served, the marks may be those of another installation.
    fn is_leftover(&self, raw: &RawObject) -> bool {
        let kind = &self.feed.kind;
        let is_hidden = |version: Version| {
            // Metadata cannot tell whether a field matches, but the main feed has not shown this
            // object. If that feed is only late, the read that follows finds that it matches.
            kind.is_marked(&version)
                && (self.selector.looks_beyond_metadata()
                    || self.selector.accepts(&version.object) == Ok(false))
        };
        Version::parse(raw.clone()).is_ok_and(is_hidden)
            && self
                .runtime
                .work
                .lock(|state| state.topology.covering(kind.id, raw.namespace()).is_some())
    }
}
