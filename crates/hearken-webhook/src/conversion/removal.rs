//! Taking the conversion webhook out of a CRD.

use kube_client::Client;
use serde_json::{Value, json};

use super::definition::{self, calls, versions, webhook};
use crate::{
    Error, Webhooks,
    address::Place,
    api::Setback,
    configuration::owner::{self, Owner},
    site::Site,
};

impl Webhooks {
    /// Leaves the CRD of this name with no conversion webhook, and serving only the version that
    /// it stores. Returns whether it had this installation's webhook. Stop the replicas first.
    ///
    /// A webhook that nobody serves keeps the garbage collector from listing the kind, and
    /// namespaces from being deleted.
    ///
    /// # Errors
    /// [`Error::Unmigrated`] if objects may be stored in another version.
    pub async fn remove_conversion(
        &self,
        client: &Client,
        crd: &str,
        dry_run: bool,
    ) -> Result<bool, Error> {
        let failed = |setback: Setback| Error::Api { message: setback.to_string() };
        let (object, site) = (definition::object(crd), Site::new(self, client.default_namespace()));
        let live = object.get(client).await.map_err(failed)?.unwrap_or_default();
        if webhook(&live).is_null() {
            return Ok(false);
        }
        let is_ours = match Owner::of(&live) {
            Some(owner) => self.is_installation(&owner, &site.scope.to_string()),
            None => calls(&live, &self.address, self.namespace.as_deref()),
        };
        if !is_ours {
            tracing::warn!(crd, "left another installation's conversion webhook");
            return Ok(false);
        }
        if live["status"]["storedVersions"].as_array().is_none_or(|stored| stored.len() > 1) {
            return Err(Error::Unmigrated { crd: crd.to_owned() });
        }
        let served = versions(&live).iter().cloned().map(|mut version| {
            version["served"] = (version["storage"] == true).into();
            version
        });
        let marks = Value::from_iter(owner::annotations(&site).map(|(key, _)| (key, Value::Null)));
        let patch = json!({
            "metadata": { "annotations": marks },
            "spec": {
                "conversion": { "strategy": "None", "webhook": null },
                "versions": Value::from_iter(served),
            },
        });
        if !dry_run {
            object.patch(client, &live, patch).await.map_err(failed)?;
        }
        Ok(true)
    }

    /// These webhooks with only their conversions, for a command that needs those while no replica
    /// runs. `None` behind a Service, which leads only to the replicas' Pods.
    pub fn stand_in(&self) -> Option<Self> {
        let only_conversions = || Self { hooks: Vec::new(), managed: false, ..self.clone() };
        matches!(self.address, Place::Url(_)).then(only_conversions)
    }
}
