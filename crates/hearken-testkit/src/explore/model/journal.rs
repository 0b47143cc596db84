//! Every write of one run, in the order in which the API server got them, with what each changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use http::Method;
use serde_json::Value;

use super::{
    key::{Key, Kind, Target},
    object::Object,
};

/// A *step* is one write of the workload and all that follows it. Step 0 is the operator's start.
pub(crate) type Step = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    Workload,
    Operator,
    /// The stand-ins for the cluster's own controllers.
    Cluster,
}

#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub(crate) at: Instant,
    pub(crate) step: Step,
    pub(crate) author: Author,
    pub(crate) method: Method,
    pub(crate) target: Target,
    pub(crate) status: u16,
    pub(crate) changes: Vec<Change>,
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) before: Option<Arc<Object>>,
    /// The new version or, for a deletion, the last one.
    pub(crate) object: Arc<Object>,
    pub(crate) effect: Effect,
    /// It was created for owners that were gone. Any cached client may do that, and the garbage
    /// collector mends it.
    pub(crate) is_stray: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Created,
    Changed,
    Deleted,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Journal {
    /// The run's own namespace.
    pub(crate) home: String,
    pub(crate) step: Step,
    pub(crate) writes: Vec<Write>,
    /// What the plan did, each with the number of writes before it.
    pub(crate) notes: Vec<(usize, String)>,
    /// What exists now, of all that any write has touched.
    pub(crate) objects: BTreeMap<Key, Arc<Object>>,
    /// How many changes there have been.
    pub(crate) revision: usize,
    deleted: BTreeSet<String>,
    strays: BTreeSet<String>,
}

/// A finished run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Record {
    pub(crate) journal: Journal,
    /// The last step of the first round.
    pub(crate) round: Step,
    pub(crate) watched_at_start: BTreeSet<Kind>,
    pub(crate) watched: BTreeSet<Kind>,
}

impl Journal {
    pub(crate) fn new(home: &str) -> Self {
        Self { home: home.into(), ..Self::default() }
    }

    /// Takes in an object that existed before the run touched it.
    pub(crate) fn found(&mut self, key: Key, json: Value) {
        self.objects.insert(key.clone(), Arc::new(Object::new(key, json)));
    }

    /// `now` holds what a read after the write gave, for each object that it may have changed.
    pub(crate) fn record(
        &mut self,
        (author, method, target): (Author, Method, Target),
        (status, at): (u16, Instant),
        now: Vec<(Key, Option<Value>)>,
    ) {
        let changes: Vec<_> =
            now.into_iter().filter_map(|(key, it)| self.update(key, it)).collect();
        self.revision += changes.len();
        self.writes.push(Write { at, step: self.step, author, method, target, status, changes });
    }

    fn update(&mut self, key: Key, json: Option<Value>) -> Option<Change> {
        let before = self.objects.get(&key).cloned();
        let (object, effect) = match (&before, json) {
            (None, None) => return None,
            (Some(old), Some(new))
                if new["metadata"]["resourceVersion"] == old.resource_version() =>
            {
                return None;
            }
            (Some(old), None) => (Arc::clone(old), Effect::Deleted),
            (None, Some(new)) => (Arc::new(Object::new(key.clone(), new)), Effect::Created),
            (Some(_), Some(new)) => (Arc::new(Object::new(key.clone(), new)), Effect::Changed),
        };
        if effect == Effect::Deleted {
            self.objects.remove(&key);
            self.deleted.insert(object.uid().into());
        } else {
            self.objects.insert(key, Arc::clone(&object));
        }
        let owners = object.owners();
        if effect == Effect::Created
            && !owners.is_empty()
            && owners.iter().all(|it| self.is_gone(it))
        {
            self.strays.insert(object.uid().into());
        }
        Some(Change { is_stray: self.strays.contains(object.uid()), before, object, effect })
    }

    pub(crate) fn note(&mut self, note: impl Into<String>) {
        self.notes.push((self.writes.len(), note.into()));
    }

