//! What each reconciler has read or applied, and at which version.
//!
//! It is woken only when the mirror comes to differ from what it saw. So the echo of its own write
//! passes it by, and a relist wakes it only for what has changed.

use std::{cmp::Ordering, collections::BTreeMap, ops::RangeInclusive, sync::Arc, time::Duration};

use hearken_watch::{RawObject, compare_versions};
use jiff::Timestamp;
use kube_core::Selector;

use super::{Deps, RelationId, Sighting, Why, edges_of};
use crate::model::{Key, KindId, Name, elapsed};

/// A watch that has not shown a write after this long is in trouble, and is then not relied on.
const ECHO_WITHIN: Duration = Duration::from_secs(30);

/// An object, and the position of one of its reconcilers.
pub(crate) type Reader = (Key, usize);

/// How a reader comes to see an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Child,
    Get,
    List,
}

/// What one reconciler of one object depends on.
#[derive(Default)]
pub(super) struct Seen {
    /// A name that is empty stands for the lists of its namespace.
    objects: BTreeMap<Key, Sight>,
    /// What has woken it since its last call began, and why that call was made.
    woken_by: Option<Arc<str>>,
    called_for: Option<Arc<str>>,
    wrote_by_hand: Option<Timestamp>,
}

struct Sight {
    relation: RelationId,
    /// `None` if it was absent.
    version: Option<Box<str>>,
    /// Requests for it are under way. They compare versions when they end.
    open: u32,
    /// What the watch has found gone since those requests began, with the version of the deletion
    /// if it showed one. A response may still have it.
    removals: Vec<(Key, Option<Box<str>>)>,
    is_read: bool,
    /// `version` is what the latest call has been told.
    is_told: bool,
    /// It was seen in the latest call.
    is_current: bool,
    /// Each with whether it was used in the latest call.
    selectors: Vec<(Selector, bool)>,
}

/// The key under which the lists of a namespace, or of all, are noted.
pub(crate) fn listing(kind: KindId, namespace: Option<&str>) -> Key {
    Key { kind, name: Name::new(namespace, "") }
}

/// Those of the lists that may have this object.
fn listings(key: &Key) -> [Key; 2] {
    [listing(key.kind, key.name.namespace()), listing(key.kind, None)]
}

/// All readers of one object.
pub(crate) fn readers_of(object: &Key) -> RangeInclusive<Reader> {
    (object.clone(), 0)..=(object.clone(), usize::MAX)
}

impl Deps {
    /// `unprompted` is the reason for the call if nothing has woken it. A call that `resumes` skips
    /// its finished steps, and so goes on relying on what those have seen. Gives what woke it.
    pub(crate) fn call_begins(
        &mut self,
        reader: &Reader,
        unprompted: &str,
        resumes: bool,
    ) -> Option<Arc<str>> {
        let seen = self.seen.entry(reader.clone()).or_default();
        seen.called_for = seen.woken_by.clone().or_else(|| Some(unprompted.into()));
        seen.objects.values_mut().for_each(|sight| sight.is_told = false);
        for sight in seen.objects.values_mut().filter(|_| !resumes) {
            sight.is_current = false;
            sight.selectors.iter_mut().for_each(|(_, is_current)| *is_current = false);
        }
        seen.woken_by.take()
    }

    /// Drops what earlier calls have seen, and this one has not.
    pub(crate) fn call_succeeded(&mut self, reader: &Reader) {
        let Some(seen) = self.seen.get_mut(reader) else { return };
        seen.objects.values_mut().for_each(|it| it.selectors.retain(|(_, is_current)| *is_current));
        let stale = Vec::from_iter(seen.objects.extract_if(.., |_, sight| !sight.is_current));
        self.unsee(reader, stale);
    }

    pub(super) fn forget_seen(&mut self, dependent: &Key) {
        for (reader, seen) in
            Vec::from_iter(self.seen.extract_if(readers_of(dependent), |_, _| true))
        {
            self.unsee(&reader, seen.objects);
        }
    }

    fn unsee(&mut self, (dependent, _): &Reader, sights: impl IntoIterator<Item = (Key, Sight)>) {
        for (key, Sight { relation, .. }) in sights {
            self.unlink(key.clone(), relation, Why::Saw, dependent.clone());
            if !self.is_seen(&key) {
                self.mirror.release(&key);
            }
        }
    }

