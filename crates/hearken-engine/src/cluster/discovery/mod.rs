//! What the cluster serves. Each group has its own API server, and none can spoil it for the rest.

mod documents;

use std::time::Duration;

use futures::{StreamExt as _, stream};
use http::{
    HeaderValue, StatusCode,
    header::{ACCEPT, ETAG, IF_NONE_MATCH},
};
use kube_core::{
    ApiResource, GroupVersionKind,
    discovery::{Scope, v2::ACCEPT_AGGREGATED_DISCOVERY_V2},
};
use tokio::time::timeout;

use self::documents::{GroupVersion, Index, Resource};
use super::{
    api::{exchange, send},
    connection::Transport,
};
use crate::model::{Failure, Offer};

/// Where discovery is plain, each version of each group takes a request.
const REQUESTS_AT_ONCE: usize = 8;
/// A request for a group whose API server is down may hang, and all others wait for it.
const GROUP_DEADLINE: Duration = Duration::from_secs(5);

/// Remembers the last answers, to ask only whether they have changed.
#[derive(Default)]
pub(crate) struct Discovery {
    core: Root,
    groups: Root,
}

/// What is under `/api`, or under `/apis`.
#[derive(Default)]
struct Root {
    /// Only of an aggregated answer: that of a plain one does not cover the resources.
    etag: Option<HeaderValue>,
    is_plain: bool,
    /// Those of one group are together, and the best comes first.
    versions: Vec<GroupVersion>,
}

/// One round, for a caller that makes no other.
pub(crate) async fn offers(client: &dyn Transport) -> Result<Vec<Offer>, Failure> {
    Discovery::default().offers(client).await
}

impl Discovery {
    pub(crate) async fn offers(&mut self, client: &dyn Transport) -> Result<Vec<Offer>, Failure> {
        self.core.refresh(client, "/api").await?;
        self.groups.refresh(client, "/apis").await?;
        let mut offers: Vec<Offer> = Vec::new();
        for GroupVersion { group, version, resources } in
            self.core.versions.iter().chain(&self.groups.versions)
        {
            for found in resources.iter().flatten() {
                let mut peers = offers.iter().rev().take_while(|it| it.resource.group == *group);
                let preferred = peers.all(|peer| peer.resource.plural != found.plural);
                offers.push(offer(group, version, found, preferred));
            }
        }
        Ok(offers)
    }

    /// How many requests the last round took.
    pub(crate) fn cost(&self) -> u32 {
        let cost = |root: &Root| if root.is_plain { 1 + root.versions.len() as u32 } else { 1 };
        cost(&self.core) + cost(&self.groups)
    }
}

impl Root {
    async fn refresh(&mut self, client: &dyn Transport, path: &str) -> Result<(), Failure> {
        let mut request = http::Request::get(path).header(ACCEPT, ACCEPT_AGGREGATED_DISCOVERY_V2);
        if let Some(etag) = &self.etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        let response =
            match exchange(client, request.body(Vec::new()).map_err(Failure::other)?).await {
                Err(failure) if failure.is(StatusCode::NOT_MODIFIED.as_u16()) => return Ok(()),
                response => response?,
            };
        let unreadable = |error| Failure::other(format_args!("{path} is not discovery: {error}"));
        let Index { mut versions, is_plain } = Index::parse(response.body()).map_err(unreadable)?;
        if is_plain {
            let requests = Vec::from_iter(versions.iter_mut().map(|it| read_plain(client, it)));
            stream::iter(requests).buffer_unordered(REQUESTS_AT_ONCE).count().await;
        }
        // Or else a kind would move to another version whenever its API server is down.
        for unknown in versions.iter_mut().filter(|it| it.resources.is_none()) {
            let is_same = |known: &&mut GroupVersion| known.path() == unknown.path();
            let known = self.versions.iter_mut().find(is_same);
            unknown.resources = known.and_then(|known| known.resources.take());
        }
        let etag = response.headers().get(ETAG).filter(|_| !is_plain).cloned();
        *self = Self { etag, is_plain, versions };
        Ok(())
    }
}

async fn read_plain(client: &dyn Transport, version: &mut GroupVersion) {
    let path = version.path();
    let read = async {
        let request = http::Request::get(&path).header(ACCEPT, "application/json");
        let body = send(client, request.body(Vec::new()).map_err(Failure::other)?).await?;
        Resource::parse_plain(&body).map_err(Failure::other)
    };
    match timeout(GROUP_DEADLINE, read).await.map_err(Failure::other).flatten() {
        Ok(resources) => version.resources = Some(resources),
        Err(error) => tracing::debug!(path, %error, "discovery passes over this group"),
    }
}

fn offer(group: &str, version: &str, found: &Resource, preferred: bool) -> Offer {
    let gvk = GroupVersionKind::gvk(group, version, &found.kind);
    let names = [found.plural.clone(), found.kind.to_lowercase()];
    Offer {
        resource: ApiResource::from_gvk_with_plural(&gvk, &found.plural),
        scope: if found.namespaced { Scope::Namespaced } else { Scope::Cluster },
        preferred,
        names: names.into_iter().chain(found.aliases.iter().cloned()).collect(),
        categories: found.categories.clone(),
    }
}
