//! Which resources the handlers' kinds stand for.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use hearken_registry::{Cause, HandlerSet, Kind, Storage};
use hearken_supervisor::{BoxError, Stop};
use kube_client::Client;
use kube_core::{
    ApiResource, GroupVersionKind,
    discovery::{
        Scope,
        v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList},
    },
};

use crate::{
    Callback,
    cluster::{Failure, send},
    core::Core,
    handlers::Spec,
};

/// Discovery cannot be watched, and following CRDs would take a cluster-wide right. A round is
/// two small requests, which any account may make.
const WHILE_MISSING: Duration = Duration::from_secs(3);
const OTHERWISE: Duration = Duration::from_secs(15);

/// A resource, and every handler that is for it.
pub(crate) struct Resolved {
    pub(crate) resource: ApiResource,
    pub(crate) scope: Scope,
    pub(crate) handlers: Vec<Arc<Spec>>,
}

impl Resolved {
    pub(crate) fn handler_set(
        &self,
        operator: &str,
        storage: Option<&Arc<dyn Storage>>,
    ) -> HandlerSet<Callback> {
        let writes =
            self.handlers.iter().any(|handler| handler.cause != Cause::Index && !handler.read_only);
        match storage.filter(|_| writes) {
            Some(storage) => {
                HandlerSet::with_storage(operator, self.handlers.clone(), Arc::clone(storage))
            }
            None => HandlerSet::observing(operator, self.handlers.clone()),
        }
    }
}

/// A watchable resource at one version.
pub(crate) struct Offer {
    resource: ApiResource,
    scope: Scope,
    preferred: bool,
    /// Plural, singular, kind and short names, in lower case.
    names: Vec<String>,
    categories: Vec<String>,
}

type Matches = Vec<(ApiResource, Scope)>;

pub(crate) async fn discover(core: Arc<Core>, stop: Stop) -> Result<(), BoxError> {
    tokio::select! {
        () = stop.wait() => Ok(()),
        () = keep_resolving(&core) => Err("discovery ended".into()),
    }
}

async fn keep_resolving(core: &Arc<Core>) {
    let handlers = core.registry.handlers();
    let inexact = Vec::from_iter(handlers.iter().filter(|h| !matches!(h.kind, Kind::Exact(..))));
    // A kind that goes away stays here: its watch reports that, and waits for its return.
    let mut found: HashMap<Kind, Matches> = HashMap::new();
    loop {
        let offers = if inexact.is_empty() { Ok(Vec::new()) } else { offers(&core.client).await };
        let mut problems = BTreeMap::new();
        let mut cache_missing = false;
        for handler in &inexact {
            let matches = match &offers {
                Ok(offers) => resolve(&handler.kind, offers),
                Err(failure) => Err(format!("cannot discover {}: {failure}", handler.kind)),
            };
            let known = found.entry(handler.kind.clone()).or_default();
            let problem = problems.entry(handler.kind.to_string()).or_default();
            match matches {
                Ok(matches) => remember(known, &handler.kind, matches),
                Err(why) if known.is_empty() && (!handler.optional || offers.is_err()) => {
                    *problem = Some(why);
                    cache_missing |= handler.action.sink().is_some_and(|sink| sink.is_read());
                }
                Err(_) => {}
            }
        }
        let open = |(kind, known): (&Kind, &Matches)| {
            known.is_empty() || matches!(kind, Kind::Category(_))
        };
        let mut resolved = group(handlers, &found, &mut problems);
        if let Ok(offers) = &offers
            && found.iter().any(open)
        {
            let waiting = resolved.extract_if(.., |kind| is_awaited(core, kind, offers));
            for handler in waiting.flat_map(|kind| kind.handlers).filter(|h| !h.optional) {
                problems.insert(handler.kind.to_string(), Some(not_served(&handler.kind)));
                cache_missing |= handler.action.sink().is_some_and(|sink| sink.is_read());
            }
        }
        let missing = problems.values().any(Option::is_some);
        core.plan.cache_missing.store(cache_missing, SeqCst);
        *core.plan.named.lock() = problems;
        // Without a first answer, a kind could start with only some of its handlers.
        if offers.is_ok() {
            core.replan(|inputs| inputs.kinds = Some(resolved));
        }

        let troubled =
            || core.plan.kinds().iter().flat_map(|k| k.feeds()).any(|f| f.trouble().is_some());
        tokio::time::sleep(if missing { WHILE_MISSING } else { OTHERWISE }).await;
        while inexact.is_empty() || !(missing || found.iter().any(open) || troubled()) {
            tokio::time::sleep(OTHERWISE).await;
        }
    }
}