    pub(super) fn is_seen(&self, key: &Key) -> bool {
        edges_of(&self.by_dependency, key).any(|edge| edge.2 == Why::Saw)
    }

    /// `None` if the reader's object has been forgotten since its call began.
    fn sight(&mut self, reader: &Reader, relation: RelationId, key: &Key) -> Option<&mut Sight> {
        if !self.seen.get(reader)?.objects.contains_key(key) {
            self.link(key.clone(), relation, Why::Saw, reader.0.clone());
        }
        let sight = self.seen.get_mut(reader)?.objects.entry(key.clone()).or_insert(Sight {
            relation,
            version: None,
            open: 0,
            removals: Vec::new(),
            is_read: false,
            is_told: false,
            is_current: true,
            selectors: Vec::new(),
        });
        sight.is_current = true;
        Some(sight)
    }

    /// Notes that a reader is about to look at an object, or to write it. Until it
    /// [closes](Self::close), no change wakes it. Gives the version in the mirror.
    pub(crate) fn open(
        &mut self,
        reader: &Reader,
        relation: RelationId,
        key: &Key,
        access: Access,
    ) -> Option<Box<str>> {
        if let Some(sight) = self.sight(reader, relation, key) {
            (sight.open, sight.is_read) = (sight.open + 1, sight.is_read || access == Access::Get);
        }
        self.mirror.version(key).map(Into::into)
    }

    /// Notes the version that it went away with, and says whether to wake it: there is another
    /// already, or this is a read and the same call was told of another before.
    pub(crate) fn close(
        &mut self,
        reader: &Reader,
        key: &Key,
        version: Option<Box<str>>,
        access: Access,
    ) -> bool {
        let Some(sight) = self.seen.get_mut(reader).and_then(|it| it.objects.get_mut(key)) else {
            return false;
        };
        let is_read = access != Access::Child;
        let contradicts = is_read && sight.is_told && sight.version != version;
        (sight.open, sight.version, sight.is_told) = (sight.open.saturating_sub(1), version, true);
        if sight.open == 0 {
            sight.removals.clear();
        }
        self.is_news(reader, key) || contradicts
    }

    /// Takes what a response has shown of an object that a reader has [opened](Self::open).
    pub(crate) fn learn(&mut self, reader: &Reader, key: &Key, sighting: Sighting, access: Access) {
        let Some(Seen { objects, .. }) = self.seen.get_mut(reader) else { return };
        let lists = listings(key);
        let sights = || lists.iter().chain([key]).filter_map(|key| objects.get(key));
        let is_gone = sights().flat_map(|sight| &sight.removals).any(|(gone, at)| {
            let is_later =
                |at: &str| compare_versions(sighting.version(), at) == Some(Ordering::Greater);
            gone == key && !at.as_deref().is_some_and(is_later)
        });
        let selectors = sights().flat_map(|sight| &sight.selectors);
        let mut lists = selectors.filter(|(it, is_current)| *is_current && sighting.matches(it));
        // The list that brings it does not count.
        let is_in_other_list = lists.nth(usize::from(access == Access::List)).is_some();
        let Some(sight) = objects.get_mut(key) else { return };
        if is_in_other_list && access != Access::Child && !sight.is_told {
            (sight.version, sight.is_told) = (None, true);
        }
        if !is_gone {
            self.mirror.learn(key, sighting);
        }
    }

    /// Tells the requests that are under way that the watch no longer has this name.
    pub(super) fn note_removal(&mut self, key: &Key, last: Option<&RawObject>) {
        for asked in listings(key).iter().chain([key]) {
            for (.., dependent) in edges_of(&self.by_dependency, asked) {
                let readers = self.seen.range_mut(readers_of(dependent));
                let sights = readers.filter_map(|(_, seen)| seen.objects.get_mut(asked));
                for sight in sights.filter(|sight| sight.open > 0) {
                    sight.removals.push((key.clone(), last.map(|it| it.resource_version().into())));
                }
            }
        }
    }

    pub(crate) fn bury(&mut self, key: &Key, uid: &str) {
        self.mirror.bury(key, uid);
    }

