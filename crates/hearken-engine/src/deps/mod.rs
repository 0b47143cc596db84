//! Who depends on which other object, and so whom a change to that one wakes.
//!
//! An edge is there before the call that relies on it begins, so no later change goes unnoticed.
//! A watch tells nothing of an object that came and went while it was not looking. So at the end
//! of each list, whoever may have seen an object that is not there is woken too.

mod mirror;
mod seen;

use std::collections::{BTreeMap, BTreeSet};

use hearken_watch::RawObject;
pub(crate) use mirror::{Cached, Child, Repairs, Sighting};
pub(crate) use seen::{Access, Reader, listing, readers_of};

use self::{mirror::Mirror, seen::Seen};
use crate::model::{Key, KindId, Name};

/// Stands for one `owns`, `reads`, `refers_to` or `watches` of one reconciler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RelationId(pub(crate) usize);

/// Why one object depends on another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Why {
    /// It names the other in its own fields.
    Refers,
    /// It has adopted the other, to create it by itself.
    Wrote,
    /// It has read or applied the other, at a version that [`Seen`] has.
    Saw,
    /// The other names it: as the owner with this uid or, with none, through a mapping.
    Named(Option<Box<str>>),
}

/// The first key is the one that the set is searched by.
type Edges = BTreeSet<(Key, RelationId, Why, Key)>;

/// An object to wake, and the relation through which.
pub(crate) type Dependent = (Key, RelationId);

/// Whom a dependency names, with the uid if it is as its owner.
pub(crate) type Named = (Dependent, Option<Box<str>>);

#[derive(Default)]
pub(crate) struct Deps {
    pub(crate) mirror: Mirror,
    seen: BTreeMap<Reader, Seen>,
    by_dependency: Edges,
    by_dependent: Edges,
    /// The objects of related kinds that their watches have.
    present: BTreeSet<Key>,
    /// How many references and writes lead into each kind and namespace.
    demand: BTreeMap<(KindId, Option<Box<str>>), usize>,
}

fn edges_of<'a>(
    edges: &'a Edges,
    key: &'a Key,
) -> impl Iterator<Item = &'a (Key, RelationId, Why, Key)> {
    let first = (key.clone(), RelationId(0), Why::Refers, Key::first(KindId(0), None));
    edges.range(first..).take_while(move |edge| edge.0 == *key)
}

impl Deps {
    /// Replaces what an object refers to through one relation.
    pub(crate) fn refers(
        &mut self,
        dependent: &Key,
        relation: RelationId,
        to: impl IntoIterator<Item = Key>,
    ) {
        self.unlink_dependent(dependent, |through, why| through == relation && *why == Why::Refers);
        to.into_iter()
            .for_each(|dependency| self.link(dependency, relation, Why::Refers, dependent.clone()));
    }

    /// Notes that an object is about to write a child.
    pub(crate) fn writes(&mut self, dependent: &Key, relation: RelationId, child: Key) {
        self.link(child, relation, Why::Wrote, dependent.clone());
    }

    /// Drops what the work on an object has made it depend on.
    pub(crate) fn forget(&mut self, dependent: &Key) {
        self.forget_seen(dependent);
        self.unlink_dependent(dependent, |_, why| !matches!(why, Why::Named(_)));
    }

    /// Takes a version of a dependency, and whom it names.
    /// Gives those to wake, which includes whom it named before.
    pub(crate) fn changed(&mut self, dependency: &Key, names: Vec<Named>) -> BTreeSet<Dependent> {
        self.present.insert(dependency.clone());
        let mut woken = self.unlink_dependency(dependency, |why| matches!(why, Why::Named(_)));
        for ((dependent, relation), uid) in names {
            woken.insert((dependent.clone(), relation));
            self.link(dependency.clone(), relation, Why::Named(uid), dependent);
        }
        woken
    }

    /// Takes a version of a mirrored kind. Gives those whose lists it belongs in.
    pub(crate) fn watched(
        &mut self,
        key: &Key,
        sighting: Sighting,
        listed: bool,
    ) -> Vec<Dependent> {
        let selecting = self.selecting(key, &sighting);
        let is_needed = !selecting.is_empty() || self.is_seen(key);
        self.mirror.watched(key, sighting, listed, is_needed);
        selecting
    }

    /// Takes the news that a dependency is not there, and gives those to wake. `last` is what the
    /// watch showed as deleted, if it did.
    pub(crate) fn missing(
        &mut self,
        dependency: &Key,
        last: Option<&RawObject>,
    ) -> BTreeSet<Dependent> {
        self.mirror.missing(dependency, last);
        self.note_removal(dependency, last);
        self.present.remove(dependency);
        self.unlink_dependency(dependency, |why| !matches!(why, Why::Refers | Why::Saw))
    }

    /// Everybody who depends on this object.
    pub(crate) fn dependents(&self, dependency: &Key) -> BTreeSet<Dependent> {
        edges_of(&self.by_dependency, dependency)
            .map(|(_, relation, _, key)| (key.clone(), *relation))
            .collect()
    }

    /// What somebody depends on, of a kind in `namespace` or in all.
    pub(crate) fn dependencies(&self, kind: KindId, namespace: Option<&str>) -> BTreeSet<Key> {
        let first = Key::first(kind, namespace);
        let from = self
            .by_dependency
            .range((first, RelationId(0), Why::Refers, Key::first(KindId(0), None))..);
        from.map(|edge| &edge.0).take_while(|key| key.is_within(kind, namespace)).cloned().collect()
    }

    /// Those of the [`dependencies`](Self::dependencies) that the watch does not have.
    pub(crate) fn absent(&self, kind: KindId, namespace: Option<&str>) -> Vec<Key> {
        self.dependencies(kind, namespace)
            .into_iter()
            .filter(|key| !self.present.contains(key))
            .collect()
    }

