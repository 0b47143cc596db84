//! Whether a CRD's objects can be converted, and whether its old versions can be dropped.

use std::collections::BTreeSet;

use hearken_registry::Conversions;
use hearken_watch::RawObject;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;
use serde_json::json;

use super::{crd::Crd, objects::Objects};
use crate::{
    cluster::Api,
    inspect::{InspectError, Inspector},
    model::Version,
};

/// A version that is neither the stored one, nor the one that the handlers use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OldVersion {
    /// Such as `v1`.
    pub name: String,
    /// Whether the cluster's CRD still has it.
    pub is_defined: bool,
    /// Whether clients can still write through it.
    pub is_served: bool,
    /// What still depends on it, in words. With nothing, it can be dropped.
    pub obstacles: Vec<String>,
}

impl Inspector<'_> {
    /// Why each object that may be stored in one version cannot be converted to the others. This
    /// needs no webhook, so it answers before an upgrade, while such objects are easy to correct.
    ///
    /// # Errors
    /// The CRD cannot be read, or its objects cannot be listed in all namespaces.
    pub async fn unconvertible(
        &self,
        client: &Client,
        conversions: &Conversions,
    ) -> Result<Vec<String>, InspectError> {
        let Some(crd) = Crd::find(client, conversions.crd()).await? else { return Ok(Vec::new()) };
        let served = |version: &&str| crd.served().any(|it| it == *version);
        let oldest = crd.stored_versions().find(served).unwrap_or(crd.stored());
        let mut found = Vec::new();
        let try_each = |raw: RawObject| {
            let Ok(version) = Version::parse(raw) else { return };
            let mut object = version.object.json().clone();
            // These tell a stored object from the partial copies that an apply converts.
            object["metadata"]["managedFields"] = json!([]);
            let mut all = conversions.crd().spec.versions.iter();
            let error = all.find_map(|to| conversions.convert(&object, &to.name).err());
            found.extend(error.map(|error| error.to_string()));
        };
        let listed = Api::new(client, &crd.resource(oldest)).list(None, try_each).await;
        listed
            .map_err(|it| InspectError::cannot(format_args!("list {crd} in all namespaces"), it))?;
        Ok(found)
    }

    /// The old versions that the cluster's CRD has, or that its objects still name. There are none
    /// if the CRD is not installed. A build with one version looks only if it may read the CRD and
    /// finds several there, since it is not given the rights for this.
    ///
    /// # Errors
    /// The CRD cannot be read, or its objects cannot be listed in all namespaces.
    pub async fn old_versions(
        &self,
        client: &Client,
        declared: &CustomResourceDefinition,
        conversions: Option<&Conversions>,
    ) -> Result<Vec<OldVersion>, InspectError> {
        let crd = if declared.spec.versions.len() > 1 {
            Crd::find(client, declared).await?
        } else {
            let found = Crd::find_if_allowed(client, declared).await?;
            found.filter(|crd| crd.version_names().count() > 1)
        };
        let Some(crd) = crd else { return Ok(Vec::new()) };
        let objects = Objects::new(self, client, &crd, conversions);
        let listed = objects.look().await;
        let may_be_stored = |version: &str| crd.stored_versions().any(|it| it == version);
        // The CRD alone may give the answer.
        let listed = match listed {
            Err(_) if crd.has_old_storage() => None,
            other => Some(other.map_err(|failure| {
                InspectError::cannot(format_args!("list {crd} in all namespaces"), failure)
            })?),
        };
        let all = || listed.iter().flatten();
        let named = all().flat_map(|object| &object.managed_in).map(String::as_str);
        let mut names = BTreeSet::from_iter(crd.version_names().chain(named));
        names.retain(|name| *name != crd.stored() && *name != objects.version());

        let describe = |name: &str| {
            let managed = all().filter(|object| object.managed_in.contains(name)).count();
            let state = all().filter(|object| object.has_old_state).count();
            let obstacles = [
                (may_be_stored(name), "it is in the CRD's storedVersions".to_owned()),
                (listed.is_none(), "the objects cannot be listed".to_owned()),
                (managed > 0, format!("{managed} object(s) name it in their managedFields")),
                (state > 0, format!("{state} object(s) have state from an old version")),
            ];
            OldVersion {
                name: name.to_owned(),
                is_defined: crd.version_names().any(|it| it == name),
                is_served: crd.served().any(|it| it == name),
                obstacles: obstacles.into_iter().filter(|it| it.0).map(|it| it.1).collect(),
            }
        };
        Ok(names.into_iter().map(describe).collect())
    }
}
