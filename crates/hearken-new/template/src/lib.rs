//! Keeps a ConfigMap for each Greeting.

use std::sync::Arc;

use hearken::{Action, Context, Reconcile, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// A request to greet somebody.
#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(group = "my-operator.example.com")]
#[kube(version = "v1", kind = "Greeting", namespaced)]
#[kube(status = "GreetingStatus")]
#[kube(printcolumn(name = "Text", type_ = "string", json_path = ".status.text"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[allow(clippy::duplicated_attributes, reason = "two columns have one type")]
pub struct GreetingSpec {
    /// Whom to greet.
    #[x_kube(validation = Rule::new("self.trim() != ''").message("must not be blank"))]
    pub whom: String,
}

/// What the operator has made of a Greeting.
#[derive(Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GreetingStatus {
    /// The text in the ConfigMap.
    pub text: Option<String>,
    /// Whether the Greeting is ready, and if not, why.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions describe.
    pub observed_generation: Option<i64>,
}

/// The operator's watches and its RBAC follow from these declarations.
pub fn reconciler() -> Reconcile<Greeting> {
    Reconcile::new("greet", greet)
        .owns::<ConfigMap>() // calls `greet` again if the child changes
        .derive_conditions() // shows the outcome of each call in the status
}

/// Says what should exist for one Greeting. An error is retried.
async fn greet(greeting: Arc<Greeting>, cx: Context) -> Result<Action> {
    let text = format!("Hello, {}!", greeting.spec.whom);
    // Hearken adds the Greeting's name and namespace, and an owner reference.
    let map = ConfigMap {
        data: Some([("text".to_owned(), text.clone())].into()),
        ..ConfigMap::default()
    };
    cx.children("text").apply(map).await?;
    cx.status(json!({ "text": text }));
    Ok(Action::await_change())
}

#[cfg(test)]
mod tests {
    use hearken::TestContext;

    use super::*;

    #[tokio::test]
    async fn the_child_follows_the_spec() -> Result<()> {
        let whom = "world".to_owned();
        let greeting = Greeting::new("hi", GreetingSpec { whom });
        let mut test = TestContext::new(&greeting)?.reconciler(reconciler())?;
        test.reconcile().await?;
        assert_eq!(test.object()?["status"]["text"], "Hello, world!");

        test.edit(json!({ "spec": { "whom": "moon" } }))?;
        test.reconcile().await?;
        let maps = test.children::<ConfigMap>()?;
        assert_eq!(json!(maps[0].data), json!({ "text": "Hello, moon!" }));
        Ok(())
    }
}
