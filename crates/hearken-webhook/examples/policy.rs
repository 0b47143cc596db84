//! Asks for an owner on each ConfigMap that is labelled `policy=on`, and records who created it.
//!
//! It runs beside a local control plane, such as that of `cargo xtask cluster`:
//!
//! ```text
//! cargo run -p hearken-webhook --example policy -- KUBECONFIG
//! kubectl --kubeconfig KUBECONFIG create configmap demo
//! kubectl --kubeconfig KUBECONFIG label configmap demo policy=on    # denied
//! ```

use std::error::Error;

use hearken_webhook::{Address, Denial, Mutate, Mutation, Operation, Review, Validate, Webhooks};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Client, Config, ResourceExt as _,
    config::{KubeConfigOptions, Kubeconfig},
    core::Expression,
};

async fn has_owner(review: Review<ConfigMap>) -> Result<(), Denial> {
    if review.object().data.is_none() {
        review.warn("this ConfigMap is empty");
    }
    match review.object().labels().get("owner") {
        Some(_) => Ok(()),
        None => Err(Denial::new("add an `owner` label")),
    }
}

async fn sign(review: Review<ConfigMap>) -> Result<Mutation, Denial> {
    let author = review.user().username.clone().unwrap_or_default();
    review.edit(|map| {
        map.annotations_mut().insert("policy.example.com/created-by".into(), author);
    })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().init();
    let path = std::env::args_os().nth(1).ok_or("give the path of a kubeconfig")?;
    let options = KubeConfigOptions::default();
    let config = Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?;
    let client = Client::try_from(config)?;

    let opted_in = || Expression::Equal("policy".into(), "on".into());
    let webhooks = Webhooks::new("policy.example.com")
        .listen(([127, 0, 0, 1], 0))
        .address(Address::url("https://127.0.0.1:0"))
        .on(Validate::new("has-owner", has_owner).labels(opted_in()))
        .on(Mutate::new("sign", sign).labels(opted_in()).operations([Operation::Create]));

    webhooks.clone().bind().await?.run(client.clone(), tokio::signal::ctrl_c()).await?;
    // No successor will answer at this address.
    for deleted in webhooks.uninstall(&client, false).await? {
        println!("deleted {deleted}");
    }
    Ok(())
}
