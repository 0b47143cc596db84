//! One call's link to the mirror: it answers from there, and notes what the call has seen.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use hearken_registry::{Call, Object};
use hearken_watch::RawObject;
use kube_core::Selector;

use crate::{
    deps::{Access, Cached, Child, Reader, RelationId, Repairs, Sighting, listing},
    handler::{Link, Relation},
    model::{Applied, Class, Error, Key, Name, Type, Version, elapsed, owner_label},
    runtime::{site::Site, state::State},
};

/// This many repairs of one child, each within this long of the last, are a fight.
const FIGHT: (u32, Duration) = (3, Duration::from_secs(600));

pub(in crate::runtime) struct Tracker {
    site: Arc<Site>,
    object: Object,
    /// The position of the handler that is called.
    handler: usize,
    /// The reconciler's relations to mirrored kinds, if the call is its own or its cleanup's.
    links: Vec<Link>,
    was_denied: AtomicBool,
}

/// One look at one object, which may take several requests. It is noted when this is dropped.
pub(super) struct Look<'a> {
    tracker: Option<&'a Tracker>,
    link: Option<&'a Link>,
    name: Name,
    access: Access,
    /// The uid and the version that it last showed.
    uid: Option<Box<str>>,
    version: Option<Box<str>>,
    may_block: bool,
}

impl Tracker {
    pub(in crate::runtime) fn new(site: &Arc<Site>, call: &Call, links: Vec<Link>) -> Self {
        let (site, object) = (Arc::clone(site), call.object.clone());
        Self { site, object, handler: call.handler, links, was_denied: false.into() }
    }

    fn link(&self, of: &Type, is_read: bool) -> Option<&Link> {
        let is_for = |link: &&Link| link.source.is(of) && link.is_mirrored;
        let mut links = self.links.iter().filter(is_for);
        links.find(|link| matches!(*link.relation, Relation::Reads) == is_read)
    }

    fn reader(&self, link: &Link) -> Reader {
        (self.site.key.clone(), link.handler)
    }

    /// Whether the mirror can answer for a place.
    fn is_current(
        &self,
        state: &State,
        link: &Link,
        namespace: Option<&str>,
        is_read: bool,
    ) -> bool {
        let now = self.site.runtime.clock.now();
        state.topology.is_current(link.source.id, namespace, self.site.term.epoch)
            && !(is_read && state.deps.has_written_by_hand(&self.site.key, now))
    }

    /// Whether a change to an object of this type is noticed in any namespace.
    pub(super) fn sees_all(&self, of: &Type) -> bool {
        let covers = |link: &Link| {
            self.site
                .runtime
                .work
                .lock(|state| state.topology.covering(link.source.id, None).is_some())
        };
        self.link(of, true).is_some_and(covers)
    }

