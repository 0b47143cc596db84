//! The objects of the kinds that reconcilers own or read: the newest version known of each, from
//! its watch or from our own requests.
//!
//! Every object has an entry, so that an absence is known too. Its content is kept only if it is a
//! child, if somebody depends on it, or while there is room to spare.

use std::{cmp::Ordering, collections::BTreeMap};

use hearken_watch::{RawObject, compare_versions};
use jiff::Timestamp;
use kube_core::{Selector, SelectorExt as _};

use crate::model::{Applied, Key, KindId, Version};

/// For objects that nobody has read yet. It spares most operators a request for each first read.
const SPARE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Mirror {
    entries: BTreeMap<Key, Entry>,
    spare_bytes: usize,
}

struct Entry {
    uid: Box<str>,
    version: Box<str>,
    /// Only if its kind is read.
    labels: BTreeMap<String, String>,
    content: Content,
    /// The watch has told of it, and so will tell of its end.
    watched: bool,
    child: Option<Box<Child>>,
}

enum Content {
    Needed(RawObject),
    Spare(RawObject),
    Dropped,
    /// We know that it is gone, and the watch has yet to say so.
    Gone,
}

/// What is remembered of an object that has been a child, for as long as it keeps its uid.
#[derive(Clone, Default)]
pub(crate) struct Child {
    pub(crate) owner: Box<str>,
    pub(crate) applied: Option<Applied>,
    pub(crate) repairs: Option<Repairs>,
}

/// Repairs that came in quick succession.
#[derive(Clone)]
pub(crate) struct Repairs {
    pub(crate) count: u32,
    pub(crate) last: Timestamp,
    /// The field manager whose change the last one undid.
    pub(crate) rival: Option<String>,
}

/// One version, with all that the mirror needs to know of it.
pub(crate) struct Sighting {
    raw: RawObject,
    labels: BTreeMap<String, String>,
    /// The uid of the owner that it names.
    owner: Option<Box<str>>,
    may_be_spare: bool,
}

pub(crate) enum Cached {
    Absent,
    Present(RawObject),
    /// It exists, and must be read.
    Dropped,
}

impl Sighting {
    pub(crate) fn new(version: &Version, is_read: bool, owner: Option<&str>) -> Self {
        let labels = version.object.head()["metadata"]["labels"].as_object().filter(|_| is_read);
        let labels = labels.into_iter().flatten();
        Self {
            raw: version.raw.clone(),
            labels: labels
                .filter_map(|(key, it)| Some((key.clone(), it.as_str()?.into())))
                .collect(),
            owner: owner.map(Into::into),
            may_be_spare: is_read && !version.object.is_secret(),
        }
    }

    pub(super) fn version(&self) -> &str {
        self.raw.resource_version()
    }

    pub(super) fn matches(&self, selector: &Selector) -> bool {
        selector.matches(&self.labels)
    }
}

impl Entry {
    fn is_ahead_of(&self, raw: &RawObject) -> bool {
        let is_gone = matches!(self.content, Content::Gone) && *self.uid == *raw.uid();
        is_gone
            || compare_versions(&self.version, raw.resource_version()) == Some(Ordering::Greater)
    }

    fn cached(&self) -> Cached {
        match &self.content {
            Content::Needed(raw) | Content::Spare(raw) => Cached::Present(raw.clone()),
            Content::Dropped => Cached::Dropped,
            Content::Gone => Cached::Absent,
        }
    }
}

impl Mirror {
    /// Takes a version from the watch. A list is believed even if it is behind us, as after a
    /// restore it may be for good.
    pub(super) fn watched(&mut self, key: &Key, sighting: Sighting, listed: bool, is_needed: bool) {
        if listed || !self.entries.get(key).is_some_and(|it| it.is_ahead_of(&sighting.raw)) {
            self.put(key, sighting, is_needed);
        }
        self.entries.entry(key.clone()).and_modify(|entry| entry.watched = true);
    }

