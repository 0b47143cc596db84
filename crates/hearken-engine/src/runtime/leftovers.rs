//! Follows the objects that carry our marks where the watch of their kind does not see them.

use std::collections::BTreeSet;

use hearken_watch::{Event, RawObject};

use super::{Runtime, watches::FeedTask};
use crate::model::{Class, Key, Name, Notice, Verify, Version};

pub(super) struct Leftovers<'a> {
    runtime: &'a Runtime,
    feed: &'a FeedTask,
    /// Those that the first list has had so far, until it ends.
    listing: Option<BTreeSet<Key>>,
}

impl<'a> Leftovers<'a> {
    pub(super) fn new(runtime: &'a Runtime, feed: &'a FeedTask) -> Self {
        Self { runtime, feed, listing: Some(BTreeSet::new()) }
    }

    pub(super) fn take(&mut self, event: Event) {
        let FeedTask { key: feed, serial, kind, .. } = self.feed;
        match event {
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
            Event::Synced => {
                let Some(seen) = self.listing.take() else { return };
                let known = self
                    .runtime
                    .work
                    .read(|state| state.scheduler.keys(kind.id, feed.namespace.as_deref(), false));
                known.iter().filter(|key| !seen.contains(key)).for_each(|key| self.recheck(key));
                self.runtime.work.replan(|state| state.topology.listed(feed, *serial));
            }
            _ => {}
        }
    }

    fn is_watched(&self, key: &Key) -> Option<bool> {
        self.runtime.work.read(|state| state.scheduler.is_watched(key))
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
        let is_hidden = |Version { object, .. }| {
            kind.set.storage().marks(&object) && kind.selector.accepts(&object) == Ok(false)
        };
        Version::parse(raw.clone()).is_ok_and(is_hidden)
            && self
                .runtime
                .work
                .read(|state| state.topology.covering(kind.id, raw.namespace()).is_some())
    }
}
