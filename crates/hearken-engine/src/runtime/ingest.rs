//! Hands what a feed delivers to the stores, the relations and the scheduler.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use hearken_registry::{Filter, Object};
use hearken_watch::{Event, RawObject};

use super::{Runtime, selectors, state::Catalog, watches::FeedTask};
use crate::{
    deps::{Named, RelationId, Sighting},
    handler::{Callback, Link, Relation},
    model::{
        Class, Key, Mark, Name, Notice, Result, Served, Verify, Version, guard, outline,
        owner_label,
    },
    report::{About, object_span},
    topology::Role,
};

pub(super) struct Ingest<'a> {
    runtime: &'a Runtime,
    feed: &'a FeedTask,
    kind: &'a Served<Callback>,
    catalog: Arc<Catalog>,
    /// For each sink, what the server has not checked. A watch of metadata would not show us that.
    filters: Vec<Filter>,
    /// Whether we have warned that the server's field selector and ours differ.
    disputed: bool,
    /// Whether this stream has delivered a whole list.
    listed: bool,
    /// What an earlier stream had told us, and this one has yet to.
    unconfirmed: BTreeSet<Name>,
    /// What has vanished since the last whole list. It stays in the stores until the next, since
    /// all vanishes when a kind stops being served, and calls must not take that for its deletion.
    vanished: BTreeSet<Name>,
    /// Whether anything was listed that wakes all objects.
    changed: bool,
}

impl<'a> Ingest<'a> {
    pub(super) fn new(runtime: &'a Runtime, feed: &'a FeedTask) -> Self {
        let (kind, namespace, role) = (&*feed.kind, feed.key.namespace.as_deref(), feed.key.role);
        let (catalog, keys) = runtime.work.lock(|state| {
            let mut objects = state.scheduler.keys(kind.id, namespace, true);
            objects.retain(|_| role == Role::Main);
            let related = state.deps.present(kind.id, namespace);
            (Arc::clone(&state.catalog), objects.into_iter().chain(related))
        });
        let sinks =
            kind.sinks.iter().filter_map(|sink| sink.action.sink()).filter(|_| role == Role::Main);
        let cached = sinks.flat_map(|sink| sink.names()).filter(|name| name.is_within(namespace));
        let unconfirmed = keys.map(|key| key.name).chain(cached).collect();
        Self {
            runtime,
            feed,
            kind,
            catalog,
            filters: kind.sinks.iter().map(|sink| sink.filter.without(&kind.selector)).collect(),
            disputed: false,
            listed: false,
            unconfirmed,
            vanished: BTreeSet::new(),
            changed: false,
        }
    }

    /// Lets go of all that the feed had, because it has ended for good.
    pub(super) fn retire(runtime: &'a Runtime, feed: &'a FeedTask) {
        let (kind, namespace) = (feed.kind.id, feed.key.namespace.as_deref());
        let taken_over =
            runtime.work.lock(|state| state.topology.covering(kind, namespace).is_some());
        if !taken_over {
            Self { listed: true, ..Self::new(runtime, feed) }.drop_unconfirmed();
        }
    }

    pub(super) fn take(&mut self, event: Event) {
        if self.kind.given {
            // Any other feed starts anew when its relations change.
            self.catalog = self.runtime.work.lock(|state| Arc::clone(&state.catalog));
        }
        match event {
            Event::Applied { object, .. } | Event::Deleted { object, .. }
                if !self.speaks_for(object.namespace()) =>
            {
                self.vanished.remove(&Name::of(&object));
            }
            Event::Vanished { namespace, .. } if !self.speaks_for(namespace.as_deref()) => {}
            Event::Applied { object, listed, .. } => self.applied(object, listed),
            Event::Deleted { object, .. } => {
                self.uncache(&Name::of(&object), Some(&object));
                if self.is_in_place(&object) {
                    let (name, deleted) = (Name::of(&object), !self.kind.is_filtered());
                    self.deliver(
                        name,
                        Notice::Missing { last: Some(object), deleted },
                        Class::Fresh,
                    );
                }
            }
            Event::Vanished { namespace, name, .. } => {
                let name = Name::new(namespace.as_deref(), &name);
                match self.kind.is_optional() {
                    true => self.uncache(&name, None),
                    false => _ = self.vanished.insert(name.clone()),
                }
                self.deliver(name, Notice::Missing { last: None, deleted: false }, Class::Fresh);
            }
            Event::RolledBack if self.feed.key.role == Role::Main => {
                self.runtime.work.change(|state| {
                    let (namespace, now) =
                        (self.feed.key.namespace.as_deref(), self.runtime.clock.now());
                    state.deps.distrust(self.kind.id);
                    state.scheduler.verify_all(self.kind.id, namespace, Verify::Restored, now);
                })
            }
            Event::Synced => self.synced(),
            _ => {}
        }
    }

