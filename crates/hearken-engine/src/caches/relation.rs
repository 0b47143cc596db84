//! Which objects a change to some other object wakes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::stream::BoxStream;
use hearken_registry::{Kind, Object};
use hearken_watch::RawObject;
use parking_lot::Mutex;

use super::{Referrers, Sink};
use crate::{Result, name::Name};

/// The label that marks a child as made by this operator. Its value is the owner's uid.
pub(crate) fn owner_label(operator: &str) -> String {
    format!("{operator}/hearken-owner")
}

/// Something to reconcile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Named(Name),
    /// An owner, named as if it were in its child's namespace: it may be cluster-scoped.
    Owner {
        kind: String,
        name: Name,
        uid: String,
    },
    All,
}

/// A stream of wake-ups. It outlives the task that reads it, which may be restarted.
pub(crate) struct Channel(pub(crate) tokio::sync::Mutex<BoxStream<'static, Target>>);

impl Channel {
    pub(crate) fn new(stream: BoxStream<'static, Target>) -> Self {
        Self(stream.into())
    }
}

type Map = dyn Fn(&Object) -> Result<Vec<Target>> + Send + Sync;

/// Remembers whom each object pointed at, since those need waking too when it points elsewhere
/// or vanishes.
pub(crate) struct Relation {
    /// The kind of the children, if this relation is ownership.
    pub(crate) owned: Option<Kind>,
    /// Set if the objects to wake name this kind's, and not the other way round.
    pub(crate) referrers: Option<Arc<Referrers>>,
    map: Box<Map>,
    links: Mutex<Links>,
}

#[derive(Default)]
struct Links {
    targets: HashMap<Name, Vec<Target>>,
    /// Owner uid, child.
    children: BTreeSet<(String, Name)>,
}

impl Relation {
    pub(crate) fn mapped(
        map: impl Fn(&Object) -> Result<Vec<Target>> + Send + Sync + 'static,
    ) -> Self {
        Self { owned: None, referrers: None, map: Box::new(map), links: Mutex::default() }
    }

    pub(crate) fn referred(referrers: Referrers) -> Self {
        Self { referrers: Some(referrers.into()), ..Self::mapped(|_| Ok(Vec::new())) }
    }

    pub(crate) fn owned(kind: Option<Kind>) -> Self {
        let owners = |child: &Object| {
            let references = child.head()["metadata"]["ownerReferences"].as_array();
            let owners = references.into_iter().flatten().filter_map(|owner| {
                Some(Target::Owner {
                    kind: owner["kind"].as_str()?.to_owned(),
                    name: Name::new(child.namespace(), owner["name"].as_str()?),
                    uid: owner["uid"].as_str()?.to_owned(),
                })
            });
            Ok(owners.collect())
        };
        Self { owned: kind, ..Self::mapped(owners) }
    }

    /// The objects that name this owner, as far as the watch has told.
    pub(crate) fn children_of(&self, uid: &str) -> Vec<Name> {
        let links = self.links.lock();
        let from = links.children.range((uid.to_owned(), Name::new(None, ""))..);
        from.take_while(|(owner, _)| owner == uid).map(|(_, child)| child.clone()).collect()
    }

    fn relink(&self, name: &Name, mut new: Vec<Target>) -> Vec<Target> {
        let link = |target: &Target| match target {
            Target::Owner { uid, .. } => Some((uid.clone(), name.clone())),
            _ => None,
        };
        let mut links = self.links.lock();
        let old = links.targets.remove(name).unwrap_or_default();
        for gone in old.iter().filter_map(link) {
            links.children.remove(&gone);
        }
        links.children.extend(new.iter().filter_map(link));
        if !new.is_empty() {
            links.targets.insert(name.clone(), new.clone());
        }
        drop(links);
        new.extend(old);
        new.extend(self.referrers.iter().flat_map(|referrers| referrers.of(name)));
        new.sort_unstable();
        new.dedup();
        new
    }
}

impl Sink for Relation {
    fn apply(&self, name: &Name, _: &RawObject, object: &Object) -> Result<Vec<Target>> {
        Ok(self.relink(name, (self.map)(object)?))
    }

    fn remove(&self, name: &Name) -> Vec<Target> {
        self.relink(name, Vec::new())
    }

    fn names(&self) -> Vec<Name> {
        let mut names = Vec::from_iter(self.links.lock().targets.keys().cloned());
        names.extend(self.referrers.iter().flat_map(|referrers| referrers.referents()));
        names
    }

    /// A referent that went between a handler's read and the first list would wake nobody.
    fn is_read(&self) -> bool {
        self.referrers.is_some()
    }
}
