//! The few requests that the engine makes, on raw JSON. kube's `Api` would log a body that it
//! cannot decode, and that body may be a Secret.

use std::time::Duration;

use bytes::Bytes;
use hearken_registry::{Filter, Object};
use hearken_watch::RawObject;
use http::header::{CONTENT_TYPE, HeaderValue};
use http_body_util::{BodyExt as _, Limited};
use kube_core::{
    ApiResource, DynamicObject, Request, Resource as _,
    params::{
        DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
        ValidationDirective,
    },
};
use serde_json::Value;

use super::{connection::Transport, go_json, page::Page};
use crate::model::{self, Failure, Name, Reply, is_terminating, with_causes};

/// The vault has tighter deadlines of its own; a stock client has none.
const DEADLINE: Duration = Duration::from_secs(45);
const BODY_BYTES: usize = 256 << 20;

type Built = Result<http::Request<Vec<u8>>, kube_core::request::Error>;

/// Sends a request, and gives the body of a successful response.
pub(crate) async fn send(
    client: &dyn Transport,
    request: http::Request<Vec<u8>>,
) -> Result<Bytes, Failure> {
    exchange(client, request).await.map(http::Response::into_body)
}

/// [`send`], with the response's headers.
pub(super) async fn exchange(
    client: &dyn Transport,
    request: http::Request<Vec<u8>>,
) -> Result<http::Response<Bytes>, Failure> {
    let exchange = async {
        let response = client.exchange(request.map(Into::into)).await;
        let (head, body) =
            response.map_err(|error| Failure::other(with_causes(&*error)))?.into_parts();
        let body = Limited::new(body, BODY_BYTES).collect().await;
        let body = body.map_err(|error| Failure::other(with_causes(&*error)))?.to_bytes();
        match head.status.is_success() {
            true => Ok(http::Response::from_parts(head, body)),
            false => Err(Failure::from_response(head.status, &head.headers, &body)),
        }
    };
    let late = |_| Failure::other(format_args!("no answer in {DEADLINE:?}"));
    tokio::time::timeout(DEADLINE, exchange).await.map_err(late)?
}

#[derive(Clone, Copy)]
pub(crate) struct Api<'a> {
    client: &'a dyn Transport,
    resource: &'a ApiResource,
    place: Option<&'a Filter>,
}

impl<'a> Api<'a> {
    pub(crate) fn new(client: &'a dyn Transport, resource: &'a ApiResource) -> Self {
        Self { client, resource, place: None }
    }