/// Whether a kind must wait for discovery, though its type is known. Its watch would find a late
/// CRD first, and a handler that names the kind would then join too late to see those creations.
fn is_awaited(core: &Core, kind: &Resolved, offers: &[Offer]) -> bool {
    !offers.iter().any(|offer| is_same(&offer.resource, &kind.resource))
        && !core.plan.kinds().iter().any(|served| served.resource == kind.resource)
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

/// Gives each resource its handlers. Those that are called share one version, and so one record.
pub(crate) fn group(
    handlers: &[Arc<Spec>],
    found: &HashMap<Kind, Matches>,
    problems: &mut BTreeMap<String, Option<String>>,
) -> Vec<Resolved> {
    let mut all: Vec<Resolved> = Vec::new();
    for handler in handlers {
        let called = |other: &&Arc<Spec>| other.cause != Cause::Index;
        let matches = match &handler.kind {
            Kind::Exact(resource, scope) => vec![(resource.clone(), scope.clone())],
            kind => found.get(kind).cloned().unwrap_or_default(),
        };
        for (mut resource, scope) in matches {
            let mut exact = handlers.iter().filter(called).filter_map(|other| match &other.kind {
                Kind::Exact(exact, _) if is_same(exact, &resource) => Some(exact),
                _ => None,
            });
            if let Some(exact) = exact.next().filter(|_| called(&handler)) {
                resource = exact.clone();
            }
            let position =
                all.iter().position(|known| known.resource == resource).unwrap_or_else(|| {
                    all.push(Resolved { resource, scope, handlers: Vec::new() });
                    all.len() - 1
                });
            let peers = &mut all[position].handlers;
            let clashes = |other: &Arc<Spec>| {
                (other.cause, &other.id) == (handler.cause, &handler.id)
                    || other.read_only != handler.read_only
            };
            match peers.iter().filter(called).find(|other| called(&handler) && clashes(other)) {
                Some(other) => {
                    let problem = format!("{handler} is left out: it clashes with {other}");
                    problems.insert(handler.kind.to_string(), Some(problem));
                }
                None => peers.push(Arc::clone(handler)),
            }
        }
    }
    all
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

/// Aggregated discovery, which one broken API server cannot spoil for the rest.
pub(crate) async fn offers(client: &Client) -> Result<Vec<Offer>, Failure> {
    let mut offers: Vec<Offer> = Vec::new();
    for path in ["/api", "/apis"] {
        let request = http::Request::get(path).header("accept", ACCEPT_AGGREGATED_DISCOVERY_V2);
        let body = send(client, request.body(Vec::new()).map_err(Failure::other)?).await?;
        let groups: APIGroupDiscoveryList =
            serde_json::from_slice(&body).map_err(Failure::other)?;
        for group in groups.items {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            let first = offers.len();
            // Versions come best first.
            for version in group.versions {
                for found in version.resources {
                    let kind = found.response_kind.and_then(|kind| kind.kind);
                    let (Some(plural), Some(kind), Some(version)) =
                        (found.resource, kind, &version.version)
                    else {
                        continue;
                    };
                    if !["list", "watch"].iter().all(|verb| found.verbs.iter().any(|v| v == verb)) {
                        continue;
                    }
                    let gvk = GroupVersionKind::gvk(&name, version, &kind);
                    let resource = ApiResource::from_gvk_with_plural(&gvk, &plural);
                    let names =
                        [plural, kind.to_lowercase()].into_iter().chain(found.singular_resource);
                    let cluster = found.scope.as_deref() == Some("Cluster");
                    offers.push(Offer {
                        preferred: !offers[first..].iter().any(|o| is_same(&o.resource, &resource)),
                        scope: if cluster { Scope::Cluster } else { Scope::Namespaced },
                        names: names.chain(found.short_names).collect(),
                        categories: found.categories,
                        resource,
                    });
                }
            }
        }
    }
    Ok(offers)
}