    /// Notes a list, and answers it if the mirror can.
    pub(super) fn select(
        &self,
        of: &Type,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Option<Vec<RawObject>> {
        let link = self.link(of, true)?;
        let (reader, relation, kind) = (self.reader(link), RelationId(link.id), link.source.id);
        let mut changed = None;
        let found = self.site.runtime.work.lock(|state| {
            state.deps.select(&reader, relation, &listing(kind, namespace), selector);
            self.is_current(state, link, namespace, true).then_some(())?;
            let found = state.deps.mirror.select(kind, namespace, selector)?;
            for key in found.iter().map(|raw| link.source.key(Name::of(raw))) {
                let version = state.deps.open(&reader, relation, &key, Access::List);
                if state.deps.close(&reader, &key, version, Access::List) {
                    changed = Some(key.name);
                }
            }
            Some(found)
        });
        changed.iter().for_each(|name| self.wake(link, name));
        found
    }

    fn wake(&self, link: &Link, by: &Name) {
        let (runtime, by) = (&self.site.runtime, format!("{} {by}", link.source).into());
        let reader = self.reader(link);
        runtime
            .work
            .change(|state| state.wake_one(&reader, &by, Class::Fresh, runtime.clock.now()));
    }

    /// Notes what the server has answered to such a list.
    pub(super) fn listed(&self, of: &Type, found: &[RawObject]) {
        for raw in found {
            Look::at_list(Some(self), of, &Name::of(raw)).note(Some(raw));
        }
    }

    /// The children of a type that the mirror has in a place, and whether those are all.
    pub(super) fn children(
        &self,
        of: &Type,
        place: Option<&str>,
    ) -> Option<(Vec<RawObject>, bool)> {
        let link = self.link(of, false)?;
        Some(self.site.runtime.work.lock(|state| {
            let named = state.deps.children(&self.site.key, self.object.uid(), RelationId(link.id));
            let mut keys = BTreeSet::from_iter(named.into_iter().map(|name| link.source.key(name)));
            keys.extend(state.deps.seen_of(&self.reader(link), link.source.id).cloned());
            let there = keys.iter().filter(|key| key.name.is_within(place));
            let known = there.filter_map(|key| match state.deps.mirror.get(key) {
                Cached::Present(raw) => Some(raw),
                Cached::Absent | Cached::Dropped => None,
            });
            (known.collect(), self.is_current(state, link, place, false))
        }))
    }

    /// Notes that the authorizer has refused a request. In a namespace that is not served, which
    /// anybody's object may name, that is the object's trouble alone.
    pub(super) fn denied(&self, of: &Type, name: &Name, message: &str) {
        let (Site { runtime, key, .. }, namespace) = (&*self.site, name.namespace());
        let link = self.links.iter().find(|link| link.source.is(of));
        runtime.work.lock(|state| {
            let is_served =
                link.is_some_and(|it| state.topology.covering(it.source.id, namespace).is_some());
            if is_served || namespace.is_none() || namespace == self.object.namespace() {
                self.was_denied.store(true, Relaxed);
                state.denials.note((key.clone(), self.handler), message, runtime.clock.now());
            }
        });
    }

    pub(super) fn was_denied(&self) -> bool {
        self.was_denied.load(Relaxed)
    }

    pub(super) fn not_pruned(&self, error: &Error) {
        let message = format!("children of a kind that is no longer owned remain: {error}");
        self.site.runtime.reporter.trouble(self.site.about(&self.object), "NotPruned", &message);
    }

    pub(super) fn call_ended(&self, succeeded: bool) {
        let Site { runtime, key, .. } = &*self.site;
        runtime.work.change(|state| {
            if let Some(link) = self.links.first().filter(|_| succeeded) {
                state.deps.call_succeeded(&self.reader(link));
            }
            if !self.was_denied() {
                let released = state.denials.passed(&(key.clone(), self.handler));
                state.retry_denied(released, runtime.clock.now());
            }
        });
    }
}

impl<'a> Look<'a> {
    /// What the mirror cannot answer for counts as dropped.
    pub(super) fn at_child(tracker: Option<&'a Tracker>, of: &Type, name: &Name) -> (Self, Cached) {
        Self::begin(tracker, tracker.and_then(|it| it.link(of, false)), name, Access::Child)
    }

    pub(super) fn at_read(tracker: Option<&'a Tracker>, of: &Type, name: &Name) -> (Self, Cached) {
        Self::begin(tracker, tracker.and_then(|it| it.link(of, true)), name, Access::Get)
    }

    /// At an object in a list or, if the name is empty, at the list as a whole.
    pub(super) fn at_list(tracker: Option<&'a Tracker>, of: &Type, name: &Name) -> Self {
        Self::begin(tracker, tracker.and_then(|it| it.link(of, true)), name, Access::List).0
    }

    fn begin(
        tracker: Option<&'a Tracker>,
        link: Option<&'a Link>,
        name: &Name,
        access: Access,
    ) -> (Self, Cached) {
        let is_read = access != Access::Child;
        let may_block = tracker.is_none_or(|it| it.site.runtime.may_block_owners.load(Relaxed));
        let mut look =
            Self { tracker, link, name: name.clone(), access, uid: None, version: None, may_block };
        let opened = look.with(|tracker, link, key, state| {
            let version = state.deps.open(&tracker.reader(link), RelationId(link.id), key, access);
            let cached = match tracker.is_current(state, link, key.name.namespace(), is_read) {
                true => state.deps.mirror.get(key),
                false => Cached::Dropped,
            };
            (state.deps.mirror.uid(key).map(Into::into), version, cached)
        });
        let cached;
        (look.uid, look.version, cached) = opened.unwrap_or((None, None, Cached::Dropped));
        (look, cached)
    }

