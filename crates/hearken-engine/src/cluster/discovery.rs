//! What the cluster serves.

use kube_core::{
    ApiResource, GroupVersionKind,
    discovery::{
        Scope,
        v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList},
    },
};

use super::{api::send, connection::Transport};
use crate::model::{Failure, Offer};

/// Aggregated discovery, which one broken API server cannot spoil for the rest.
pub(crate) async fn offers(client: &dyn Transport) -> Result<Vec<Offer>, Failure> {
    let mut offers: Vec<Offer> = Vec::new();
    for path in ["/api", "/apis"] {
        let request = http::Request::get(path).header("accept", ACCEPT_AGGREGATED_DISCOVERY_V2);
        let body = send(client, request.body(Vec::new()).map_err(Failure::other)?).await?;
        let groups: APIGroupDiscoveryList =
            hearken_json::from_slice(&body).map_err(Failure::other)?;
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
                        preferred: offers[first..]
                            .iter()
                            .all(|offer| offer.resource.plural != resource.plural),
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
