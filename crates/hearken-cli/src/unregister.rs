//! The part of `release` that takes conversion webhooks out of their CRDs.

use std::future::pending;

use hearken_engine::Inspector;
use hearken_webhook::{Error, Webhooks};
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
        let outcome = webhooks.remove_conversion(client, name, dry_run).await;
        let removed = match (outcome, webhooks.stand_in()) {
            (Err(unmigrated @ Error::Unmigrated { .. }), None) => {
                let advice = "run `migrate` while the operator runs, and then release again";
                return Err(format!("no object was released: {unmigrated}; {advice}").into());
            }
            (Err(Error::Unmigrated { .. }), Some(_)) if dry_run => {
                print(format_args!("would migrate {name}\n"))?;
                true
            }
            (Err(Error::Unmigrated { .. }), Some(stand_in)) => {
                let stand_in = stand_in.or_namespace(operator.own_namespace.clone());
                let migrated = tokio::select! {
                    migrated = migrate(operator, inspector, client, kind.crd()) => migrated,
                    never = serve(stand_in, client) => never,
                };
                migrated.map_err(|error| format!("no object was released: {error}"))?;
                webhooks.remove_conversion(client, name, false).await?
            }
            (outcome, _) => outcome?,
        };
        if removed {
            let verb = if dry_run { "would remove" } else { "removed" };
            let rest = "which leaves only its stored version served";
            print(format_args!("{verb} the conversion webhook of {name}, {rest}\n"))?;
        }
        inspector.use_stored_version(client, kind.crd()).await?;
    }
    Ok(())
}

/// Never ends. If the port is taken, a replica may be answering on it.
async fn serve<Never>(webhooks: Webhooks, client: &Client) -> Never {
    let serving = async { webhooks.bind().await?.run(client.clone(), pending::<()>()).await };
    if let Err(error) = serving.await {
        tracing::info!(error = error.to_string(), "not answering conversions here");
    }
    pending().await
}