    fn with<T>(&self, visit: impl FnOnce(&Tracker, &Link, &Key, &mut State) -> T) -> Option<T> {
        let (tracker, link) = self.tracker.zip(self.link)?;
        let key = link.source.key(self.name.clone());
        Some(tracker.site.runtime.work.lock(|state| visit(tracker, link, &key, state)))
    }

    fn with_child<T>(&self, visit: impl FnOnce(&mut Child) -> T) -> Option<T> {
        let uid = self.uid.as_deref()?;
        self.with(|_, _, key, state| state.deps.mirror.child(key, uid).map(visit)).flatten()
    }

    /// Takes what a response has shown to have the name.
    pub(super) fn note(&mut self, found: Option<&RawObject>) {
        let Some((tracker, link)) = self.tracker.zip(self.link) else { return };
        let sighting = found.and_then(|raw| Version::parse(raw.clone()).ok()).map(|version| {
            let label = owner_label(&tracker.site.runtime.setup.name);
            let owner = version.object.head()["metadata"]["labels"][label].as_str();
            Sighting::new(&version, link.source.is_tracked_by_reads(), owner)
        });
        let (earlier, uid) = (self.uid.take(), found.map(RawObject::uid));
        let reader = tracker.reader(link);
        self.with(|_, _, key, state| {
            // Only a uid from before the request, as the watch may have told of a later one.
            earlier.iter().filter(|it| Some(&***it) != uid).for_each(|it| state.deps.bury(key, it));
            sighting.into_iter().for_each(|it| state.deps.learn(&reader, key, it, self.access));
        });
        (self.uid, self.version) =
            (uid.map(Into::into), found.map(|it| it.resource_version().into()));
    }

    pub(super) fn memory(&self) -> Option<Child> {
        self.with_child(|child| child.clone())
    }

    pub(super) fn applied(&self, applied: Applied) {
        self.with_child(|child| child.applied = Some(applied));
    }

    /// Notes that a change by this field manager has been undone.
    pub(super) fn repaired(&self, rival: Option<String>) {
        tracing::info!(child = self.name.to_string(), manager = rival, "repaired a child");
        let Some((Tracker { site, object, .. }, link)) = self.tracker.zip(self.link) else {
            return;
        };
        let (last, manager) = (site.runtime.clock.now(), rival.clone());
        let count = self.with_child(|child| {
            let recent = child.repairs.take().filter(|it| elapsed(it.last, last) < FIGHT.1);
            let count = recent.map_or(1, |it| it.count.saturating_add(1));
            child.repairs.insert(Repairs { count, last, rival }).count
        });
        if count >= Some(FIGHT.0) {
            let who =
                manager.map_or("somebody".to_owned(), |it| format!("the field manager {it:?}"));
            let message =
                format!("{who} keeps changing what we apply to {} {}", link.source, self.name);
            site.runtime.reporter.trouble(site.about(object), "Contested", &message);
        }
    }

    /// Whether owner references are to have `blockOwnerDeletion`.
    pub(super) fn may_block(&self) -> bool {
        self.may_block
    }

    /// Leaves that flag out from now on, and says whether it was on.
    pub(super) fn stop_blocking(&mut self) -> bool {
        if self.tracker.is_some_and(|it| it.site.runtime.may_block_owners.swap(false, Relaxed)) {
            tracing::warn!(
                "a foreground deletion will not wait for children: grant \"update\" on the \
                 \"finalizers\" of their owner's kind, and restart"
            );
        }
        std::mem::take(&mut self.may_block)
    }
}

impl Drop for Look<'_> {
    fn drop(&mut self) {
        let Some((tracker, link)) = self.tracker.zip(self.link) else { return };
        let (runtime, key) = (&tracker.site.runtime, link.source.key(self.name.clone()));
        let (reader, version) = (tracker.reader(link), self.version.take());
        if runtime.work.lock(|state| state.deps.close(&reader, &key, version, self.access)) {
            tracker.wake(link, &self.name);
        }
    }
}
