//! Reading the objects that an engine would serve, once.

use hearken_registry::{Cause, HandlerSet, Object, Presence};
use k8s_openapi::api::core::v1::Namespace;
use kube_client::Client;
use kube_core::{ApiResource, discovery::Scope};

use super::{Survey, SurveyError, label};
use crate::{Callback, Namespaces, cluster::Api, plan::Resolved};

impl Survey<'_> {
    /// The kinds that have handlers which are called.
    pub(super) fn handled(&self) -> impl Iterator<Item = (&Resolved, HandlerSet<Callback>)> {
        let kinds = self.kinds.iter();
        let called = kinds.filter(|kind| kind.handlers.iter().any(|h| h.cause != Cause::Index));
        called.map(|kind| (kind, kind.handler_set(&self.engine.name, self.engine.storage.as_ref())))
    }

    /// Shows `each` every object of a kind in the namespaces served, whatever its labels.
    pub(super) async fn visit(
        &self,
        client: &Client,
        kind: &Resolved,
        mut each: impl FnMut(hearken_watch::RawObject),
    ) -> Result<(), SurveyError> {
        let namespaces = match kind.scope {
            Scope::Cluster => vec![None],
            Scope::Namespaced => served(&self.engine.namespaces, client).await?,
        };
        let optional = kind.handlers.iter().all(|handler| handler.optional);
        for namespace in namespaces {
            match Api::new(client, &kind.resource).list(namespace.as_deref(), &mut each).await {
                Err(failure) if failure.is(404) && optional => {}
                Err(failure) if failure.is(404) => {
                    let kind = label(kind);
                    return Err(SurveyError(format!(
                        "the cluster does not serve {kind}: install its CRD"
                    )));
                }
                Err(failure) => {
                    return Err(SurveyError::cannot(format_args!("list {}", label(kind)), failure));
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
) -> Result<Vec<Option<String>>, SurveyError> {
    if let Some(fixed) = scope.fixed(client.default_namespace()) {
        return Ok(fixed.into_iter().collect());
    }
    let resource = ApiResource::erase::<Namespace>(&());
    let included = |namespace: &Object| scope.includes(namespace.name());
    let listed = Api::new(client, &resource).list_metadata(None, scope.selector(), included).await;
    let listed = listed.map_err(|failure| SurveyError::cannot("list namespaces", failure))?;
    Ok(listed.iter().map(|namespace| Some(namespace.name().to_owned())).collect())
}

/// How a new owner meets an object in a served namespace: by its watch, by the sweep for what the
/// watch's selector hides, or never.
pub(super) fn presence(set: &HandlerSet<Callback>, object: &Object) -> Option<Presence> {
    match set.shared_filter().accepts(object) {
        Ok(false) => set.storage().marks(object).then_some(Presence::OutOfScope),
        _ => Some(Presence::Served),
    }
}