    /// Narrows its paged lists to the field selector of `place`.
    pub(crate) fn within(self, place: &'a Filter) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Makes a request about one object.
    pub(crate) async fn perform(self, name: &Name, request: model::Request) -> Reply {
        let reply = match request {
            model::Request::Read => self.find(name).await,
            model::Request::Write { patch, status, manager } => {
                self.write(name, patch, status, manager).await.map(Reply::Object)
            }
        };
        reply.unwrap_or_else(Reply::Failed)
    }

    /// Reads one object with a list, so that list and watch are all the rights it takes.
    async fn find(self, name: &Name) -> Result<Reply, Failure> {
        let escaped = name.name().replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let params = ListParams::default().fields(&format!("metadata.name={escaped}"));
        let body = match self.send(self.request(name.namespace()).list(&params)).await {
            Err(failure) if failure.is(404) => return Ok(Reply::Unserved),
            body => body?,
        };
        let item = Page::read(&body, self.resource)?.items.into_iter().next();
        item.map_or(Ok(Reply::Absent), |item| item.map(Reply::Object).map_err(Failure::other))
    }

    /// The object that has this name, if any has.
    pub(crate) async fn get(self, name: &Name) -> Result<Option<RawObject>, Failure> {
        Ok(match self.find(name).await? {
            Reply::Object(raw) => Some(raw),
            _ => None,
        })
    }

    /// Whether a list is allowed in `namespace`, or in all.
    pub(crate) async fn may_list(self, namespace: Option<&str>) -> bool {
        let params = ListParams::default().limit(1);
        self.send(self.request(namespace).list_metadata(&params)).await.is_ok()
    }

    /// Shows `each` every object, read in pages.
    pub(crate) async fn list(
        self,
        namespace: Option<&str>,
        each: impl FnMut(RawObject),
    ) -> Result<(), Failure> {
        self.select(namespace, None, each).await
    }

    /// The same for the objects that a label selector matches.
    pub(crate) async fn select(
        self,
        namespace: Option<&str>,
        labels: Option<&str>,
        mut each: impl FnMut(RawObject),
    ) -> Result<(), Failure> {
        let mut params = self.first_page(labels);
        loop {
            let body = self.send(self.request(namespace).list(&params)).await?;
            let mut page = Page::read(&body, self.resource)?;
            page.objects().for_each(&mut each);
            if page.next.is_empty() {
                return Ok(());
            }
            params.continue_token = Some(page.next);
        }
    }

    /// The metadata of the objects that `keep` accepts, read in pages.
    pub(crate) async fn list_metadata(
        self,
        namespace: Option<&str>,
        labels: Option<&str>,
        keep: impl Fn(&Object) -> bool,
    ) -> Result<Vec<RawObject>, Failure> {
        let mut params = self.first_page(labels);
        let mut kept = Vec::new();
        loop {
            let body = self.send(self.request(namespace).list_metadata(&params)).await?;
            let mut page = Page::read(&body, self.resource)?;
            kept.extend(
                page.objects()
                    .filter(|raw| Object::lazy(raw.json()).is_some_and(|object| keep(&object))),
            );
            if page.next.is_empty() {
                return Ok(kept);
            }
            params.continue_token = Some(page.next);
        }
    }

    async fn write(
        self,
        name: &Name,
        patch: model::Patch,
        status: bool,
        manager: String,
    ) -> Result<RawObject, Failure> {
        // A field that the server drops is found by comparing, so it need not warn of it too.
        let params = PatchParams {
            field_manager: Some(manager),
            field_validation: Some(ValidationDirective::Ignore),
            ..PatchParams::default()
        };
        let request = self.request(name.namespace());
        let (body, media_type) = match patch {
            model::Patch::Merge(body) => {
                (serde_json::to_vec(&body), "application/merge-patch+json")
            }
            model::Patch::Json(body) => (go_json::to_vec(&body), "application/json-patch+json"),
        };
        let request = match status {
            true => request.patch_subresource("status", name.name(), &params, &Patch::Merge(())),
            false => request.patch(name.name(), &params, &Patch::Merge(())),
        };
        let mut request = request.map_err(Failure::invalid)?;
        *request.body_mut() = body.map_err(Failure::invalid)?;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
        // Or else the vault would sleep through a `Retry-After`, and we could not say why we wait.
        request.headers_mut().insert("prefer", HeaderValue::from_static("wait=0"));
        read(&send(self.client, request).await?)
    }

    pub(crate) async fn merge(
        self,
        name: &Name,
        patch: Value,
        manager: &str,
    ) -> Result<RawObject, Failure> {
        self.write(name, model::Patch::Merge(patch), false, manager.to_owned()).await
    }

    pub(crate) async fn apply(
        self,
        name: &Name,
        body: &Value,
        manager: &str,
        dry_run: bool,
    ) -> Result<RawObject, Failure> {
        let params = PatchParams { dry_run, ..PatchParams::apply(manager).force() };
        let request =
            self.request(name.namespace()).patch(name.name(), &params, &Patch::Apply(body));
        read(&self.send(request).await?)
    }

    /// Asks whether the server would create this object.
    pub(crate) async fn rehearse_creation(self, name: &Name, body: &Value) -> Result<(), Failure> {
        let (params, body) = (PostParams { dry_run: true, field_manager: None }, body.to_string());
        self.send(self.request(name.namespace()).create(&params, body.into_bytes())).await.map(drop)
    }

    /// Deletes exactly this version, and gives the object if it has yet to go. In the `foreground`,
    /// it goes only after its dependents.
    pub(crate) async fn delete(
        self,
        object: &RawObject,
        foreground: bool,
    ) -> Result<Option<RawObject>, Failure> {
        let params =
            if foreground { DeleteParams::foreground() } else { DeleteParams::background() };
        let params = params.preconditions(Preconditions {
            uid: Some(object.uid().to_owned()),
            resource_version: Some(object.resource_version().to_owned()),
        });
        match self.send(self.request(object.namespace()).delete(object.name(), &params)).await {
            // The answer is a `Status`, or the object as it was last.
            Ok(answer) => Ok(read(&answer).ok().filter(is_terminating)),
            Err(failure) if failure.is(404) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    fn first_page(self, labels: Option<&str>) -> ListParams {
        let mut params = ListParams::default().limit(500);
        params.label_selector = labels.filter(|labels| !labels.is_empty()).map(str::to_owned);
        params.field_selector = self.place.and_then(Filter::field_selector);
        params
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
