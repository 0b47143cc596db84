//! Finds the Leases of the installation that a command is meant for.

use hearken_lease::{Installations, Search, SearchError};
use kube_client::Client;

use crate::Description;

/// The installations that may work on the objects which the flags select.
pub(crate) async fn overlapping(
    operator: &Description,
    client: &Client,
) -> Result<Installations, SearchError> {
    let mut found = search(operator, client).run().await?;
    found.exclude(&operator.engine.disjoint(client, found.scopes()).await);
    Ok(found)
}

/// The installation that `--lease-namespace` names, whatever it serves, or else the overlapping ones.
pub(crate) async fn meant(
    operator: &Description,
    client: &Client,
) -> Result<Installations, SearchError> {
    match operator.lease_namespace {
        Some(_) => search(operator, client).run().await,
        None => overlapping(operator, client).await,
    }
}

/// A deployment keeps its Leases in its Pods' namespace, which this process cannot know.
fn search(operator: &Description, client: &Client) -> Search {
    let within = |namespace| Search::new(client.clone(), namespace, &operator.name);
    let search = match operator.lease_namespace.as_deref() {
        Some(namespace) => within(namespace),
        None => {
            let served = operator.engine.served().literal().unwrap_or_default();
            let likely = served.into_iter().chain(operator.own_namespace.as_deref());
            within(client.default_namespace()).everywhere(likely)
        }
    };
    search.timings(operator.lease_timings)
}
