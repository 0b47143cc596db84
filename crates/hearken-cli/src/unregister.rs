//! The part of `release` that takes conversion webhooks out of their CRDs.

use std::future::pending;

use hearken_engine::Inspector;
use hearken_webhook::{Error, Webhooks};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;

use crate::{
    Description,
    migrate::migrate,
    output::{Result, print},
};

/// Afterwards `inspector` needs no webhook to read the objects.
pub(crate) async fn remove_conversions(
    operator: &Description,
    webhooks: &Webhooks,
    inspector: &mut Inspector<'_>,
    client: &Client,
    dry_run: bool,
) -> Result {
    for kind in webhooks.conversions() {
        let name = kind.name();
        let removed = match webhooks.remove_conversion(client, name, dry_run).await {
            Err(Error::Unmigrated { .. }) if dry_run => {
                print(format_args!("would migrate {name}, which needs its conversion webhook\n"))?;
                true
            }
            Err(unmigrated @ Error::Unmigrated { .. }) => {
                let migrated =
                    migrate_alone(operator, webhooks, inspector, client, kind.crd()).await;
                migrated.map_err(|error| {
                    format!(
                        "no object was released: {unmigrated}. Start the operator, run `migrate`, \
                         and stop it again. The attempt without it ended so: {error}"
                    )
                })?;
                webhooks.remove_conversion(client, name, false).await?
            }
            outcome => outcome?,
        };
        if removed {
            let verb = if dry_run { "would remove" } else { "removed" };
            print(format_args!(
                "{verb} the conversion webhook of {name}, and all served versions but the stored one\n"
            ))?;
        }
        inspector.use_stored_version(client, kind.crd()).await?;
    }
    Ok(())
}

/// Answers the conversions itself meanwhile, if the API server can reach this process.
async fn migrate_alone(
    operator: &Description,
    webhooks: &Webhooks,
    inspector: &Inspector<'_>,
    client: &Client,
    crd: &CustomResourceDefinition,
) -> Result {
    let serve = async {
        if let Some(stand_in) = webhooks.stand_in() {
            let serving = async {
                let server = stand_in.or_namespace(operator.own_namespace.clone()).bind().await?;
                server.run(client.clone(), pending::<()>()).await
            };
            // A replica may hold the port, and then it answers.
            if let Err(error) = serving.await {
                tracing::info!(error = error.to_string(), "not answering conversions here");
            }
        }
        pending().await
    };
    tokio::select! {
        migrated = migrate(operator, inspector, client, crd) => migrated,
        never = serve => never,
    }
}
