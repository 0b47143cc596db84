//! A CRD as the cluster has it, and the two things that a migration writes to it.

use std::fmt;

use hearken_registry::Conversions;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;
use kube_core::{
    ApiResource, GroupVersionKind, Request, Resource as _,
    params::{GetParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{
    cluster::send,
    inspect::InspectError,
    model::{Failure, Name},
};

const APPLY: &str = "apply what `manifests --only crds` prints";
const CONFLICTS: usize = 5;

pub(super) struct Crd(Value);

fn requests() -> Request {
    Request::new(CustomResourceDefinition::url_path(&(), None))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The schema of one version in a CRD's JSON.
pub(super) fn schema<'a>(crd: &'a Value, version: &str) -> Option<&'a Value> {
    let found = crd["spec"]["versions"].as_array()?.iter().find(|it| it["name"] == version)?;
    Some(&found["schema"]["openAPIV3Schema"])
}

impl Crd {
    pub(super) async fn find(
        client: &Client,
        declared: &CustomResourceDefinition,
    ) -> Result<Option<Self>, InspectError> {
        Self::find_unless(client, declared, &[404]).await
    }

    /// `None` also if the client has no right to read it.
    pub(super) async fn find_if_allowed(
        client: &Client,
        declared: &CustomResourceDefinition,
    ) -> Result<Option<Self>, InspectError> {
        Self::find_unless(client, declared, &[403, 404]).await
    }

    async fn find_unless(
        client: &Client,
        declared: &CustomResourceDefinition,
        codes: &[u16],
    ) -> Result<Option<Self>, InspectError> {
        let name = declared.metadata.name.as_deref().unwrap_or_default();
        match Self::get(client, name).await {
            Err(failure) if codes.iter().any(|code| failure.is(*code)) => Ok(None),
            Err(failure) => Err(InspectError::cannot(format_args!("get the CRD {name}"), failure)),
            Ok(crd) => Ok(Some(crd)),
        }
    }

    pub(super) async fn installed(
        client: &Client,
        declared: &CustomResourceDefinition,
    ) -> Result<Self, InspectError> {
        let name = declared.metadata.name.as_deref().unwrap_or_default();
        let absent = || InspectError(format!("the cluster has no CRD {name}: {APPLY}"));
        Self::find(client, declared).await?.ok_or_else(absent)
    }

    async fn get(client: &Client, name: &str) -> Result<Self, Failure> {
        let request = requests().get(name, &GetParams::default()).map_err(Failure::invalid)?;
        let body = send(client, request).await?;
        hearken_json::parse(&hearken_json::text(&body)).map(Self).map_err(Failure::other)
    }

    /// Fails if rewriting the objects would store them in the wrong version, or damage them.
    pub(super) fn require_like(
        &self,
        declared: &CustomResourceDefinition,
        conversions: Option<&Conversions>,
    ) -> Result<(), InspectError> {
        let wanted = declared.spec.versions.iter().find(|version| version.storage);
        let (wanted, stored) = (wanted.map_or("", |version| version.name.as_str()), self.stored());
        if stored != wanted {
            return Err(InspectError(format!(
                "the CRD {self} stores {stored}, and this build stores {wanted}: {APPLY}"
            )));
        }
        // Only a conversion tells where a version's fields have gone, and what its state means.
        let converted = || conversions.into_iter().flat_map(|it| &it.crd().spec.versions);
        let is_unknown = |name: &&str| *name != stored && !converted().any(|it| it.name == *name);
        if let Some(unknown) = self.version_names().find(is_unknown).filter(|_| self.has_webhook())
        {
            return Err(InspectError(format!(
                "the CRD {self} converts {unknown} with a webhook, and this build has no \
                 conversion for {unknown}: migrate with a release that has one"
            )));
        }
        if conversions.is_some() && self.has_old_storage() && !self.has_webhook() {
            return Err(InspectError(format!("the CRD {self} has no conversion webhook: {APPLY}")));
        }
        Ok(())
    }

    pub(super) fn json(&self) -> &Value {
        &self.0
    }

    fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    fn versions(&self) -> impl Iterator<Item = &Value> {
        self.0["spec"]["versions"].as_array().into_iter().flatten()
    }

    pub(super) fn version_names(&self) -> impl Iterator<Item = &str> {
        self.versions().map(|version| text(&version["name"]))
    }

    pub(super) fn served(&self) -> impl Iterator<Item = &str> {
        self.versions().filter(|it| it["served"] == true).map(|version| text(&version["name"]))
    }

    /// The version that writes are stored in.
    pub(super) fn stored(&self) -> &str {
        self.versions().find(|it| it["storage"] == true).map_or("", |it| text(&it["name"]))
    }

    /// Every version that some object may be stored in.
    pub(super) fn stored_versions(&self) -> impl Iterator<Item = &str> {
        self.0["status"]["storedVersions"].as_array().into_iter().flatten().map(text)
    }

    pub(super) fn has_old_storage(&self) -> bool {
        self.stored_versions().any(|version| version != self.stored())
    }

    fn has_webhook(&self) -> bool {
        self.0["spec"]["conversion"]["strategy"] == "Webhook"
    }

    pub(super) fn has_status(&self, version: &str) -> bool {
        self.versions().any(|it| it["name"] == version && it["subresources"]["status"].is_object())
    }

    pub(super) fn defines(&self, resource: &ApiResource) -> bool {
        self.name() == format!("{}.{}", resource.plural, resource.group)
    }

    pub(super) fn resource(&self, version: &str) -> ApiResource {
        let (group, names) = (text(&self.0["spec"]["group"]), &self.0["spec"]["names"]);
        let kind = GroupVersionKind::gvk(group, version, text(&names["kind"]));
        ApiResource::from_gvk_with_plural(&kind, text(&names["plural"]))
    }

    /// The object up to which an earlier run has rewritten all. That holds only for the same
    /// generation: in between, another version may have been the stored one.
    pub(super) fn reached(&self, annotation: &str) -> Option<Name> {
        let note = self.0["metadata"]["annotations"][annotation].as_str()?;
        let last = note.strip_prefix(&self.note_prefix())?;
        Some(last.split_once('/').map_or(Name::new(None, last), |(at, it)| Name::new(Some(at), it)))
    }

    fn note_prefix(&self) -> String {
        format!("{} {} ", text(&self.0["metadata"]["uid"]), self.0["metadata"]["generation"])
    }

    pub(super) async fn note(
        &self,
        client: &Client,
        manager: &str,
        annotation: &str,
        last: Option<&Name>,
    ) -> Result<(), InspectError> {
        let note = last.map(|last| format!("{}{last}", self.note_prefix()));
        let patch = json!({ "metadata": { "annotations": { annotation: note } } });
        let noted = self.patch(client, manager, patch).await;
        noted.map_err(|failure| InspectError::cannot(format_args!("annotate {self}"), failure))
    }

    /// Leaves only the stored version in `storedVersions`, and removes the note. Returns false, and
    /// does neither, if the spec has changed: objects may have been stored in any version meanwhile.
    pub(super) async fn trim(
        &self,
        client: &Client,
        manager: &str,
        annotation: &str,
    ) -> Result<bool, InspectError> {
        let failed = |failure| {
            InspectError::cannot(format_args!("trim the storedVersions of {self}"), failure)
        };
        let mut conflicts = 0;
        let now = loop {
            let now = Self::get(client, self.name()).await.map_err(failed)?;
            let is_same = |key: &str| now.0["metadata"][key] == self.0["metadata"][key];
            if !(is_same("uid") && is_same("generation")) {
                return Ok(false);
            }
            if !now.has_old_storage() {
                break now;
            }
            let patch = json!({
                "metadata": { "resourceVersion": now.0["metadata"]["resourceVersion"] },
                "status": { "storedVersions": [self.stored()] },
            });
            match self.patch(client, manager, patch).await {
                Err(failure) if failure.is(409) && conflicts < CONFLICTS => conflicts += 1,
                patched => break patched.map(|()| now).map_err(failed)?,
            }
        };
        if now.0["metadata"]["annotations"].get(annotation).is_some() {
            self.note(client, manager, annotation, None).await?;
        }
        Ok(true)
    }

    async fn patch(&self, client: &Client, manager: &str, patch: Value) -> Result<(), Failure> {
        let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        let request = match patch.get("status").is_some() {
            true => {
                requests().patch_subresource("status", self.name(), &params, &Patch::Merge(patch))
            }
            false => requests().patch(self.name(), &params, &Patch::Merge(patch)),
        };
        send(client, request.map_err(Failure::invalid)?).await.map(drop)
    }
}

impl fmt::Display for Crd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