    /// Takes a version from a response.
    pub(super) fn learn(&mut self, key: &Key, sighting: Sighting) {
        if !self.entries.get(key).is_some_and(|entry| entry.is_ahead_of(&sighting.raw)) {
            self.put(key, sighting, true);
        }
    }

    fn put(&mut self, key: &Key, sighting: Sighting, is_needed: bool) {
        let Sighting { raw, labels, owner, may_be_spare } = sighting;
        let earlier = self.take(key).filter(|entry| *entry.uid == *raw.uid());
        let (watched, mut child) = earlier.map_or((false, None), |it| (it.watched, it.child));
        if let Some(owner) = owner {
            child.get_or_insert_default().owner = owner;
        }
        let (uid, version) = (raw.uid().into(), raw.resource_version().into());
        let content = if is_needed || child.is_some() {
            Content::Needed(raw)
        } else if may_be_spare && self.spare_bytes + size(&raw) <= SPARE_BYTES {
            self.spare_bytes += size(&raw);
            Content::Spare(raw)
        } else {
            Content::Dropped
        };
        self.entries.insert(key.clone(), Entry { uid, version, labels, content, watched, child });
    }

    fn take(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        if let Content::Spare(raw) = &entry.content {
            self.spare_bytes -= size(raw);
        }
        Some(entry)
    }

    /// A response has shown that the object of this uid is gone.
    pub(super) fn bury(&mut self, key: &Key, uid: &str) {
        if self.uid(key) == Some(uid)
            && let Some(entry) = self.take(key)
        {
            self.entries.insert(key.clone(), Entry { content: Content::Gone, ..entry });
        }
    }

    /// The watch no longer has this name. `last` is what it showed as deleted, if it did.
    pub(super) fn missing(&mut self, key: &Key, last: Option<&RawObject>) {
        let has_successor = |(entry, last): (&Entry, &RawObject)| {
            *entry.uid != *last.uid() && entry.is_ahead_of(last)
        };
        if !self.entries.get(key).zip(last).is_some_and(has_successor) {
            self.take(key);
        }
    }

    /// Nobody depends on it any more.
    pub(super) fn release(&mut self, key: &Key) {
        match self.entries.get_mut(key) {
            Some(Entry { watched: false, .. }) => _ = self.take(key),
            Some(Entry { content: content @ Content::Needed(_), child: None, .. }) => {
                *content = Content::Dropped;
            }
            _ => {}
        }
    }

    /// The version of what has this name, if anything has.
    pub(super) fn version(&self, key: &Key) -> Option<&str> {
        self.entries
            .get(key)
            .filter(|it| !matches!(it.content, Content::Gone))
            .map(|it| &*it.version)
    }

    pub(crate) fn uid(&self, key: &Key) -> Option<&str> {
        self.entries.get(key).map(|entry| &*entry.uid)
    }

    pub(crate) fn get(&self, key: &Key) -> Cached {
        self.entries.get(key).map_or(Cached::Absent, Entry::cached)
    }

    /// The objects that a selector matches, unless the content of one has been dropped.
    pub(crate) fn select(
        &self,
        kind: KindId,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Option<Vec<RawObject>> {
        let from = self.entries.range(Key::first(kind, namespace)..);
        let within = from.take_while(|(key, _)| key.is_within(kind, namespace));
        let matching = within.filter(|(_, entry)| selector.matches(&entry.labels));
        let objects = matching.filter_map(|(_, entry)| match entry.cached() {
            Cached::Present(raw) => Some(Some(raw)),
            Cached::Dropped => Some(None),
            Cached::Absent => None,
        });
        objects.collect()
    }

    /// What is remembered of the object with this name and uid.
    pub(crate) fn child(&mut self, key: &Key, uid: &str) -> Option<&mut Child> {
        self.entries.get_mut(key).filter(|entry| *entry.uid == *uid)?.child.as_deref_mut()
    }

    pub(crate) fn repairs(&self, key: &Key) -> Option<&Repairs> {
        self.entries.get(key)?.child.as_ref()?.repairs.as_ref()
    }
}

fn size(raw: &RawObject) -> usize {
    raw.json().len() + raw.managed_fields().len()
}
