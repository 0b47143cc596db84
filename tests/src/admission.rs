//! Admission rules that stand in the way of the operator's writes, and of nobody else's.

use std::net::SocketAddr;

use anyhow::Result;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{Lab, eventually};

const GROUP: &str = "admissionregistration.k8s.io";
/// The rules cover the Widgets that have this label, and the probe that shows them in force.
const LABEL: &str = "obstructed";

/// A rule over the updates of some Widgets in one lab. The administrator is exempt.
pub struct Obstacle<'a> {
    lab: &'a Lab,
    kind: &'static str,
}

impl<'a> Obstacle<'a> {
    /// A Widget of size 1 that an obstacle covers.
    pub fn widget() -> Value {
        json!({ "metadata": { "labels": { LABEL: "yes" } }, "spec": { "size": 1 } })
    }

    /// A policy that denies each update.
    pub async fn policy(lab: &'a Lab) -> Result<Self> {
        let policy = json!({ "spec": {
            "matchConstraints": { "resourceRules": rules() },
            "matchConditions": conditions(lab),
            "validations": [{ "expression": "false", "message": "frozen until Monday" }],
        }});
        put(lab, "ValidatingAdmissionPolicy", policy).await?;
        let binding = json!({ "spec": {
            "policyName": lab.namespace(),
            "validationActions": ["Deny"],
            "matchResources": { "objectSelector": { "matchLabels": { LABEL: "yes" } } },
        }});
        Self::install(lab, "ValidatingAdmissionPolicyBinding", binding).await
    }

    /// A webhook that refuses connections, and so fails each update at once.
    pub async fn dead_webhook(lab: &'a Lab) -> Result<Self> {
        let closed = crate::Probes::reserve()?.address();
        let webhooks = json!({ "webhooks": [webhook(lab, 0, closed, "Fail")] });
        Self::install(lab, "MutatingWebhookConfiguration", webhooks).await
    }

    /// Webhooks at an address that never answers. Each delays an update by 10 s, and lets it pass.
    pub async fn hung_webhooks(lab: &'a Lab, count: usize, at: SocketAddr) -> Result<Self> {
        let webhooks = Vec::from_iter((0..count).map(|index| webhook(lab, index, at, "Ignore")));
        Self::install(lab, "MutatingWebhookConfiguration", json!({ "webhooks": webhooks })).await
    }

    async fn install(lab: &'a Lab, kind: &'static str, document: Value) -> Result<Self> {
        put(lab, kind, document).await?;
        // In a dry run the label is never stored, so the operator's own writes to it pass.
        lab.widgets().create("probe", 1).await?;
        let client = kube::Client::try_from(lab.kubeconfig().config().await?)?;
        let widgets = crate::Widgets::new(client, lab.namespace());
        let (dry_run, patch) = (PatchParams::default().dry_run(), Patch::Merge(Self::widget()));
        eventually("the obstacle is in force", || async {
            let probe = widgets.api().patch("probe", &dry_run, &patch);
            let passed = tokio::time::timeout(std::time::Duration::from_secs(3), probe).await;
            Ok((!matches!(passed, Ok(Ok(_)))).then_some(()))
        })
        .await?;
        lab.widgets().delete("probe").await?;
        Ok(Self { lab, kind })
    }

    /// Removes it. The server takes a moment to notice.
    pub async fn remove(self) -> Result<()> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", self.kind));
        let api = Api::<DynamicObject>::all_with(self.lab.client(), &resource);
        api.delete(self.lab.namespace(), &Default::default()).await?;
        Ok(())
    }
}

async fn put(lab: &Lab, kind: &str, mut document: Value) -> Result<()> {
    (document["apiVersion"], document["kind"]) = (json!(format!("{GROUP}/v1")), json!(kind));
    document["metadata"] = json!({ "name": lab.namespace() });
    lab.plane().apply(lab.namespace(), &document).await?;
    Ok(())
}

fn rules() -> Value {
    json!([{
        "apiGroups": ["lab.example.com"], "apiVersions": ["*"],
        "operations": ["UPDATE"], "resources": ["widgets"],
    }])
}

fn conditions(lab: &Lab) -> Value {
    let account = format!("system:serviceaccount:{}:operator", lab.namespace());
    json!([{ "name": "operator", "expression": format!("request.userInfo.username == '{account}'") }])
}

fn webhook(lab: &Lab, index: usize, address: SocketAddr, on_failure: &str) -> Value {
    json!({
        "name": format!("dead-{index}.example.com"),
        "clientConfig": { "url": format!("https://{address}") },
        "rules": rules(),
        "objectSelector": { "matchLabels": { LABEL: "yes" } },
        "matchConditions": conditions(lab),
        "failurePolicy": on_failure,
        "timeoutSeconds": 10,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}
