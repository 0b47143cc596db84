//! All that the user has described, and what it comes to for each resource.

use std::{fmt, sync::Arc};

use hearken_registry::{Cause, Filter, HandlerSet, Kind, Storage, check_operator_name};
use kube_core::{ApiResource, discovery::Scope};

use super::{Body, Callback, Registry, Relation, Spec};
use crate::model::{Code as _, KindId, Namespaces, Served, Settings};

/// Everything that is wrong with a set-up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct SetupError(Vec<String>);

impl SetupError {
    /// An error if there are any mistakes.
    pub fn check(mistakes: Vec<String>) -> Result<(), Self> {
        if mistakes.is_empty() { Ok(()) } else { Err(Self(mistakes)) }
    }

    /// An error of one mistake.
    pub fn of(mistake: impl ToString) -> Self {
        Self(vec![mistake.to_string()])
    }

    /// One sentence for each mistake.
    pub fn mistakes(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the operator is set up wrongly:")?;
        self.0.iter().try_for_each(|mistake| write!(f, "\n  - {mistake}"))
    }
}

pub(crate) struct Setup {
    pub(crate) name: String,
    pub(crate) registry: Registry,
    pub(crate) settings: Settings,
    pub(crate) namespaces: Namespaces,
    /// `None` makes every kind an observed one.
    pub(crate) storage: Option<Arc<dyn Storage>>,
    /// The kinds whose events come from a stream of the user's.
    pub(crate) given: Vec<ApiResource>,
}

/// One relation between two resources that are served.
#[derive(Clone)]
pub(crate) struct Link {
    /// The position of its source in the registry, which discovery does not change.
    pub(crate) id: usize,
    pub(crate) relation: Arc<Relation>,
    pub(crate) source: Arc<Served<Callback>>,
    pub(crate) dependent: Arc<Served<Callback>>,
    /// The reconciler's position among the dependent's handlers.
    pub(crate) handler: usize,
    /// The reconciler takes its children, or what it reads, from the mirror.
    pub(crate) is_mirrored: bool,
}

impl Setup {
    pub(crate) fn mistakes(&self) -> Vec<String> {
        let mut found = Vec::from_iter(check_operator_name(&self.name).err());
        found.extend(self.settings.mistakes().chain(self.namespaces.mistakes()));
        found.extend(self.registry.mistakes());
        found.extend(
            self.storage.iter().flat_map(|storage| self.registry.mistakes_with(&**storage)),
        );
        for (position, resource) in self.given.iter().enumerate() {
            if self.given[..position].contains(resource) {
                found.push(format!("two streams are given for {}", resource.plural));
            }
            let mut handlers = self.registry.handlers().iter();
            if !handlers.any(|h| matches!(&h.kind, Kind::Exact(exact, _) if exact == resource)) {
                found.push(format!("no handler uses the stream of {}", resource.plural));
            }
        }
        found
    }

    /// A resource with the handlers that are for it.
    pub(crate) fn serve(
        &self,
        id: KindId,
        resource: ApiResource,
        scope: Scope,
        handlers: Vec<Arc<Spec>>,
    ) -> Served<Callback> {
        let (given, namespaced) = (self.given.contains(&resource), scope == Scope::Namespaced);
        let selector =
            Filter::shared(handlers.iter().map(|handler| &handler.filter).filter(|_| !given));
        let (sinks, called): (Vec<_>, Vec<Arc<Spec>>) =
            handlers.into_iter().partition(|h| h.cause == Cause::Index);
        let place = Filter::shared(called.iter().map(|handler| &handler.filter)).place(&resource);
        let set = match self.storage.as_ref().filter(|_| called.iter().any(|h| !h.read_only)) {
            Some(storage) => HandlerSet::with_storage(&self.name, called, Arc::clone(storage)),
            None => HandlerSet::observing(&self.name, called),
        };
        Served {
            id,
            operator: self.name.clone(),
            label: Kind::Exact(resource.clone(), scope).to_string(),
            scope: (given || (namespaced && self.namespaces.fixed("").is_none()))
                .then(|| self.namespaces.to_string()),
            resource,
            namespaced,
            set,
            sinks,
            selector,
            place,
            given,
        }
    }

    /// The relations between these kinds.
    pub(crate) fn links(&self, kinds: &[Arc<Served<Callback>>]) -> Vec<Link> {
        let mut links = Vec::new();
        for (id, feeder) in self.registry.handlers().iter().enumerate() {
            let Body::Source(relation) = &feeder.action.body else { continue };
            let relates = |handler: &Arc<Spec>| {
                handler.action.relations.iter().any(|r| Arc::ptr_eq(r, relation))
            };
            for source in
                kinds.iter().filter(|kind| kind.sinks.iter().any(|sink| Arc::ptr_eq(sink, feeder)))
            {
                links.extend(kinds.iter().filter_map(|dependent| {
                    let handler = dependent.set.iter().position(relates)?;
                    let (source, dependent) = (Arc::clone(source), Arc::clone(dependent));
                    let (relation, is_mirrored) =
                        (Arc::clone(relation), feeder.action.mirrors().is_some());
                    Some(Link { id, relation, source, dependent, handler, is_mirrored })
                }));
            }
        }
        links
    }
}
