//! Which resources the handlers' kinds stand for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hearken_registry::{Cause, Handler, Kind};
use kube_core::{ApiResource, discovery::Scope};

use crate::model::{Code, Failure, KindId, Offer};

/// A resource, and every handler that is for it.
pub(crate) struct Resolved<A> {
    pub(crate) id: KindId,
    pub(crate) resource: ApiResource,
    pub(crate) scope: Scope,
    pub(crate) handlers: Vec<Arc<Handler<A>>>,
}

fn is_called<A>(handler: &Handler<A>) -> bool {
    handler.cause != Cause::Index
}

pub(crate) struct Resolution<A> {
    pub(crate) kinds: Vec<Resolved<A>>,
    /// Each kind that is given by name, and why it is left out, if it is required and is.
    pub(crate) problems: BTreeMap<String, Option<String>>,
    /// Why each optional one is left out.
    pub(crate) absent: BTreeSet<String>,
    /// One that is left out though calls rely on it.
    pub(crate) missing_cache: Option<String>,
}

type Matches = Vec<(ApiResource, Scope)>;

/// Remembers what discovery has said. A kind that goes away stays here: its watch reports that,
/// and waits for its return.
#[derive(Default)]
pub(crate) struct Resolver {
    /// For each kind that is given by name or category.
    found: BTreeMap<String, Matches>,
    /// By a kind's id: its group and plural. Stores may hold several versions of those, so a kind
    /// that is not handled also has the position of its first sink.
    ids: Vec<(String, String, Option<usize>)>,
}

impl Resolver {
    /// Whether discovery may yet add to what has been found.
    pub(crate) fn is_open<A>(&self, handlers: &[Arc<Handler<A>>]) -> bool {
        handlers.iter().any(|handler| match &handler.kind {
            Kind::Exact(..) => false,
            Kind::Named(_) => self.matches(&handler.kind).is_empty(),
            _ => true,
        })
    }

    pub(crate) fn resolve<A: Code>(
        &mut self,
        handlers: &[Arc<Handler<A>>],
        offers: Result<&[Offer], &Failure>,
    ) -> Resolution<A> {
        let mut all = Resolution {
            kinds: Vec::new(),
            problems: BTreeMap::new(),
            absent: BTreeSet::new(),
            missing_cache: None,
        };
        for handler in handlers.iter().filter(|handler| !matches!(handler.kind, Kind::Exact(..))) {
            let kind = &handler.kind;
            let matches = offers.map_err(|failure| format!("cannot discover {kind}: {failure}"));
            let known = self.found.entry(kind.to_string()).or_default();
            all.problems.entry(kind.to_string()).or_default();
            match matches.and_then(|offers| resolve(kind, offers)) {
                Ok(matches) => remember(known, kind, matches),
                Err(_) if !known.is_empty() => {}
                Err(why) if handler.optional && offers.is_ok() => _ = all.absent.insert(why),
                Err(why) => all.leave_out(handler, why),
            }
        }
        handlers.iter().for_each(|handler| self.assign(handler, handlers, &mut all));
        for kind in &mut all.kinds {
            let ApiResource { group, plural, .. } = kind.resource.clone();
            let first =
                handlers.iter().position(|it| kind.handlers.iter().any(|its| Arc::ptr_eq(it, its)));
            let identity =
                (group, plural, first.filter(|_| !kind.handlers.iter().any(|it| is_called(it))));
            let known = self.ids.iter().position(|known| *known == identity);
            self.ids.extend(known.is_none().then_some(identity));
            kind.id = KindId(known.unwrap_or(self.ids.len() - 1) as u32);
        }
        all
    }

    fn matches(&self, kind: &Kind) -> Matches {
        match kind {
            Kind::Exact(resource, scope) => vec![(resource.clone(), scope.clone())],
            kind => self.found.get(&kind.to_string()).cloned().unwrap_or_default(),
        }
    }

