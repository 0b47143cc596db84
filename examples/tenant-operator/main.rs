//! Gives each Tenant a database, migrates it, and only then starts the application.

mod children;
#[cfg(test)]
mod tests;

use std::{process::ExitCode, sync::Arc};

use hearken::{Action, Context, Operator, Reconcile, Result};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, StatefulSet},
        batch::v1::Job,
        core::v1::{ConfigMap, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One installation of an application, with a database of its own.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "tenants.example.com", version = "v1", kind = "Tenant", namespaced)]
#[kube(status = "Status")]
struct TenantSpec {
    /// Run with the argument `migrate`, and then with `serve`.
    image: String,
    /// A ConfigMap whose keys become the application's environment. It need not exist.
    settings: String,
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
    Operator::new("tenants.example.com").crd::<Tenant>().on(reconciler()).main().await
}

fn reconciler() -> Reconcile<Tenant> {
    Reconcile::new("tenant", reconcile)
        .owns::<Secret>()
        .owns::<Service>()
        .owns::<StatefulSet>()
        .owns::<Job>()
        .owns::<Deployment>()
        .reads::<ConfigMap>()
        .derive_conditions()
        .cleanup(clean_up)
}

/// Each `ready()?` ends the call until that child is ready. The stages after it stay as they are.
async fn reconcile(tenant: Arc<Tenant>, cx: Context) -> Result<Action> {
    let name = children::database_name(&tenant);
    let password = cx.children("database").create_once(&name, children::password).await?;
    cx.children("database").apply(children::database_service(&tenant)?).await?;
    cx.children("database").apply(children::database(&tenant)?).await?.ready()?;

    // A Job's image cannot change, so a new image means a new Job.
    let migration = children::migration(&tenant)?;
    cx.children("migration").replace_if_immutable().apply(migration).await?.ready()?;

    // A Pod reads its environment only as it starts.
    let settings = cx.get::<ConfigMap>(&tenant.spec.settings).await?;
    let app = children::app(&tenant)?;
    cx.children("app").roll_on(&settings).roll_on(&password).apply(app).await?.ready()?;
    Ok(Action::await_change())
}

/// The garbage collector would delete them all at once, and the database under its clients.
async fn clean_up(_: Arc<Tenant>, cx: Context) -> Result<()> {
    for stage in ["app", "migration", "database"] {
        cx.children(stage).delete().await?.gone()?;
    }
    Ok(())
}
