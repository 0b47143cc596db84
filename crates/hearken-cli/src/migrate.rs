//! The command `migrate`.

use hearken_engine::{Inspector, Migration};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;

use crate::{
    Description,
    output::{Result, print},
};

pub(crate) async fn run(operator: &Description, client: &Client) -> Result {
    let inspector = operator.engine.inspect(Some(client)).await?;
    let crds = operator.all_crds();
    if crds.is_empty() {
        return Err("there is nothing to migrate: the program declares no CRD".into());
    }
    for crd in crds {
        migrate(operator, &inspector, client, crd).await?;
    }
    Ok(())
}

pub(crate) async fn migrate(
    operator: &Description,
    inspector: &Inspector<'_>,
    client: &Client,
    crd: &CustomResourceDefinition,
) -> Result {
    let name = crd.metadata.name.as_deref().unwrap_or_default();
    let each = |news| match news {
        // A closed pipe is no reason to stop halfway. The last line reports it.
        Migration::Progress { done, total } => {
            drop(print(format_args!("{name}: {done} of {total} object(s) done\n")));
        }
        Migration::Restarted => {
            drop(print(format_args!("{name}: the CRD has changed, so starting again\n")));
        }
        Migration::Failed(error) => tracing::error!(error = error.to_string(), "not migrated"),
    };
    let stored = inspector.migrate(client, crd, operator.conversions_of(crd), each).await?;
    print(format_args!("{name}: every object is stored as {stored}\n"))
}
