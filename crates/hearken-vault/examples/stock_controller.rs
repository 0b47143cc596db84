//! A stock kube-runtime `Controller` on the vault. It logs each ConfigMap of the default namespace,
//! and keeps doing so when the credentials are replaced.
//!
//! ```text
//! cargo run -p hearken-vault --example stock_controller -- <kubeconfig>
//! ```

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use hearken_vault::{BoxError, Source, Vault};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    runtime::{Controller, controller::Action, watcher},
};

#[tokio::main]
async fn main() -> std::process::ExitCode {
    tracing_subscriber::fmt().init();
    match run().await {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            std::process::ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<(), BoxError> {
    let kubeconfig = std::env::args_os().nth(1).ok_or("usage: stock_controller <kubeconfig>")?;
    let vault = Vault::builder().source(Source::kubeconfig(kubeconfig)).connect().await?;
    let maps = Api::<ConfigMap>::default_namespaced(vault.client());
    Controller::new(maps, watcher::Config::default())
        .shutdown_on_signal()
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(5)), Arc::new(()))
        .for_each(async |result| {
            if let Err(error) = result {
                tracing::warn!(%error, "the controller will try again");
            }
        })
        .await;
    Ok(())
}

async fn reconcile(map: Arc<ConfigMap>, _: Arc<()>) -> Result<Action, Infallible> {
    tracing::info!(name = map.name_any(), version = map.resource_version(), "reconciled");
    Ok(Action::await_change())
}
