//! Puts the objects that a test needs into a control plane.

use kube_client::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
    discovery::{self, Scope},
};
use kube_core::GroupVersionKind;
use serde::Serialize;
use serde_json::{Value, json};

use super::ControlPlane;
use crate::{
    ServiceAccount,
    admin::Admin,
    error::{Context as _, Error, Result},
    files::unique,
    runtime::wait_until,
};

impl ControlPlane {
    /// Creates a namespace whose name starts with `prefix` and is unique, and returns the name.
    pub async fn namespace(&self, prefix: &str) -> Result<String> {
        let name = unique(prefix);
        let namespace = json!({ "metadata": { "name": name } });
        Admin::new(&self.admin)?.post("/api/v1/namespaces", &namespace).await?;
        Ok(name)
    }

    /// Creates a service account that has no rights yet.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<ServiceAccount> {
        ServiceAccount::create(self.config(), namespace, name).await
    }

    /// Applies one object on the server side, and returns it as stored.
    ///
    /// `namespace` is for a namespaced object that names none. A CRD is served when this returns.
    pub async fn apply(&self, namespace: &str, object: &impl Serialize) -> Result<Value> {
        let object = serde_json::to_value(object).cannot("serialize an object")?;
        let field = |pointer| {
            let text = object.pointer(pointer).and_then(Value::as_str);
            text.ok_or_else(|| Error::new(format!("cannot apply an object without {pointer}")))
        };
        let (api_version, kind) = (field("/apiVersion")?, field("/kind")?);
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let name = field("/metadata/name")?;
        let namespace = field("/metadata/namespace").unwrap_or(namespace);

        let client = self.client();
        let gvk = GroupVersionKind::gvk(group, version, kind);
        let (resource, capabilities) = discovery::pinned_kind(&client, &gvk)
            .await
            .cannot(format!("find the kind {kind} in {api_version}"))?;
        let api: Api<DynamicObject> = match capabilities.scope {
            Scope::Namespaced => Api::namespaced_with(client, namespace, &resource),
            Scope::Cluster => Api::all_with(client, &resource),
        };
        let stored = api
            .patch(name, &PatchParams::apply("hearken-testkit").force(), &Patch::Apply(&object))
            .await
            .cannot(format!("apply {kind} {name:?}"))?;
        let stored = serde_json::to_value(stored).cannot("serialize an object")?;
        if (group, kind) == ("apiextensions.k8s.io", "CustomResourceDefinition") {
            self.wait_until_served(name, &stored["spec"]).await?;
        }
        Ok(stored)
    }

    /// [Applies](Self::apply) each document of a YAML or JSON manifest, in order.
    pub async fn apply_manifest(&self, namespace: &str, manifest: &str) -> Result<Vec<Value>> {
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(manifest).cannot("parse a manifest")?;
        let mut stored = Vec::new();
        for document in documents.iter().filter(|document| !document.is_null()) {
            stored.push(self.apply(namespace, document).await?);
        }
        Ok(stored)
    }

    /// Installs or updates a CRD, and waits until each of its versions is served and discoverable.
    ///
    /// Many tests may install the same CRD at once.
    pub async fn install_crd(&self, crd: &impl Serialize) -> Result<()> {
        self.apply("default", crd).await.map(drop)
    }

    async fn wait_until_served(&self, name: &str, spec: &Value) -> Result<()> {
        let admin = &Admin::new(&self.admin)?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, plural) = (text(&spec["group"]), &text(&spec["names"]["plural"]));
        let versions = spec["versions"].as_array().map_or(&[][..], Vec::as_slice);
        for version in versions.iter().filter(|version| version["served"] == true) {
            let path = &format!("/apis/{group}/{}", text(&version["name"]));
            wait_until(&format!("{name} is served at {path}"), || async move {
                let discovery = admin.get(path).await?.unwrap_or_default();
                let listed = discovery["resources"]
                    .as_array()
                    .is_some_and(|all| all.iter().any(|resource| resource["name"] == *plural));
                // A list from version 0 is answered only once the watch cache is filled.
                let list = format!("{path}/{plural}?limit=1&resourceVersion=0");
                Ok(listed && admin.get(&list).await?.is_some())
            })
            .await?;
        }
        Ok(())
    }
}