    /// Adds a handler to each of its resources.
    fn assign<A: Code>(
        &self,
        handler: &Arc<Handler<A>>,
        peers: &[Arc<Handler<A>>],
        all: &mut Resolution<A>,
    ) {
        for (mut resource, scope) in self.matches(&handler.kind) {
            if is_called(handler) {
                // They share one version, and so one record. That of a Rust type comes first.
                let (exact, named): (Vec<_>, Vec<_>) = peers
                    .iter()
                    .filter(|peer| is_called(peer))
                    .partition(|peer| matches!(peer.kind, Kind::Exact(..)));
                let mut used =
                    exact.into_iter().chain(named).flat_map(|peer| self.matches(&peer.kind));
                resource = used
                    .find(|(used, _)| is_same(used, &resource))
                    .map_or(resource, |(used, _)| used);
            }
            let position =
                all.kinds.iter().position(|known| known.resource == resource).unwrap_or_else(
                    || {
                        all.kinds.push(Resolved {
                            id: KindId(0),
                            resource,
                            scope,
                            handlers: Vec::new(),
                        });
                        all.kinds.len() - 1
                    },
                );
            let kind = &mut all.kinds[position];
            let clash =
                kind.handlers.iter().filter(|other| is_called(other) && is_called(handler)).find(
                    |other| {
                        (other.cause, &other.id) == (handler.cause, &handler.id)
                            || other.read_only != handler.read_only
                    },
                );
            match clash.map(|other| format!("{handler} is left out: it clashes with {other}")) {
                Some(problem) => all.leave_out(handler, problem),
                None => kind.handlers.push(Arc::clone(handler)),
            }
        }
    }
}

impl<A: Code> Resolution<A> {
    /// Holds back the kinds that discovery does not list, though their type is known, unless
    /// `is_served` says that they have started. A watch would find a late CRD first, and a handler
    /// that names the kind would then join too late to see those creations.
    pub(crate) fn await_discovery(&mut self, offers: &[Offer], is_served: impl Fn(KindId) -> bool) {
        let is_offered = |kind: &Resolved<A>| {
            offers.iter().any(|offer| is_same(&offer.resource, &kind.resource))
        };
        let waiting = Vec::from_iter(
            self.kinds.extract_if(.., |kind| !is_offered(kind) && !is_served(kind.id)),
        );
        for handler in waiting.iter().flat_map(|kind| &kind.handlers) {
            if !handler.optional {
                self.leave_out(handler, not_served(&handler.kind));
            }
        }
    }

    fn leave_out(&mut self, handler: &Handler<A>, why: String) {
        self.problems.insert(handler.kind.to_string(), Some(why));
        if handler.action.is_read() {
            self.missing_cache = Some(handler.kind.to_string());
        }
    }
}

fn not_served(kind: &Kind) -> String {
    format!("the cluster does not serve {kind}: install its CRD")
}

fn is_same(one: &ApiResource, other: &ApiResource) -> bool {
    (&one.group, &one.plural) == (&other.group, &other.plural)
}

fn remember(known: &mut Matches, kind: &Kind, matches: Matches) {
    // A member may be missing only because its API server is down.
    let absent =
        |(old, _): &(ApiResource, Scope)| !matches.iter().any(|(new, _)| is_same(old, new));
    known.retain(|member| matches!(kind, Kind::Category(_)) && absent(member));
    known.extend(matches);
}

pub(crate) fn resolve(kind: &Kind, offers: &[Offer]) -> Result<Matches, String> {
    let fits = |offer: &&Offer| match kind {
        Kind::Category(category) => offer.preferred && offer.categories.contains(category),
        Kind::Named(text) => {
            let ApiResource { group, version, .. } = &offer.resource;
            let text = text.to_lowercase();
            let (name, rest) = text.split_once('.').unwrap_or((&text, ""));
            let versioned =
                rest.trim_end_matches('.') == format!("{version}.{group}").trim_end_matches('.');
            offer.names.iter().any(|known| known == name)
                && (versioned || (offer.preferred && (rest.is_empty() || rest == group)))
        }
        _ => false,
    };
    let mut fitting = Vec::from_iter(offers.iter().filter(fits));
    if matches!(kind, Kind::Named(_)) {
        if fitting.iter().any(|offer| offer.resource.group.is_empty()) {
            fitting.retain(|offer| offer.resource.group.is_empty());
        }
        if let [one, other, ..] = fitting[..] {
            let (one, other) = (&one.resource.group, &other.resource.group);
            return Err(format!("{kind} is in both {one} and {other}: add the group to its name"));
        }
    }
    if fitting.is_empty() {
        return Err(not_served(kind));
    }
    Ok(fitting.into_iter().map(|offer| (offer.resource.clone(), offer.scope.clone())).collect())
}
