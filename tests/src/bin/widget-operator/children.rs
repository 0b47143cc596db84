//! The children style: one reconciler that makes five children in two stages.

use std::{collections::BTreeMap, sync::Arc};

use hearken::{Action, Context, Reconcile, Result};
use hearken_tests::Widget;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::ResourceExt as _;
use rand::distr::{Alphanumeric, SampleString as _};
use serde_json::{from_value, json};

use crate::journal::announce;

pub(crate) fn reconciler() -> Reconcile<Widget> {
    Reconcile::new("reconciled", reconcile)
        .owns::<ConfigMap>()
        .owns::<Secret>()
        .owns::<Service>()
        .owns::<Deployment>()
        .reads::<ConfigMap>()
}

async fn reconcile(widget: Arc<Widget>, cx: Context) -> Result<Action> {
    let call = announce("reconcile", widget.clone(), &cx)?;
    let (name, size) = (widget.name_any(), widget.spec.size);
    cx.status(json!({ "size": size }));

    let mut data = BTreeMap::from([("size".to_owned(), size.to_string())]);
    if let Some(settings) = &widget.spec.settings {
        let settings = cx.get::<ConfigMap>(settings).await?;
        data.extend(settings.and_then(|settings| settings.data?.remove_entry("greeting")));
    }
    cx.children("app").apply(ConfigMap { data: Some(data), ..ConfigMap::default() }).await?;
    cx.children("app").create_once(&name, || Ok(secret())).await?;
    cx.children("app").apply(service(&name)?).await?;
    cx.children("app").apply(deployment(&name, size)?).await?.ready()?;

    let marker: ConfigMap = from_value(json!({ "metadata": { "name": format!("{name}-ready") } }))?;
    cx.children("ready").apply(marker).await?;
    call.succeed()?;
    Ok(Action::await_change())
}

fn secret() -> Secret {
    let password = ("password".to_owned(), Alphanumeric.sample_string(&mut rand::rng(), 32));
    Secret { string_data: Some([password].into()), ..Secret::default() }
}

fn service(name: &str) -> Result<Service> {
    let spec =
        json!({ "clusterIP": "None", "selector": { "widget": name }, "ports": [{ "port": 80 }] });
    Ok(from_value(json!({ "spec": spec }))?)
}

fn deployment(name: &str, size: i64) -> Result<Deployment> {
    let labels = json!({ "widget": name });
    Ok(from_value(json!({ "spec": {
        "replicas": size,
        "selector": { "matchLabels": labels },
        "template": {
            "metadata": { "labels": labels },
            "spec": { "containers": [{ "name": "widget", "image": "widget:1" }] },
        },
    }}))?)
}
