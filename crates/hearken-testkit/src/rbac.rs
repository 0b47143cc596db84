use kube_client::Config;
use serde_json::{Value, json};

use crate::{
    ServiceAccount,
    admin::{Admin, segment},
    error::Result,
    files::unique,
    runtime::wait_until,
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Some verbs on one resource: a rule of a Role.
#[derive(Clone, Debug)]
pub struct Permission {
    group: String,
    resource: String,
    verbs: Vec<String>,
}

impl Permission {
    /// The core `group` is `""`, a `resource` may be `widgets/status`, and `"*"` means any.
    pub fn new(
        group: impl Into<String>,
        resource: impl Into<String>,
        verbs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let verbs = verbs.into_iter().map(Into::into).collect();
        Self { group: group.into(), resource: resource.into(), verbs }
    }

    /// Every verb on every resource.
    pub fn all() -> Self {
        Self::new("*", "*", ["*"])
    }
}

impl ServiceAccount {
    /// Grants rights in one namespace, and waits until they are in force.
    pub async fn grant(
        &self,
        namespace: &str,
        permissions: impl IntoIterator<Item = Permission>,
    ) -> Result<Grant> {
        Grant::create(self, Some(namespace), permissions.into_iter().collect()).await
    }

    /// Grants rights in the whole cluster, and waits until they are in force.
    pub async fn grant_cluster(
        &self,
        permissions: impl IntoIterator<Item = Permission>,
    ) -> Result<Grant> {
        Grant::create(self, None, permissions.into_iter().collect()).await
    }
}

/// A Role or ClusterRole, bound to a [`ServiceAccount`]. Dropping this value changes nothing.
#[derive(Clone, Debug)]
pub struct Grant {
    admin: Config,
    name: String,
    username: String,
    namespace: Option<String>,
    permissions: Vec<Permission>,
    bindings: String,
    binding: Value,
}

impl Grant {
    async fn create(
        account: &ServiceAccount,
        namespace: Option<&str>,
        permissions: Vec<Permission>,
    ) -> Result<Self> {
        let admin = &account.admin;
        let (kind, base) = match namespace {
            Some(name) => ("Role", format!("/apis/{RBAC}/v1/namespaces/{}/role", segment(name))),
            None => ("ClusterRole", format!("/apis/{RBAC}/v1/clusterrole")),
        };
        let name = unique("grant");
        let rules: Vec<_> = permissions
            .iter()
            .map(|p| json!({ "apiGroups": [p.group], "resources": [p.resource], "verbs": p.verbs }))
            .collect();
        let role = json!({ "metadata": { "name": name }, "rules": rules });
        Admin::new(admin)?.post(&format!("{base}s"), &role).await?;
        let binding = json!({
            "metadata": { "name": name },
            "roleRef": { "apiGroup": RBAC, "kind": kind, "name": name },
            "subjects": [
                { "kind": "ServiceAccount", "namespace": account.namespace(), "name": account.name() },
            ],
        });
        let grant = Self {
            admin: admin.clone(),
            name,
            username: account.username(),
            namespace: namespace.map(Into::into),
            permissions,
            bindings: format!("{base}bindings"),
            binding,
        };
        grant.restore().await?;
        Ok(grant)
    }

    /// Deletes the binding, and waits until it no longer allows anything.
    pub async fn remove(&self) -> Result<()> {
        let admin = Admin::new(&self.admin)?;
        admin.delete(&format!("{}/{}", self.bindings, self.name)).await?;
        // Another grant may allow the same request. The reason names the binding that did.
        self.wait(&admin, "the grant is out of force", |status| {
            !status["reason"].as_str().is_some_and(|reason| reason.contains(&self.name))
        })
        .await
    }

    /// Creates a removed binding again, and waits until it is in force.
    pub async fn restore(&self) -> Result<()> {
        let admin = Admin::new(&self.admin)?;
        admin.post(&self.bindings, &self.binding).await?;
        self.wait(&admin, "the grant is in force", |status| status["allowed"] == true).await
    }

    /// The authorizer works from a cache, so it is asked until its verdicts are `settled`.
    async fn wait(
        &self,
        admin: &Admin,
        what: &str,
        settled: impl Fn(&Value) -> bool,
    ) -> Result<()> {
        let settled = &settled;
        for Permission { group, resource, verbs } in &self.permissions {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            for verb in verbs {
                let review = &json!({ "spec": { "user": self.username, "resourceAttributes": {
                    "namespace": self.namespace,
                    "group": group,
                    "resource": resource,
                    "subresource": subresource,
                    "verb": verb,
                }}});
                wait_until(what, || async move {
                    let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
                    Ok(settled(&admin.post(reviews, review).await?["status"]))
                })
                .await?;
            }
        }
        Ok(())
    }
}
