//! The reference operator's kind.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use kube::{
    Api, Client, CustomResource,
    api::{ApiResource, DynamicObject, Patch},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::eventually;

/// What is asked of a Widget.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "lab.example.com", version = "v1", kind = "Widget", namespaced)]
#[kube(status = "WidgetStatus", doc = "The kind that the reference operator handles.")]
#[kube(attr = "allow(missing_docs, reason = \"the derive documents no field\")")]
pub struct WidgetSpec {
    /// The create and update handlers copy it to the status.
    pub size: i64,
    /// Ballast.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<BTreeMap<String, String>>,
    /// `panic`, `hang`, `slow` or `retry`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behave: Option<String>,
    /// The name of a ConfigMap, whose `greeting` the children style copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

/// What the operator reports about a Widget.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct WidgetStatus {
    /// The size that was last handled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<i64>,
}

/// The Widget CRD. Its schema accepts anything, so that tests can store objects that do not fit.
pub fn widget_crd() -> Value {
    open_crd("lab.example.com", "Widget")
}

/// A namespaced CRD of version `v1`, with a status subresource and a schema that accepts anything.
pub fn open_crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                }},
            }],
        },
    })
}

/// The Widgets of one namespace, as an administrator sees them: as JSON, and past every proxy.
#[derive(Clone)]
pub struct Widgets {
    api: Api<DynamicObject>,
}

impl Widgets {
    /// The Widgets in `namespace`.
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced_with(client, namespace, &ApiResource::erase::<Widget>(&())) }
    }

    /// For what the other methods do not cover.
    pub fn api(&self) -> &Api<DynamicObject> {
        &self.api
    }

    /// Creates a Widget.
    pub async fn create(&self, name: &str, size: i64) -> Result<DynamicObject> {
        self.create_from(name, json!({ "spec": { "size": size } })).await
    }

    /// Creates a Widget from a document, which needs no `apiVersion`, `kind` or name.
    pub async fn create_from(&self, name: &str, mut document: Value) -> Result<DynamicObject> {
        document["apiVersion"] = json!("lab.example.com/v1");
        document["kind"] = json!("Widget");
        document["metadata"]["name"] = json!(name);
        let created =
            self.api.create(&Default::default(), &serde_json::from_value(document)?).await;
        created.with_context(|| format!("cannot create the Widget {name:?}"))
    }

    /// Creates `count` Widgets from one document, named `<prefix>-0` and so on.
    pub async fn create_many(&self, prefix: &str, count: usize, document: Value) -> Result<()> {
        let create = |index| {
            let document = document.clone();
            async move { self.create_from(&format!("{prefix}-{index}"), document).await.map(drop) }
        };
        stream::iter(0..count).map(create).buffer_unordered(16).try_collect().await
    }

    /// Sets `spec.size`.
    pub async fn resize(&self, name: &str, size: i64) -> Result<DynamicObject> {
        self.patch(name, json!({ "spec": { "size": size } })).await
    }

    /// Applies a merge patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<DynamicObject> {
        let patched = self.api.patch(name, &Default::default(), &Patch::Merge(patch)).await;
        patched.with_context(|| format!("cannot patch the Widget {name:?}"))
    }

    /// Asks for a deletion, which finalizers may hold up.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let deleted = self.api.delete(name, &Default::default()).await;
        deleted.map(drop).with_context(|| format!("cannot delete the Widget {name:?}"))
    }

    /// The Widget, if it exists.
    pub async fn get(&self, name: &str) -> Result<Option<DynamicObject>> {
        self.api.get_opt(name).await.with_context(|| format!("cannot get the Widget {name:?}"))
    }

    /// Waits until the Widget exists and meets `condition`, which `what` describes.
    pub async fn wait_until(
        &self,
        name: &str,
        what: &str,
        condition: impl Fn(&DynamicObject) -> bool,
    ) -> Result<DynamicObject> {
        let check = || async { Ok(self.get(name).await?.filter(&condition)) };
        eventually(format!("the Widget {name:?} {what}"), check).await
    }

    /// Waits until `status.size` is `size`. The operator's record of the call may come later.
    pub async fn handled(&self, name: &str, size: i64) -> Result<DynamicObject> {
        let what = format!("has the status size {size}");
        self.wait_until(name, &what, |widget| widget.data["status"]["size"] == size).await
    }

    /// Waits until every Widget's `status.size` equals its `spec.size`.
    pub async fn all_handled(&self) -> Result<()> {
        let done =
            |widget: &DynamicObject| widget.data["status"]["size"] == widget.data["spec"]["size"];
        eventually("every Widget is handled", || async {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            Ok(self.api.list(&Default::default()).await?.iter().all(done).then_some(()))
        })
        .await
    }

    /// Waits until the Widget no longer exists.
    pub async fn gone(&self, name: &str) -> Result<()> {
        let check = || async { Ok(self.get(name).await?.is_none().then_some(())) };
        eventually(format!("the Widget {name:?} is gone"), check).await
    }
}
