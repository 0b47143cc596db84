//! From the kinds and namespaces to the feeds that follow them, and whether each feed is whole.

mod feed;
mod inventory;
mod kinds;
mod sharing;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use feed::{Feed, FeedKey, FeedTrouble, Role};
pub(crate) use inventory::Inventory;
pub(crate) use kinds::{Resolved, Resolver, resolve};
pub(crate) use sharing::FEW_NAMESPACES;

use crate::model::{Code, Key, KindId, Served};

/// As much of a kind as decides its feeds.
struct Shape {
    label: String,
    namespaced: bool,
    /// Its one feed is a stream of the user's.
    given: bool,
    /// Calls wait until it is whole.
    is_read: bool,
    /// Calls wait for its first list, unless its watch is in trouble: they can ask the server then.
    is_mirrored: bool,
    may_have_leftovers: bool,
}

impl Shape {
    /// Whether it is followed only in the namespaces that are served.
    fn is_divided(&self) -> bool {
        self.namespaced && !self.given
    }
}

#[derive(Default)]
pub(crate) struct Topology {
    /// Nothing is watched until both are known. `None` within stands for all namespaces.
    namespaces: Option<BTreeSet<Option<String>>>,
    kinds: Option<BTreeMap<KindId, Shape>>,
    missing_cache: Option<String>,
    /// Counts the terms that have begun.
    epoch: u64,
    /// The feeds that objects have asked for.
    extra: BTreeSet<FeedKey>,
    /// For each main feed, the epoch in which its leftovers were last listed.
    swept: BTreeMap<FeedKey, u64>,
    feeds: BTreeMap<FeedKey, Feed>,
    /// The former members of shared feeds, until their objects have been let go.
    departed: Vec<(KindId, String)>,
    serials: u64,
}

impl Topology {
    pub(crate) fn set_namespaces(&mut self, namespaces: BTreeSet<Option<String>>) {
        self.namespaces = Some(namespaces);
        self.replan();
    }

    /// The feeds of the kinds in `changed` start anew. `missing_cache` is a kind that calls rely
    /// on, and that discovery has yet to find.
    pub(crate) fn set_kinds<'a, A: Code + 'a>(
        &mut self,
        kinds: impl Iterator<Item = &'a Served<A>>,
        changed: &[KindId],
        missing_cache: Option<String>,
    ) {
        self.missing_cache = missing_cache;
        let shape = |kind: &Served<A>| Shape {
            label: kind.label.clone(),
            namespaced: kind.namespaced,
            given: kind.given,
            is_read: kind.sinks.iter().any(|sink| sink.action.is_read()),
            is_mirrored: kind.is_mirrored(),
            may_have_leftovers: kind.may_have_leftovers(),
        };
        self.kinds = Some(kinds.map(|kind| (kind.id, shape(kind))).collect());
        self.retain_feeds(|key| !changed.contains(&key.kind));
        self.replan();
    }

    /// Takes the objects that are owed something out of their watch's sight, and the kinds and
    /// namespaces that dependencies are in.
    pub(crate) fn set_needs<'a>(
        &mut self,
        outside: impl Iterator<Item = &'a Key>,
        demand: impl Iterator<Item = (KindId, &'a str)>,
    ) {
        let leftovers = outside.map(|key| match self.covering(key.kind, key.name.namespace()) {
            // A stream of the user's may cover one namespace, and so may our rights.
            Some((main, _)) if !self.kinds.iter().any(|all| all[&key.kind].given) => {
                main.as_role(Role::Leftovers)
            }
            _ => FeedKey::new(Role::Leftovers, key.kind, key.name.namespace()),
        });
        let unserved =
            demand.filter(|(kind, namespace)| self.covering(*kind, Some(namespace)).is_none());
        let demanded =
            unserved.map(|(kind, namespace)| FeedKey::new(Role::Demanded, kind, Some(namespace)));
        let extra = leftovers.chain(demanded).collect();
        if extra != self.extra {
            self.extra = extra;
            self.replan();
        }
    }

