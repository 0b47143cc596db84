//! Shows a restarted operator an older state of one kind, in the ways that Kubernetes allows.
//!
//! A read with `resourceVersion=0` may get any old state from an API server that lags. Any other
//! list is of the newest. But the operator may have started while its predecessor was still at
//! work, as a standby or in a rolling update, so its first list can be old by the time that it
//! acts. Only a list that it sends while it holds a Lease cannot.

use bytes::Bytes;
use futures::{StreamExt as _, stream};
use http::{
    HeaderValue, Response, Uri,
    header::{ACCEPT, ACCEPT_ENCODING},
};
use http_body::Frame;
use http_body_util::{BodyExt as _, BodyStream, StreamBody};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    Request,
    balancer::{Body, BoxError, Upstream},
    explore::model::key::Kind,
};

#[derive(Clone)]
pub(super) struct Older {
    pub(super) kind: Kind,
    pub(super) version: String,
    /// It has neither listed the kind nor taken a Lease yet.
    pub(super) is_starting: bool,
    /// Until then, watches tell nothing that is newer than `version`.
    pub(super) caught_up: CancellationToken,
}

impl Older {
    pub(super) async fn answer(
        &self,
        seen: &Request,
        mut request: http::Request<Bytes>,
        upstream: &Upstream,
    ) -> Result<Response<Body>, BoxError> {
        let may_be_old = match seen.query("resourceVersion").unwrap_or_default().as_str() {
            "" => self.is_starting,
            version => version == "0",
        };
        if !seen.is_watch() {
            if may_be_old {
                *request.uri_mut() = self.uri(request.uri(), false)?;
            }
            return upstream.send(request).await;
        }

        let mut initial = String::new();
        if may_be_old {
            let list = upstream.send(self.in_json(seen, request.clone(), false)?).await?;
            let list = serde_json::from_slice(&list.collect().await?.to_bytes())?;
            initial = self.initial_events(list, seen.query("sendInitialEvents").is_some());
            request = self.in_json(seen, request, true)?;
        }
        let (response, caught_up) = (upstream.send(request).await?, self.caught_up.clone());
        Ok(response.map(|body| {
            let later = stream::once(async move {
                caught_up.cancelled().await;
                BodyStream::new(body)
            });
            let initial = stream::iter([Ok(Frame::data(initial.into()))]);
            StreamBody::new(initial.chain(later.flatten())).boxed_unsync()
        }))
    }

    /// One of the two requests that make up a watch which begins with all objects.
    fn in_json(
        &self,
        seen: &Request,
        mut request: http::Request<Bytes>,
        watches: bool,
    ) -> Result<http::Request<Bytes>, BoxError> {
        let accept = match (seen.header("accept").is_some_and(|it| it.contains("Partial")), watches)
        {
            (false, _) => "application/json",
            (true, true) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            (true, false) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        };
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(accept));
        request.headers_mut().remove(ACCEPT_ENCODING);
        *request.uri_mut() = self.uri(request.uri(), watches)?;
        Ok(request)
    }

    /// The same selection, as a list of exactly our version, or as a watch from there.
    fn uri(&self, uri: &Uri, watches: bool) -> Result<Uri, BoxError> {
        let of_watches = ["watch", "timeoutSeconds", "allowWatchBookmarks"];
        let stays =
            |name: &str| name.ends_with("Selector") || (watches && of_watches.contains(&name));
        let asked = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(asked.filter(|(name, _)| stays(name)))
            .append_pair("resourceVersion", &self.version)
            .extend_pairs((!watches).then_some(("resourceVersionMatch", "Exact")))
            .finish();
        Ok(format!("{}?{query}", uri.path()).parse()?)
    }

    /// An event for each object. A streamed list then marks their end.
    fn initial_events(&self, mut list: Value, marks_end: bool) -> String {
        let kind =
            list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
        let api_version = list["apiVersion"].clone();
        let items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        let annotations = json!({ "k8s.io/initial-events-end": "true" });
        let end =
            json!({ "metadata": { "resourceVersion": self.version, "annotations": annotations } });
        let events = items.into_iter().map(|item| ("ADDED", item));
        let lines =
            events.chain(marks_end.then_some(("BOOKMARK", end))).map(|(event, mut object)| {
                (object["kind"], object["apiVersion"]) = (json!(kind), api_version.clone());
                format!("{}\n", json!({ "type": event, "object": object }))
            });
        lines.collect()
    }
}