    /// What the watch has of a related kind, in `namespace` or in all.
    pub(crate) fn present(&self, kind: KindId, namespace: Option<&str>) -> Vec<Key> {
        let from = self.present.range(Key::first(kind, namespace)..);
        from.take_while(|key| key.is_within(kind, namespace)).cloned().collect()
    }

    /// What an object refers to or has written.
    pub(crate) fn used_by<'a>(&'a self, dependent: &'a Key) -> impl Iterator<Item = &'a Key> {
        let edges = edges_of(&self.by_dependent, dependent);
        edges.filter(|edge| !matches!(edge.2, Why::Named(_))).map(|edge| &edge.3)
    }

    /// The objects that name this owner, as far as the watch has told.
    pub(crate) fn children(&self, owner: &Key, uid: &str, relation: RelationId) -> Vec<Name> {
        let owned = Why::Named(Some(uid.into()));
        let edges = edges_of(&self.by_dependent, owner)
            .filter(|edge| edge.1 == relation && edge.2 == owned);
        edges.map(|edge| edge.3.name.clone()).collect()
    }

    /// The kinds and namespaces that references and writes lead into.
    pub(crate) fn demand(&self) -> impl Iterator<Item = (KindId, &str)> {
        self.demand.keys().filter_map(|(kind, namespace)| Some((*kind, namespace.as_deref()?)))
    }

    fn link(&mut self, dependency: Key, relation: RelationId, why: Why, dependent: Key) {
        let place = (dependency.kind, dependency.name.namespace().map(Box::from));
        let is_demand = !matches!(why, Why::Named(_));
        self.by_dependency.insert((dependency.clone(), relation, why.clone(), dependent.clone()));
        if self.by_dependent.insert((dependent, relation, why, dependency)) && is_demand {
            *self.demand.entry(place).or_default() += 1;
        }
    }

    fn unlink(&mut self, dependency: Key, relation: RelationId, why: Why, dependent: Key) {
        let place = (dependency.kind, dependency.name.namespace().map(Box::from));
        if !matches!(why, Why::Named(_)) {
            self.demand.entry(place.clone()).and_modify(|count| *count -= 1);
            self.demand.extract_if(place.clone()..=place, |_, count| *count == 0).for_each(drop);
        }
        self.by_dependency.remove(&(dependency.clone(), relation, why.clone(), dependent.clone()));
        self.by_dependent.remove(&(dependent, relation, why, dependency));
    }

    fn unlink_dependent(&mut self, dependent: &Key, which: impl Fn(RelationId, &Why) -> bool) {
        let edges = edges_of(&self.by_dependent, dependent).filter(|edge| which(edge.1, &edge.2));
        for (dependent, relation, why, dependency) in Vec::from_iter(edges.cloned()) {
            self.unlink(dependency, relation, why, dependent);
        }
    }

    /// Gives all who depended on it before.
    fn unlink_dependency(
        &mut self,
        dependency: &Key,
        which: impl Fn(&Why) -> bool,
    ) -> BTreeSet<Dependent> {
        let before = self.dependents(dependency);
        let edges = edges_of(&self.by_dependency, dependency).filter(|edge| which(&edge.2));
        for (dependency, relation, why, dependent) in Vec::from_iter(edges.cloned()) {
            self.unlink(dependency, relation, why, dependent);
        }
        before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELATION: RelationId = RelationId(0);

    fn widget(name: &str) -> Key {
        Key { kind: KindId(0), name: Name::new(Some("shop"), name) }
    }

    fn map(namespace: &str, name: &str) -> Key {
        Key { kind: KindId(1), name: Name::new(Some(namespace), name) }
    }

    fn names(woken: BTreeSet<Dependent>) -> String {
        woken.iter().map(|(key, _)| key.name.name()).collect()
    }

    #[test]
    fn a_referent_wakes_those_that_name_it_now() {
        let mut deps = Deps::default();
        deps.refers(&widget("a"), RELATION, [map("shop", "x"), map("ops", "y")]);
        deps.refers(&widget("b"), RELATION, [map("shop", "x")]);
        assert_eq!(names(deps.changed(&map("shop", "x"), Vec::new())), "ab");

        deps.refers(&widget("a"), RELATION, [map("ops", "y")]);
        deps.forget(&widget("b"));
        assert_eq!(names(deps.missing(&map("shop", "x"), None)), "");
        assert_eq!(names(deps.missing(&map("ops", "y"), None)), "a");
        assert_eq!(Vec::from_iter(deps.demand()), [(KindId(1), "ops")]);
    }

    #[test]
    fn a_child_wakes_its_old_owner_and_its_new_one() {
        let (mut deps, child) = (Deps::default(), map("shop", "x"));
        let owner = |name, uid: &str| vec![((widget(name), RELATION), Some(uid.into()))];
        assert_eq!(names(deps.changed(&child, owner("a", "1"))), "a");
        assert_eq!(names(deps.changed(&child, owner("b", "2"))), "ab");
        assert_eq!(deps.children(&widget("b"), "2", RELATION), [child.name]);
        assert_eq!(deps.children(&widget("b"), "3", RELATION), []);
    }

    #[test]
    fn a_child_that_the_watch_never_saw_is_absent_once() {
        let (mut deps, child) = (Deps::default(), map("shop", "x"));
        deps.writes(&widget("a"), RELATION, child.clone());
        assert_eq!(deps.absent(KindId(1), None), std::slice::from_ref(&child));
        assert_eq!(names(deps.missing(&child, None)), "a");
        assert_eq!((deps.absent(KindId(1), None), deps.demand().count()), (Vec::new(), 0));
    }
}