    /// Stores come first, so that a handler finds its own object in them.
    fn applied(&mut self, raw: RawObject, listed: bool) {
        let name = Name::of(&raw);
        let was_known = self.unconfirmed.remove(&name);
        self.vanished.remove(&name);
        // What a relist finds is news.
        let class = if listed && !self.listed { Class::Backlog } else { Class::Fresh };
        if !self.kind.sinks.is_empty() {
            let _span = object_span(&self.kind.label, &name).entered();
            match Version::parse(raw.clone()) {
                Ok(version) => self.cache(&name, &version, listed, class),
                Err(error) => {
                    let object = outline(&self.kind.resource, &raw);
                    self.complain(&name, &object, &error.to_string());
                    // Whoever reads it must get an error, and not an earlier version or an absence.
                    if self.kind.is_mirrored() {
                        self.relate(
                            &name,
                            &Version { raw: raw.clone(), object },
                            Vec::new(),
                            listed,
                            class,
                        );
                    }
                }
            }
        }
        self.disputed = self.disputed || selectors::warn_if_disputed(self.kind, &raw);
        if self.is_in_place(&raw) {
            self.deliver(name, Notice::Version { raw, listed }, class);
        } else if was_known {
            // It may have taken the name of one of ours.
            self.deliver(name, Notice::Missing { last: None, deleted: false }, class);
        }
    }

    /// A store or a relation may have widened the watch beyond the handlers' place.
    fn is_in_place(&self, raw: &RawObject) -> bool {
        self.kind.place.follows_from(&self.kind.selector) || self.kind.elsewhere(raw).is_none()
    }

    fn cache(&mut self, name: &Name, version: &Version, listed: bool, class: Class) {
        let Version { raw, object } = version;
        let sinks = self.kind.sinks.iter().filter(|_| self.feed.key.role == Role::Main);
        for (handler, filter) in sinks.zip(&self.filters) {
            let Some(sink) = handler.action.sink() else { continue };
            if object.is_secret() {
                self.runtime.redactor.learn(object.json());
            }
            let applied = guard(|| match filter.accepts(object)? {
                true => sink.apply(name, raw, object),
                false => {
                    sink.remove(name);
                    Ok(())
                }
            });
            if let Err(error) = applied.flatten() {
                self.complain(name, object, &format!("{handler}: {error}"));
            }
        }
        if self.links().next().is_none() {
            return;
        }
        let mut named = Vec::new();
        for link in self.links() {
            match names(link, object) {
                Ok(found) => named.extend(found),
                Err(error) => self.complain(
                    name,
                    object,
                    &format!("{}: {error}", link.dependent.set[link.handler]),
                ),
            }
        }
        self.relate(name, version, named, listed, class);
        self.wake_all(name);
    }

    /// Wakes those whom a version names, and those who depend on it.
    fn relate(
        &self,
        name: &Name,
        version: &Version,
        named: Vec<Named>,
        listed: bool,
        class: Class,
    ) {
        let sighting = self.kind.is_mirrored().then(|| {
            let label =
                &version.object.head()["metadata"]["labels"][owner_label(&self.kind.operator)];
            let owner = named.iter().find_map(|(_, uid)| uid.as_deref()).or(label.as_str());
            Sighting::new(version, self.kind.is_tracked_by_reads(), owner)
        });
        let key = self.key(name);
        // What overtakes the first list stands in for it, and must be believed as it would be.
        let listed = listed || !self.listed;
        self.runtime.work.change(|state| {
            let mut woken = state.deps.changed(&key, named);
            woken.extend(sighting.into_iter().flat_map(|it| state.deps.watched(&key, it, listed)));
            state.wake(&key, &woken, class, self.runtime.clock.now());
        });
    }

    fn uncache(&mut self, name: &Name, last: Option<&RawObject>) {
        let sinks = self.kind.sinks.iter().filter(|_| self.feed.key.role == Role::Main);
        sinks.filter_map(|handler| handler.action.sink()).for_each(|sink| sink.remove(name));
        if self.links().next().is_some() {
            self.unlink(&self.key(name), last);
            self.wake_all(name);
        }
    }

    fn unlink(&self, key: &Key, last: Option<&RawObject>) {
        self.runtime.work.change(|state| {
            let woken = state.deps.missing(key, last);
            state.wake(key, &woken, Class::Fresh, self.runtime.clock.now());
        });
    }