    /// Whether an owner reference points at an object that has been deleted.
    pub(crate) fn is_gone(&self, owner: &Value) -> bool {
        owner["uid"].as_str().is_some_and(|uid| self.deleted.contains(uid))
    }

    /// The workload's write that began `step`.
    pub(crate) fn cause(&self, step: Step) -> Option<&Write> {
        self.writes.iter().find(|write| write.step == step && write.author == Author::Workload)
    }

    /// For how long things have changed in the present step.
    pub(crate) fn busy(&self) -> Duration {
        let changing =
            self.writes.iter().filter(|it| it.step == self.step && !it.changes.is_empty());
        let mut times = changing.map(|write| write.at);
        times.next().zip(times.next_back()).map(|(first, last)| last - first).unwrap_or_default()
    }

    /// The operator's writes in `step` that changed something.
    pub(crate) fn reactions(&self, step: Step) -> impl Iterator<Item = &Write> {
        self.writes.iter().filter(move |write| {
            write.step == step && write.author == Author::Operator && !write.changes.is_empty()
        })
    }

    /// Each object that was created so far, oldest first, with the write that created it.
    pub(crate) fn creations(&self) -> impl DoubleEndedIterator<Item = (&Write, &Object)> {
        self.writes.iter().flat_map(|write| {
            let created = write.changes.iter().filter(|change| change.effect == Effect::Created);
            created.map(move |change| (write, &*change.object))
        })
    }

    /// What the workload has created since `step` and has not asked to delete, newest first. Whether
    /// each still exists depends on the operator, and so differs between runs.
    pub(crate) fn made_by_workload(&self, step: Step) -> Vec<Target> {
        let is_ours = |write: &Write| write.author == Author::Workload && write.step >= step;
        let deletes = self.writes.iter().filter(|it| is_ours(it) && it.method == Method::DELETE);
        let deleted =
            BTreeSet::from_iter(deletes.flat_map(|it| &it.changes).map(|it| it.object.uid()));
        let made =
            self.creations().rev().filter(|(by, it)| is_ours(by) && !deleted.contains(it.uid()));
        made.map(|(_, object)| object.target()).collect()
    }

    /// Tells of all that is left, but for the `kept` kinds and what the operator made as it started.
    pub(crate) fn leftovers(&self, kept: &[String]) -> Vec<String> {
        let left = self.creations().filter(|(write, object)| {
            write.step > 0 && self.exists(object) && !kept.contains(&object.key.kind.plural)
        });
        let keys = left.map(|(_, object)| object.key.portable(&self.home));
        keys.map(|key| format!("{key} is left after all that the workload made was deleted"))
            .collect()
    }

    /// Whether this very object still exists, and not a namesake.
    pub(crate) fn exists(&self, object: &Object) -> bool {
        self.objects.get(&object.key).is_some_and(|now| now.uid() == object.uid())
    }

    /// All kinds share one etcd, so any object's version is a point in the history of every kind.
    pub(crate) fn newest_version(&self) -> Option<u64> {
        let changes = self.writes.iter().flat_map(|write| &write.changes);
        changes.filter_map(|change| change.object.resource_version().parse().ok()).max()
    }
}

impl Write {
    /// The object that it was for. A `POST` names it only in its reply.
    pub(crate) fn key(&self) -> &Key {
        match &self.changes[..] {
            [change] => &change.object.key,
            _ => &self.target.key,
        }
    }

    pub(crate) fn effect(&self) -> Option<Effect> {
        self.changes.first().map(|change| change.effect)
    }

    pub(crate) fn verb(&self) -> &'static str {
        match self.effect() {
            _ if self.method == Method::DELETE => "delete",
            Some(Effect::Created) => "create",
            _ if self.method == Method::POST => "create",
            _ if self.target.subresource.as_deref() == Some("status") => "update the status of",
            _ => "update",
        }
    }
}
