//! The few requests that the engine makes, on raw JSON. kube's `Api` would log a body that it
//! cannot decode, and that body may be a Secret.

use std::time::Duration;

use bytes::Bytes;
use hearken_registry::Object;
use hearken_watch::RawObject;
use http_body_util::{BodyExt as _, Limited};
use kube_core::{
    ApiResource, DynamicObject, Request, Resource as _,
    params::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use super::{Failure, Transport};
use crate::{error::with_causes, name::Name};

/// The vault has tighter deadlines of its own; a stock client has none.
const DEADLINE: Duration = Duration::from_secs(45);
const BODY_BYTES: usize = 256 << 20;

type Built = Result<http::Request<Vec<u8>>, kube_core::request::Error>;

/// Sends a request, and gives the body of a successful response.
pub(crate) async fn send(
    client: &dyn Transport,
    request: http::Request<Vec<u8>>,
) -> Result<Bytes, Failure> {
    let exchange = async {
        let response = client.exchange(request.map(Into::into)).await;
        let (head, body) =
            response.map_err(|error| Failure::other(with_causes(&*error)))?.into_parts();
        let body = Limited::new(body, BODY_BYTES).collect().await;
        let body = body.map_err(|error| Failure::other(with_causes(&*error)))?.to_bytes();
        match head.status.is_success() {
            true => Ok(body),
            false => Err(Failure::from_response(head.status, &head.headers, &body)),
        }
    };
    let late = |_| Failure::other(format_args!("no answer in {DEADLINE:?}"));
    tokio::time::timeout(DEADLINE, exchange).await.map_err(late)?
}

pub(crate) enum Found {
    Object(RawObject),
    Absent,
    /// The kind is not served, which says nothing about the object.
    Unserved,
}

#[derive(Deserialize)]
struct List<'a> {
    #[serde(default)]
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
struct ListMeta {
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Api<'a> {
    client: &'a dyn Transport,
    resource: &'a ApiResource,
}

impl<'a> Api<'a> {
    pub(crate) fn new(client: &'a dyn Transport, resource: &'a ApiResource) -> Self {
        Self { client, resource }
    }

    /// Reads one object with a list, so that list and watch are all the rights it takes.
    pub(crate) async fn find(self, name: &Name) -> Result<Found, Failure> {
        let escaped = name.name().replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let params = ListParams::default().fields(&format!("metadata.name={escaped}"));
        let body = match self.send(self.request(name.namespace()).list(&params)).await {
            Err(failure) if failure.is(404) => return Ok(Found::Unserved),
            body => body?,
        };
        let list: List<'_> = serde_json::from_slice(&body).map_err(malformed)?;
        let Some(item) = list.items.and_then(|items| items.first().copied()) else {
            return Ok(Found::Absent);
        };
        self.item(item).map(Found::Object)
    }

    /// Shows `each` every object, read in pages.
    pub(crate) async fn list(
        self,
        namespace: Option<&str>,
        mut each: impl FnMut(RawObject),
    ) -> Result<(), Failure> {
        let mut params = ListParams::default().limit(500);
        loop {
            let body = self.send(self.request(namespace).list(&params)).await?;
            let list: List<'_> = serde_json::from_slice(&body).map_err(malformed)?;
            for item in list.items.into_iter().flatten() {
                each(self.item(item)?);
            }
            if list.metadata.next.is_empty() {
                return Ok(());
            }
            params.continue_token = Some(list.metadata.next);
        }
    }

    /// Items of built-in kinds come without their type.
    fn item(self, item: &RawValue) -> Result<RawObject, Failure> {
        #[derive(Deserialize)]
        struct Typed {
            kind: Option<IgnoredAny>,
        }
        let typed = serde_json::from_str::<Typed>(item.get()).map_err(malformed)?.kind.is_some();
        let text = match item.get().strip_prefix('{').filter(|_| !typed) {
            Some(fields) => format!("{},{fields}", self.types().to_string().trim_end_matches('}')),
            None => item.get().to_owned(),
        };
        read(text.as_bytes())
    }

    /// The metadata of the objects that `keep` accepts, read in pages.
    pub(crate) async fn list_metadata(
        self,
        namespace: Option<&str>,
        labels: Option<&str>,
        keep: impl Fn(&Object) -> bool,
    ) -> Result<Vec<RawObject>, Failure> {
        let mut params = ListParams::default().limit(500);
        params.label_selector = labels.map(str::to_owned);
        let mut kept = Vec::new();
        loop {
            let body = self.send(self.request(namespace).list_metadata(&params)).await?;
            let list: List<'_> = serde_json::from_slice(&body).map_err(malformed)?;
            for item in list.items.into_iter().flatten() {
                #[derive(Deserialize)]
                struct Item {
                    metadata: Value,
                }
                let Ok(Item { metadata }) = serde_json::from_str(item.get()) else { continue };
                let mut json = self.types();
                json["metadata"] = metadata;
                let object = Object::new(json);
                if keep(&object) {
                    kept.push(RawObject::from_resource(object.json()).map_err(Failure::other)?);
                }
            }
            if list.metadata.next.is_empty() {
                return Ok(kept);
            }
            params.continue_token = Some(list.metadata.next);
        }
    }

    pub(crate) async fn patch(
        self,
        name: &Name,
        subresource: Option<&str>,
        patch: &Patch<&Value>,
        params: &PatchParams,
    ) -> Result<RawObject, Failure> {
        let request = self.request(name.namespace());
        let request = match subresource {
            Some(subresource) => request.patch_subresource(subresource, name.name(), params, patch),
            None => request.patch(name.name(), params, patch),
        };
        read(&self.send(request).await?)
    }

    pub(crate) async fn apply(
        self,
        name: &Name,
        body: &Value,
        manager: &str,
    ) -> Result<RawObject, Failure> {
        self.patch(name, None, &Patch::Apply(body), &PatchParams::apply(manager).force()).await
    }

    /// Deletes exactly this version. It is no failure if the object has gone already.
    pub(crate) async fn delete(self, object: &RawObject) -> Result<(), Failure> {
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: Some(object.uid().to_owned()),
            resource_version: Some(object.resource_version().to_owned()),
        });
        match self.send(self.request(object.namespace()).delete(object.name(), &params)).await {
            Err(failure) if !failure.is(404) => Err(failure),
            _ => Ok(()),
        }
    }

    fn types(self) -> Value {
        json!({ "apiVersion": self.resource.api_version, "kind": self.resource.kind })
    }

    fn request(self, namespace: Option<&str>) -> Request {
        Request::new(DynamicObject::url_path(self.resource, namespace))
    }

    async fn send(self, request: Built) -> Result<Bytes, Failure> {
        send(self.client, request.map_err(Failure::invalid)?).await
    }
}

fn read(body: &[u8]) -> Result<RawObject, Failure> {
    RawObject::from_json(body).map_err(Failure::other)
}

fn malformed(error: serde_json::Error) -> Failure {
    Failure::other(format_args!("the response is malformed from column {}", error.column()))
}
