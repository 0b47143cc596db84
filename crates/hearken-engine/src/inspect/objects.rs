//! Reading the objects that an engine would serve, once.

use std::sync::Arc;

use hearken_registry::Object;
use hearken_watch::RawObject;
use k8s_openapi::api::core::v1::Namespace;
use kube_client::Client;
use kube_core::ApiResource;

use super::{InspectError, Inspector};
use crate::{
    cluster::Api,
    handler::Callback,
    model::{Namespaces, Served},
};

impl Inspector<'_> {
    /// The kinds that have handlers which are called.
    pub(super) fn handled(&self) -> impl Iterator<Item = &Arc<Served<Callback>>> {
        self.kinds.iter().filter(|kind| kind.is_handled())
    }

    /// Shows `each` every object of a kind in the namespaces and the place that are served,
    /// whatever its labels.
    pub(super) async fn visit(
        &self,
        client: &Client,
        kind: &Served<Callback>,
        mut each: impl FnMut(RawObject),
    ) -> Result<(), InspectError> {
        let namespaces = match kind.namespaced {
            false => vec![None],
            true => served(&self.setup.namespaces, client).await?,
        };
        let (api, optional) = (Api::new(client, &kind.resource), kind.is_optional());
        for namespace in namespaces {
            match api.within(&kind.place).list(namespace.as_deref(), &mut each).await {
                Err(failure) if failure.is(404) && optional => {}
                Err(failure) if failure.is(404) => {
                    return Err(InspectError(format!(
                        "the cluster does not serve {kind}: install its CRD"
                    )));
                }
                Err(failure) if failure.message.contains("conversion webhook") => {
                    return Err(InspectError(format!(
                        "cannot list {kind} until a running replica converts its versions: {failure}"
                    )));
                }
                Err(failure) => {
                    return Err(InspectError::cannot(format_args!("list {kind}"), failure));
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

/// The namespaces that are served at present. `None` stands for all.
pub(super) async fn served(
    scope: &Namespaces,
    client: &Client,
) -> Result<Vec<Option<String>>, InspectError> {
    if let Some(fixed) = scope.fixed(client.default_namespace()) {
        return Ok(fixed.into_iter().collect());
    }
    let resource = ApiResource::erase::<Namespace>(&());
    let included = |namespace: &Object| scope.includes(namespace.name());
    let listed = Api::new(client, &resource).list_metadata(None, scope.selector(), included).await;
    let listed = listed.map_err(|failure| InspectError::cannot("list namespaces", failure))?;
    Ok(listed.iter().map(|namespace| Some(namespace.name().to_owned())).collect())
}
