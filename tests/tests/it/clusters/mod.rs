//! Handlers that work on another cluster. Here that is the shared control plane again, through a
//! balancer and as another user. The drills in `drill/clusters.rs` have a second one.

mod clients;
mod isolation;
mod set_up;
mod strangers;

use std::sync::Arc;

use hearken::{Action, Context, Reconcile};
use hearken_testkit::Kubeconfig;
use hearken_tests::{Lab, Probes, Result, Widget, eventually};
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::Secret};
use kube::{Api, Client, api::DynamicObject};
use serde_json::{Value, json};

/// An account in a namespace of its own, behind a balancer.
async fn other_cluster() -> Result<Lab> {
    Lab::builder().balancer().start().await
}

/// Creates or replaces a Secret in the lab's namespace.
async fn put(lab: &Lab, name: &str, data: Value) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data,
    });
    Ok(lab.plane().apply(lab.namespace(), &secret).await.map(drop)?)
}

async fn put_kubeconfig(lab: &Lab, name: &str, kubeconfig: &Kubeconfig) -> Result<()> {
    put(lab, name, json!({ "value": kubeconfig.to_yaml()? })).await
}

async fn delete(lab: &Lab, name: &str) -> Result<()> {
    let secrets = Api::<Secret>::namespaced(lab.client(), lab.namespace());
    Ok(secrets.delete(name, &Default::default()).await.map(drop)?)
}

/// A Widget whose `spec.settings` names the Secret.
fn on(secret: &str) -> Value {
    json!({ "spec": { "size": 1, "settings": secret } })
}

fn secret_of(widget: &Widget) -> &str {
    widget.spec.settings.as_deref().unwrap_or_default()
}

async fn whoami(client: Client) -> kube::Result<String> {
    let reviews = Api::<SelfSubjectReview>::all(client);
    let review = reviews.create(&Default::default(), &Default::default()).await?;
    Ok(review.status.and_then(|it| it.user_info?.username).unwrap_or_default())
}

/// Writes to the status who its cluster takes it for.
fn introducer() -> Reconcile<Widget> {
    let introduce = |widget: Arc<Widget>, cx: Context| async move {
        let user = whoami(cx.cluster(secret_of(&widget)).await?).await?;
        cx.status(json!({ "user": user }));
        Ok(Action::await_change())
    };
    let never = crate::support::NEVER;
    Reconcile::new("introduce", introduce).uses_clusters().derive_conditions().backoff(never, never)
}

async fn is_known_as(lab: &Lab, name: &str, user: &str) -> Result<()> {
    let is_known = |widget: &DynamicObject| {
        widget.data["status"]["user"] == user && ready(widget)["reason"] == "Reconciled"
    };
    lab.widgets().wait_until(name, &format!("is known as {user}"), is_known).await.map(drop)
}

fn ready(widget: &DynamicObject) -> &Value {
    let mut conditions = widget.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Ready").unwrap_or_default()
}

fn says(widget: &DynamicObject, reason: &str, text: &str) -> bool {
    let message = ready(widget)["message"].as_str().unwrap_or_default();
    ready(widget)["reason"] == reason && message.contains(text)
}

/// Waits until a Widget's `Ready` has this reason and text, and gives the Widget as JSON.
async fn reports(lab: &Lab, name: &str, reason: &str, text: &str) -> Result<String> {
    let (widgets, what) = (lab.widgets(), format!("is {reason} with {text:?}"));
    match widgets.wait_until(name, &what, |widget| says(widget, reason, text)).await {
        Ok(widget) => Ok(json!(widget).to_string()),
        Err(error) => Err(error.context(format!("it is {}", json!(widgets.get(name).await?)))),
    }
}

async fn counts(probes: Probes, state: &str, clusters: u32) -> Result<()> {
    eventually(format!("{clusters} clusters are {state}"), || async {
        let count = probes.metrics().await?.sum("hearken_clusters", &[&format!("state={state:?}")]);
        Ok((count == Some(clusters.into())).then_some(()))
    })
    .await
}
