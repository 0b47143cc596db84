//! Feeds a stock kube-runtime `reflector`, and prints each change to the ConfigMaps in the default
//! namespace of the current kubeconfig.

use std::{error::Error, pin::pin};

use futures::TryStreamExt;
use hearken_watch::{Watch, into_watcher};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, Config, runtime::reflector};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // The watch logs a warning when it is in trouble.
    tracing_subscriber::fmt().init();

    let mut config = Config::infer().await?;
    // The watch has retries of its own, and kube's would hide the server's answers from it.
    config.default_retry = false;
    let namespace = config.default_namespace.clone();
    let client = Client::try_from(config)?;

    let (events, monitor) = Watch::of::<ConfigMap>(client).namespace(namespace).start();
    let events = into_watcher::<ConfigMap>(events, |_, error| eprintln!("{error}"));
    let (store, writer) = reflector::store();
    let mut events = pin!(reflector(writer, events));
    while let Some(event) = events.try_next().await? {
        let requests = monitor.status().counters.requests;
        println!("{event}: {} in the store after {requests} requests", store.len());
    }
    Ok(())
}
