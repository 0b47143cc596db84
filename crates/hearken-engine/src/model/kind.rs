//! A resource that the engine serves, with its handlers.

use std::{fmt, sync::Arc};

use hearken_registry::{Cause, DecodeError, Filter, Handler, HandlerSet, Object};
use hearken_watch::RawObject;
use kube_core::{ApiResource, discovery::Scope};

use super::{Failure, Key, KindId, Name, Type, Version, managers::Author};

/// What decisions need to know of the code behind a handler.
pub(crate) trait Code {
    /// Whether an object decodes as the handler's type.
    fn fits(&self, object: &Object) -> Result<(), DecodeError>;

    /// Whether there is a hook to call when the handler gives up.
    fn has_hook(&self) -> bool;

    /// Whether it fills something that calls rely on, so that they must wait until it is whole.
    fn is_read(&self) -> bool;

    /// What a reconciler takes from the mirror of its kind, if it stands for such a relation.
    fn mirrors(&self) -> Option<Mirrored> {
        None
    }

    /// Whether the engine sets the object's conditions from how its calls end.
    fn derives_conditions(&self) -> bool {
        false
    }
}

/// Why the objects of a kind are mirrored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mirrored {
    Children,
    Reads,
}

/// A watchable resource at one version, as discovery lists it.
pub(crate) struct Offer {
    pub(crate) resource: ApiResource,
    pub(crate) scope: Scope,
    pub(crate) preferred: bool,
    /// Plural, singular, kind and short names, in lower case.
    pub(crate) names: Vec<String>,
    pub(crate) categories: Vec<String>,
}

pub(crate) struct Served<A> {
    pub(crate) id: KindId,
    pub(crate) operator: String,
    /// `plural.group`, as in logs and metrics.
    pub(crate) label: String,
    pub(crate) resource: ApiResource,
    pub(crate) namespaced: bool,
    /// The handlers that are called.
    pub(crate) set: HandlerSet<A>,
    /// The stores, indexes and relations that its objects feed.
    pub(crate) sinks: Vec<Arc<Handler<A>>>,
    /// What the server filters by.
    pub(crate) selector: Filter,
    /// The name, namespace or node that all called handlers select. An object elsewhere has never
    /// been ours: if it has our marks, they are another installation's, such as the next node's.
    pub(crate) place: Filter,
    /// Its events come from a stream of the user's, which may hide anything.
    pub(crate) given: bool,
    /// Names what is served, if objects may leave that and return: with their namespace, or from a
    /// stream of the user's.
    pub(crate) scope: Option<String>,
}

/// What the scheduler needs to know of a kind.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traits<'a> {
    pub(crate) hears_events: bool,
    /// Our finalizer, and the key of our state.
    marks: [Option<&'a str>; 2],
}

/// Which of our marks an object has.
#[derive(Clone, Copy)]
pub(crate) struct Marks([bool; 2]);

impl Traits<'_> {
    /// It only searches the text, so the machine must confirm what follows from it.
    pub(crate) fn marks(&self, raw: &RawObject) -> Marks {
        let json = raw.json().as_bytes();
        let has = |mark: &str| {
            memchr::memmem::find_iter(json, mark).any(|at| json.get(at + mark.len()) == Some(&b'"'))
        };
        Marks(self.marks.map(|mark| mark.is_some_and(has)))
    }
}

impl Marks {
    pub(crate) fn any(self) -> bool {
        self.0.contains(&true)
    }

    pub(crate) fn lacks_any_of(self, other: Self) -> bool {
        self.0.into_iter().zip(other.0).any(|(ours, theirs)| theirs && !ours)
    }
}

impl<A> Served<A> {
    pub(crate) fn traits(&self) -> Traits<'_> {
        let storage = self.set.storage();
        let marks = [storage.finalizer(), storage.annotation(&self.resource.kind)];
        Traits { hears_events: self.hears_events(), marks }
    }

    /// Whether an object carries our state or finalizer. Its metadata is enough: state in the
    /// status shows in the managed fields.
    pub(crate) fn is_marked(&self, Version { raw, object }: &Version) -> bool {
        let (storage, managed) = (self.set.storage(), raw.managed_fields());
        let is_managed = |key| managed.contains(&format!("\"f:{key}\""));
        storage.marks(object) || storage.annotation(&self.resource.kind).is_some_and(is_managed)
    }

    /// The handlers that are called, and then the sinks.
    pub(crate) fn users(&self) -> impl Iterator<Item = &Arc<Handler<A>>> {
        self.set.iter().chain(&self.sinks)
    }

    /// The key for a name that others may have given a namespace which it cannot have.
    pub(crate) fn key(&self, name: Name) -> Key {
        let name = if self.namespaced { name } else { Name::new(None, name.name()) };
        Key { kind: self.id, name }
    }

    pub(crate) fn as_type(&self) -> Type {
        Type::new(&self.resource, self.namespaced)
    }

    pub(crate) fn is(&self, of: &Type) -> bool {
        of.is(&self.resource.api_version, &self.resource.kind)
    }

    pub(crate) fn is_handled(&self) -> bool {
        !self.set.is_empty()
    }

    /// Whether the cluster may lack it. A category's members come and go as they please.
    pub(crate) fn is_optional(&self) -> bool {
        self.users().all(|h| h.optional || matches!(h.kind, hearken_registry::Kind::Category(_)))
    }

    /// Whether the watch may hide an object that still exists.
    pub(crate) fn is_filtered(&self) -> bool {
        self.given || !self.selector.follows_from(&self.place)
    }

    /// Why an object is not in our [place](Self::place), if it is not.
    pub(crate) fn elsewhere(&self, raw: &RawObject) -> Option<String> {
        if self.place.is_empty() {
            return None;
        }
        self.place.objection(&Version::parse(raw.clone()).ok()?.object).ok()?
    }

    /// Whether an object may carry our finalizer or state while the selector hides it.
    pub(crate) fn may_have_leftovers(&self) -> bool {
        let marks = self.set.iter().any(|handler| handler.finalizer || handler.cause.keeps_state());
        marks && self.set.writes() && !self.selector.follows_from(&self.place)
    }

    pub(crate) fn hears_events(&self) -> bool {
        self.set.has(Cause::RawEvent)
    }

    pub(crate) fn has_same_handlers(&self, other: &Self) -> bool {
        self.users().map(Arc::as_ptr).eq(other.users().map(Arc::as_ptr))
    }

    pub(crate) fn check_editable(&self) -> Result<(), Failure> {
        let observed = || Failure::invalid("this kind is only observed, so it cannot be edited");
        self.set.writes().then_some(()).ok_or_else(observed)
    }

    /// Who the handler at this position writes the status as.
    pub(crate) fn author(&self, position: usize) -> Author {
        let id = &self.set[position].id;
        // With kopf's storage, what the operator itself has in the status may be its state.
        let own_storage = self.set.storage().annotation(&self.resource.kind).is_some();
        let only = own_storage && self.set.iter().all(|handler| handler.id == *id);
        Author::new(&self.operator, id, only)
    }
}

impl<A: Code> Served<A> {
    pub(crate) fn is_mirrored(&self) -> bool {
        self.sinks.iter().any(|sink| sink.action.mirrors().is_some())
    }

    pub(crate) fn is_tracked_by_reads(&self) -> bool {
        self.sinks.iter().any(|sink| sink.action.mirrors() == Some(Mirrored::Reads))
    }
}

impl<A> fmt::Display for Served<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
