//! Whether another installation of the operator works on the same objects.

use kube_client::Client;

use super::{Inspector, objects::served};
use crate::{handler::Setup, model::Namespaces};

/// Whatever cannot be read or understood counts as an overlap.
pub(crate) async fn disjoint(setup: &Setup, client: &Client, scopes: Vec<String>) -> Vec<String> {
    let mut disjoint = Vec::new();
    if scopes.is_empty() {
        return disjoint;
    }
    let Some(ours) = confined_to(setup, client).await else { return disjoint };
    for scope in scopes {
        let theirs = match scope.strip_prefix("namespaces labelled ") {
            Some(selector) => Namespaces::labelled(selector),
            None => Namespaces::matching(scope.split(' ')),
        };
        let overlaps = match theirs.selector() {
            // A long list is stored cut short, and then ends in what is no name.
            _ if !theirs.mistakes().is_empty() => true,
            Some(_) => served(&theirs, client).await.map_or(true, |theirs| {
                theirs.into_iter().flatten().any(|namespace| ours.contains(&namespace))
            }),
            None => ours.iter().any(|namespace| theirs.includes(namespace)),
        };
        disjoint.extend((!overlaps).then_some(scope));
    }
    disjoint
}

/// The namespaces that hold all the objects which the engine writes, if there is such a list.
async fn confined_to(setup: &Setup, client: &Client) -> Option<Vec<String>> {
    let inspector = Inspector::new(setup, Some(client)).await.ok()?;
    if inspector.handled().any(|kind| !kind.namespaced && kind.set.writes()) {
        return None;
    }
    served(&setup.namespaces, client).await.ok()?.into_iter().collect()
}