    /// Asks for every object to be woken that depends on all of this kind. A first list does so once.
    fn wake_all(&mut self, name: &Name) {
        self.changed = !self.listed;
        let links =
            self.links().filter(|link| self.listed && matches!(*link.relation, Relation::All));
        for link in links {
            let by = format!("{} {name}", self.kind).into();
            self.runtime
                .work
                .lock(|state| state.broadcasts.insert((link.dependent.id, link.handler), by));
            self.runtime.work.broadcast.notify_one();
        }
    }

    fn synced(&mut self) {
        self.listed = true;
        let mut vanished = std::mem::take(&mut self.vanished);
        vanished.retain(|name| self.speaks_for(name.namespace()));
        vanished.iter().for_each(|name| self.uncache(name, None));
        self.drop_unconfirmed();
        if self.changed {
            self.wake_all(&Name::new(None, "(all)"));
        }
        let (id, namespace) = (self.kind.id, self.feed.key.namespace.as_deref());
        self.runtime
            .work
            .lock(|state| state.deps.absent(id, namespace))
            .iter()
            .filter(|key| self.speaks_for(key.name.namespace()))
            .for_each(|key| self.unlink(key, None));
        // The CRD may have changed while we were not looking.
        self.catalog.kinds.get(&id).inspect(|kind| kind.inline_status.store(false, Relaxed));
        self.runtime.work.replan(|state| state.topology.listed(&self.feed.key, self.feed.serial));
    }

    fn drop_unconfirmed(&mut self) {
        let mut unconfirmed = std::mem::take(&mut self.unconfirmed);
        unconfirmed.retain(|name| self.speaks_for(name.namespace()));
        for name in unconfirmed {
            self.uncache(&name, None);
            self.deliver(name, Notice::Missing { last: None, deleted: false }, Class::Fresh);
        }
    }

    fn deliver(&self, name: Name, notice: Notice, class: Class) {
        if self.kind.is_handled() && self.feed.key.role == Role::Main {
            self.runtime.deliver(self.kind, name, notice, class);
        }
    }

    fn speaks_for(&self, namespace: Option<&str>) -> bool {
        self.runtime.speaks_for(self.feed, namespace)
    }

    fn key(&self, name: &Name) -> Key {
        Key { kind: self.kind.id, name: name.clone() }
    }

    /// The relations that it is the source of. In a namespace that is not served, only those count
    /// which have asked for it.
    fn links(&self) -> impl Iterator<Item = &Link> {
        let asks = |link: &Link| {
            matches!(*link.relation, Relation::Owns | Relation::Reads | Relation::Refers(_))
        };
        let links = self.catalog.links.iter().filter(|link| link.source.id == self.kind.id);
        links.filter(move |link| self.feed.key.role == Role::Main || asks(link))
    }

    /// Every replica fills its stores, but only the object's owner posts an Event.
    fn complain(&self, name: &Name, object: &Object, message: &str) {
        let error = self.runtime.redactor.redact(message, object);
        match self.runtime.term(self.runtime.shard_of(name)) {
            Some(term) => {
                let about = About { kind: &self.kind.label, object, client: &term.client };
                self.runtime.reporter.trouble(about, "NotIndexed", &error);
            }
            None => tracing::warn!(error, "not indexed"),
        }
    }
}

/// Whom an object names through a relation.
fn names(link: &Link, object: &Object) -> Result<Vec<Named>> {
    let dependent = |name| (link.dependent.key(name), RelationId(link.id));
    Ok(match &*link.relation {
        Relation::Maps(map) => {
            guard(|| map(object))??.into_iter().map(|name| (dependent(name), None)).collect()
        }
        Relation::Owns => {
            let references =
                object.head()["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            let owners =
                references.filter(|owner| owner["kind"] == link.dependent.resource.kind.as_str());
            let named = owners.filter_map(|owner| {
                let name = Name::new(object.namespace(), owner["name"].as_str()?);
                Some((dependent(name), Some(owner["uid"].as_str()?.into())))
            });
            // One that is kept, or in another namespace, names its owner only in its marks.
            let operator = &link.dependent.operator;
            let marked = || {
                let owner = Mark::on(object, operator)?.owner_among(&link.dependent.resource)?;
                let uid = object.head()["metadata"]["labels"][owner_label(operator)].as_str()?;
                Some((dependent(owner), Some(uid.into())))
            };
            let named = Vec::from_iter(named);
            if named.is_empty() { Vec::from_iter(marked()) } else { named }
        }
        Relation::Reads | Relation::Refers(_) | Relation::All => Vec::new(),
    })
}
