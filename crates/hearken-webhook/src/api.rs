//! Requests about one object, or one collection.
//!
//! They are plain JSON, so they fit every version of k8s-openapi, and kube never logs a Secret
//! that it could not decode.

use std::{fmt, mem, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube_client::Client;
use kube_core::{
    ApiResource, DynamicObject, Request, Resource as _,
    params::{DeleteParams, GetParams, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Rule, error::chain};

const TIMEOUT: Duration = Duration::from_secs(10);
const FIELD_MANAGER: &str = "hearken-webhook";

/// Why a round of upkeep fell short.
#[derive(Debug)]
pub(crate) enum Setback {
    /// Another replica wrote first. The next round reads what it wrote.
    Raced,
    Forbidden(String),
    Failed(String),
}

impl From<String> for Setback {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Raced => f.write_str("another writer changed the object meanwhile"),
            Self::Forbidden(message) | Self::Failed(message) => f.write_str(message),
        }
    }
}

/// With an empty name, it stands for the whole collection.
#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) resource: ApiResource,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

impl Object {
    pub(crate) fn namespaces() -> Self {
        Self {
            resource: ApiResource::erase::<Namespace>(&()),
            namespace: None,
            name: String::new(),
        }
    }

    pub(crate) fn rule(&self, verbs: &[&str]) -> Rule {
        Rule {
            namespace: self.namespace.clone(),
            group: self.resource.group.clone(),
            resource: self.resource.plural.clone(),
            name: self.name.clone(),
            verbs: verbs.iter().map(|&verb| verb.into()).collect(),
        }
    }

    /// The object with nothing but its name.
    pub(crate) fn blank(&self) -> Value {
        let ApiResource { api_version, kind, .. } = &self.resource;
        json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": self.name } })
    }

    pub(crate) async fn get(&self, client: &Client) -> Result<Option<Value>, Setback> {
        self.send(client, "get", self.url().get(&self.name, &GetParams::default())).await
    }

    pub(crate) async fn list(
        &self,
        client: &Client,
        params: &ListParams,
    ) -> Result<Vec<Value>, Setback> {
        let list = self.send(client, "list", self.url().list(params)).await?;
        Ok(list
            .and_then(|mut list| list["items"].as_array_mut().map(mem::take))
            .unwrap_or_default())
    }

    /// Creates the object blank unless it exists, and returns it as it is now.
    ///
    /// Unlike a POST, an apply names its object, so RBAC can limit `create` to that name.
    pub(crate) async fn ensure(&self, client: &Client) -> Result<Value, Setback> {
        let params = PatchParams::apply(FIELD_MANAGER);
        let request = self.url().patch(&self.name, &params, &Patch::Apply(self.blank()));
        let created = self.send(client, "create and patch", request).await?;
        Ok(created.ok_or_else(|| format!("cannot create {self}: its namespace does not exist"))?)
    }

    /// Sends a merge patch, on condition that the object is still `seen`.
    pub(crate) async fn patch(
        &self,
        client: &Client,
        seen: &Value,
        mut patch: Value,
    ) -> Result<Value, Setback> {
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        let request = self.url().patch(&self.name, &params, &Patch::Merge(patch));
        self.send(client, "patch", request).await?.ok_or(Setback::Raced)
    }

    /// Returns whether there was an object to delete.
    pub(crate) async fn delete(&self, client: &Client, dry_run: bool) -> Result<bool, Setback> {
        let request =
            self.url().delete(&self.name, &DeleteParams { dry_run, ..Default::default() });
        Ok(self.send(client, "delete", request).await?.is_some())
    }

    fn url(&self) -> Request {
        Request::new(DynamicObject::url_path(&self.resource, self.namespace.as_deref()))
    }

    async fn send(
        &self,
        client: &Client,
        verb: &str,
        request: Result<http::Request<Vec<u8>>, kube_core::request::Error>,
    ) -> Result<Option<Value>, Setback> {
        let cannot = |cause: String| format!("cannot {verb} {self}: {cause}");
        let failed = |cause| Setback::Failed(cannot(cause));
        let request = request.map_err(|error| failed(chain(&error)))?;
        match timeout(TIMEOUT, client.request_text(request)).await {
            Ok(Ok(text)) => match hearken_json::parse(&text) {
                Ok(object @ Value::Object(_)) => Ok(Some(object)),
                _ => Err(failed("the answer is not a JSON object".into())),
            },
            Ok(Err(kube_client::Error::Api(status))) => match status.code {
                404 => Ok(None),
                409 => Err(Setback::Raced),
                403 => Err(Setback::Forbidden(cannot(format!(
                    "{}; grant {verb} on it",
                    status.message
                )))),
                code => Err(failed(format!("{} ({code})", status.message))),
            },
            Ok(Err(error)) => Err(failed(chain(&error))),
            Err(_) => Err(failed(format!("no answer within {TIMEOUT:?}"))),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => f.write_str(&self.resource.plural)?,
            name => write!(f, "{} {name:?}", self.resource.kind)?,
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace:?}"))
    }
}
