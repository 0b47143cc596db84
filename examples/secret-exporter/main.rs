//! Copies a Secret to another cluster, and keeps the copy in step.

#[cfg(test)]
mod tests;

use std::{process::ExitCode, sync::Arc, time::Duration};

use hearken::{Action, Context, Error, Operator, Reconcile, Result};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{
    Api, CustomResource, ResourceExt as _,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A label on each copy. Its value is the uid of the Export.
const EXPORT: &str = "exporter.example.com/export";
/// Nothing tells us of a change in the other cluster, so we look this often.
const RECHECK: Duration = Duration::from_secs(300);

/// Copies one Secret, under its own name, to the namespace that a kubeconfig names.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "exporter.example.com", version = "v1", kind = "Export", namespaced)]
#[kube(status = "Status")]
// After an edit, nothing would lead to the old copy.
#[schemars(extend("x-kubernetes-validations" = [{ "rule": "self == oldSelf", "message": "is immutable" }]))]
struct ExportSpec {
    /// The Secret to copy.
    #[schemars(pattern("^[a-z0-9.-]+$"))]
    secret: String,
    /// The Secret that holds the other cluster's kubeconfig.
    #[schemars(pattern("^[a-z0-9.-]+$"))]
    cluster: String,
}

/// The fields that derived conditions need in the schema.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
    observed_generation: Option<i64>,
}

#[tokio::main]
async fn main() -> ExitCode {
    Operator::new("exporter.example.com").crd::<Export>().on(reconciler()).main().await
}

fn reconciler() -> Reconcile<Export> {
    let exports = Reconcile::new("export", reconcile).reads::<Secret>().uses_clusters();
    exports.derive_conditions().cleanup(clean_up)
}

async fn reconcile(export: Arc<Export>, cx: Context) -> Result<Action> {
    // While that cluster is down, `?` ends the call as waiting. Its return starts the next.
    let there = Api::<Secret>::default_namespaced(cx.cluster(&export.spec.cluster).await?);
    let name = &export.spec.secret;
    let Some(source) = cx.get::<Secret>(name).await? else {
        withdraw(&export, &there).await?;
        return Err(Error::waiting(RECHECK, format!("there is no Secret {name}")));
    };

    match there.get_opt(name).await? {
        Some(theirs) if !is_copy(&export, &theirs) => {
            return Err(format!("the other cluster has a Secret {name} of its own").into());
        }
        Some(copy) if copy.type_ == source.type_ && copy.data == source.data => {}
        Some(copy) if copy.type_ == source.type_ => {
            there
                .replace(name, &PostParams::default(), &Secret { data: source.data, ..copy })
                .await?;
        }
        // A Secret's type is immutable, so a copy of another type must go first.
        None | Some(_) => {
            withdraw(&export, &there).await?;
            there.create(&PostParams::default(), &copy_of(&export, source)).await?;
        }
    }
    Ok(Action::requeue(RECHECK))
}

async fn clean_up(export: Arc<Export>, cx: Context) -> Result<()> {
    // The deletion of a namespace takes the kubeconfig first, and must not wait for ever.
    if cx.get::<Secret>(&export.spec.cluster).await?.is_none() {
        cx.warn("CopyLeft", "the kubeconfig is gone, so any copy stays in the other cluster");
        return Ok(());
    }
    withdraw(&export, &Api::default_namespaced(cx.cluster(&export.spec.cluster).await?)).await
}

async fn withdraw(export: &Export, there: &Api<Secret>) -> Result<()> {
    let name = &export.spec.secret;
    if let Some(copy) = there.get_opt(name).await?.filter(|found| is_copy(export, found)) {
        let only_this = Preconditions { uid: copy.uid(), resource_version: None };
        there.delete(name, &DeleteParams::default().preconditions(only_this)).await?;
    }
    Ok(())
}

fn copy_of(export: &Export, source: Secret) -> Secret {
    let labels = export.uid().map(|uid| [(EXPORT.to_owned(), uid)].into());
    let metadata = ObjectMeta { name: source.metadata.name, labels, ..ObjectMeta::default() };
    Secret { metadata, type_: source.type_, data: source.data, ..Secret::default() }
}

fn is_copy(export: &Export, secret: &Secret) -> bool {
    secret.labels().get(EXPORT) == export.metadata.uid.as_ref()
}