    /// Notes that a reader is about to list, so that whatever comes to match wakes it.
    pub(crate) fn select(
        &mut self,
        reader: &Reader,
        relation: RelationId,
        list: &Key,
        selector: &Selector,
    ) {
        if let Some(sight) = self.sight(reader, relation, list) {
            sight.selectors.retain(|(known, _)| known != selector);
            sight.selectors.push((selector.clone(), true));
        }
    }

    /// Those who list with a selector that this version matches.
    pub(super) fn selecting(&self, key: &Key, sighting: &Sighting) -> Vec<(Key, RelationId)> {
        let lists = listings(key);
        let edges = lists.iter().flat_map(|list| edges_of(&self.by_dependency, list));
        let matching = edges.filter(|(list, relation, _, dependent)| {
            let sights = self.seen_by(dependent).filter_map(|seen| seen.objects.get(list));
            let sights = sights.filter(|sight| sight.relation == *relation);
            sights.flat_map(|it| &it.selectors).any(|(selector, _)| sighting.matches(selector))
        });
        matching.map(|(_, relation, _, dependent)| (dependent.clone(), *relation)).collect()
    }

    /// Whether the mirror has something of this name that a reader has yet to be woken for.
    pub(crate) fn is_news(&mut self, reader: &Reader, key: &Key) -> bool {
        let Some(sight) = self.seen.get_mut(reader).and_then(|it| it.objects.get_mut(key)) else {
            return true;
        };
        let newest = self.mirror.version(key);
        let is_news = sight.open == 0 && sight.version.as_deref() != newest;
        if is_news {
            sight.version = newest.map(Into::into);
        }
        is_news
    }

    /// After a restore of the cluster's storage, one version may stand for two contents.
    pub(crate) fn distrust(&mut self, kind: KindId) {
        let sights = self.seen.values_mut().flat_map(|seen| &mut seen.objects);
        let versions = sights.filter(|(key, _)| key.kind == kind).map(|(_, it)| &mut it.version);
        versions.flatten().for_each(|version| *version = "".into());
    }

    /// Notes that the work on an object writes something that the mirror is not told of.
    pub(crate) fn wrote_by_hand(&mut self, dependent: &Key, now: Timestamp) {
        self.seen.range_mut(readers_of(dependent)).for_each(|(_, it)| it.wrote_by_hand = Some(now));
    }

    /// Whether the mirror may lack such a write.
    pub(crate) fn has_written_by_hand(&self, dependent: &Key, now: Timestamp) -> bool {
        let mut times = self.seen_by(dependent).filter_map(|seen| seen.wrote_by_hand);
        times.any(|at| elapsed(at, now) < ECHO_WITHIN)
    }

    pub(crate) fn woken(&mut self, reader: &Reader, by: &Arc<str>) {
        self.seen.get_mut(reader).into_iter().for_each(|it| it.woken_by = Some(Arc::clone(by)));
    }

    /// The objects of a kind that a reader has seen. The watch may have yet to tell of some.
    pub(crate) fn seen_of(&self, reader: &Reader, kind: KindId) -> impl Iterator<Item = &Key> {
        let keys = self.seen.get(reader).into_iter().flat_map(|seen| seen.objects.keys());
        keys.filter(move |key| key.kind == kind)
    }

    fn seen_by(&self, dependent: &Key) -> impl Iterator<Item = &Seen> {
        self.seen.range(readers_of(dependent)).map(|(_, seen)| seen)
    }

    /// What an object's reconcilers have read, each with a few words on it.
    pub(crate) fn reads(&self, dependent: &Key) -> Vec<(Key, String)> {
        let mut reads = Vec::new();
        for (key, sight) in self.seen_by(dependent).flat_map(|seen| &seen.objects) {
            let lists =
                sight.selectors.iter().map(|(it, _)| format!("selector {:?}", it.to_string()));
            let version =
                sight.version.as_ref().map_or("absent".into(), |it| format!("version {it}"));
            reads.extend(lists.chain(sight.is_read.then_some(version)).map(|it| (key.clone(), it)));
        }
        reads
    }

    /// Why each of an object's reconcilers was last called.
    pub(crate) fn called_for(&self, dependent: &Key) -> impl Iterator<Item = &str> {
        self.seen_by(dependent).filter_map(|seen| seen.called_for.as_deref())
    }
}