    /// Begins a term, and gives its epoch.
    pub(crate) fn next_epoch(&mut self) -> u64 {
        self.epoch += 1;
        // What has left in the new shard was passed over by the lists so far.
        self.feeds.retain(|key, _| key.role != Role::Leftovers);
        self.replan();
        self.epoch
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Notes the end of a list.
    pub(crate) fn listed(&mut self, key: &FeedKey, serial: u64) {
        let Some(feed) = self.feed_mut(key, serial) else { return };
        let first = feed.end_list();
        if key.role == Role::Leftovers {
            self.swept.insert(key.as_role(Role::Main), self.epoch);
        }
        if first
            && self
                .kinds
                .iter()
                .flatten()
                .any(|(id, kind)| *id == key.kind && kind.may_have_leftovers)
        {
            self.replan();
        }
    }

    fn replan(&mut self) {
        self.plan_sharing();
        let (Some(namespaces), Some(kinds)) = (&self.namespaces, &self.kinds) else { return };
        let everywhere = BTreeSet::from([None]);
        let mut wanted = self.extra.clone();
        wanted.retain(|key| kinds.contains_key(&key.kind));
        for (id, kind) in kinds {
            let whole = FeedKey::new(Role::Main, *id, None);
            let shared = self.feeds.get(&whole).filter(|feed| feed.members.is_some());
            let mut mains = Vec::from_iter(shared.map(|_| whole));
            for namespace in if kind.is_divided() { namespaces } else { &everywhere } {
                let own = FeedKey::new(Role::Main, *id, namespace.as_deref());
                wanted.remove(&own.as_role(Role::Demanded));
                if !shared.is_some_and(|feed| feed.covers(namespace.as_deref())) {
                    mains.push(own);
                }
            }
            for main in mains {
                wanted.extend(self.owes_sweep(&main).then(|| main.as_role(Role::Leftovers)));
                wanted.insert(main);
            }
        }
        self.retain_feeds(|key| wanted.contains(key));
        self.swept.retain(|key, _| self.feeds.contains_key(key));
        for key in wanted {
            self.feeds.entry(key).or_insert_with(|| {
                self.serials += 1;
                Feed::new(self.serials)
            });
        }
    }

    /// Whether the leftovers of a main feed have yet to be listed in this term.
    fn owes_sweep(&self, main: &FeedKey) -> bool {
        let kind = self.kinds.as_ref().and_then(|kinds| kinds.get(&main.kind));
        kind.is_some_and(|kind| kind.may_have_leftovers)
            && self.feeds.get(main).is_some_and(|feed| feed.listed)
            && self.swept.get(main).unwrap_or(&0) < &self.epoch
    }

    pub(crate) fn is_known(&self) -> bool {
        self.namespaces.is_some() && self.kinds.is_some()
    }

    /// Whether every main feed has delivered a whole list, or is excused.
    pub(crate) fn is_synced(&self) -> bool {
        self.is_known() && self.main_feeds(None).all(|(_, feed)| feed.listed || feed.is_excused())
    }

    pub(crate) fn feeds(&self) -> &BTreeMap<FeedKey, Feed> {
        &self.feeds
    }

    /// A feed, unless it has been replaced since it had this serial.
    pub(crate) fn feed_mut(&mut self, key: &FeedKey, serial: u64) -> Option<&mut Feed> {
        self.feeds.get_mut(key).filter(|feed| feed.serial == serial)
    }

    /// The main feeds of one kind, or of all, that anything relies on.
    pub(crate) fn main_feeds(
        &self,
        kind: Option<KindId>,
    ) -> impl Iterator<Item = (&FeedKey, &Feed)> {
        let from = self.feeds.range(FeedKey::new(Role::Main, kind.unwrap_or(KindId(0)), None)..);
        from.take_while(move |(key, _)| {
            key.role == Role::Main && kind.is_none_or(|kind| key.kind == kind)
        })
        .filter(|(_, feed)| feed.is_used())
    }

    /// The main feed that covers a kind in a namespace.
    pub(crate) fn covering(
        &self,
        kind: KindId,
        namespace: Option<&str>,
    ) -> Option<(&FeedKey, &Feed)> {
        let feed = |namespace| self.feeds.get_key_value(&FeedKey::new(Role::Main, kind, namespace));
        feed(None).filter(|(_, all)| all.covers(namespace)).or_else(|| feed(Some(namespace?)))
    }

    /// What keeps an object from its handlers in a term that began in `epoch`. Its own feed must
    /// have caught up since then, and so must every store and index.
    pub(crate) fn obstacle(&self, key: &Key, epoch: u64) -> Option<&str> {
        let (kinds, namespace) = (self.kinds.as_ref()?, key.name.namespace());
        if self.covering(key.kind, namespace).is_some_and(|(_, own)| own.epoch < epoch) {
            return kinds.get(&key.kind).map(|kind| kind.label.as_str());
        }
        // Being locked out of one namespace holds back only the objects in that one.
        let is_whole = |(its, feed): (&FeedKey, &Feed)| {
            let elsewhere = its.namespace.is_some() && its.namespace.as_deref() != namespace;
            (feed.listed && feed.epoch >= epoch)
                || feed.is_excused()
                || (elsewhere && feed.is_forbidden())
        };
        let mut caches = kinds.iter().filter(|(_, kind)| kind.is_read);
        let partial = caches.find(|(id, _)| !self.main_feeds(Some(**id)).all(is_whole));
        let is_coming =
            |feed: &Feed| feed.trouble.is_none() && !(feed.listed && feed.epoch >= epoch);
        let partial = partial.or_else(|| {
            kinds.iter().filter(|(_, kind)| kind.is_mirrored).find(|(id, _)| {
                self.covering(**id, namespace).is_some_and(|(_, feed)| is_coming(feed))
            })
        });
        self.missing_cache.as_deref().or(partial.map(|(_, kind)| kind.label.as_str()))
    }

    /// Whether what a watch has told of a kind in a namespace is whole and up to date, for a term
    /// that began in `epoch`.
    pub(crate) fn is_current(&self, kind: KindId, namespace: Option<&str>, epoch: u64) -> bool {
        let is_own = self.kinds.iter().any(|all| all.get(&kind).is_some_and(|kind| !kind.given));
        let feed = match self.covering(kind, namespace) {
            Some((_, main)) => Some(main).filter(|main| main.epoch >= epoch),
            None => self.feeds.get(&FeedKey::new(Role::Demanded, kind, namespace)),
        };
        is_own && feed.is_some_and(|feed| feed.listed && feed.trouble.is_none())
    }

    /// Whether the work on an object must wait for the rest of its kind's first list.
    pub(crate) fn is_outpaced(&self, key: &Key) -> bool {
        let own = self.covering(key.kind, key.name.namespace());
        own.is_some_and(|(_, feed)| feed.is_outpaced())
    }

    /// Notes work on an object, which may hold up the first list of its feed.
    pub(crate) fn count_work(&mut self, key: &Key) {
        let listing = self.covering(key.kind, key.name.namespace()).filter(|(_, it)| !it.listed);
        if let Some(feed) = listing.map(|(feed, _)| feed.clone()) {
            self.feeds.entry(feed).and_modify(Feed::count_work);
        }
    }

    /// Why a change to this dependency would go unnoticed, if that is its dependent's trouble and
    /// not the operator's.
    pub(crate) fn blind_spot(&self, dependency: &Key) -> Option<String> {
        let (kind, name) = (self.kinds.as_ref()?.get(&dependency.kind)?, &dependency.name);
        let label = &kind.label;
        if kind.namespaced && name.namespace().is_none() && !name.name().is_empty() {
            return Some(format!(
                "cannot watch {label} {name}: the reference to it has no namespace"
            ));
        }
        let feed =
            self.feeds.get(&FeedKey::new(Role::Demanded, dependency.kind, name.namespace()))?;
        let trouble = feed.trouble.as_ref().filter(|trouble| trouble.forbidden)?;
        Some(format!("a change to {label} {name} would go unnoticed: {}", trouble.text))
    }
}
