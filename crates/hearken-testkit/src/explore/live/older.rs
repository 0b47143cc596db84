//! Answers reads of one kind as an API server would whose cache has fallen behind.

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

use super::cluster::Cluster;
use crate::{
    Request,
    balancer::{Body, BoxError, Upstream},
    explore::model::key::Kind,
};

#[derive(Clone)]
pub(super) struct Older {
    pub(super) kind: Kind,
    pub(super) version: String,
    /// Until then, watches tell nothing that is newer than `version`.
    pub(super) caught_up: CancellationToken,
}

/// Only with this may the API server give an old state. Every other read is of the newest.
pub(super) fn takes_any_version(request: &Request) -> bool {
    request.query("resourceVersion").is_some_and(|version| version == "0")
}

impl Older {
    pub(super) async fn answer(
        &self,
        seen: &Request,
        mut request: http::Request<Bytes>,
        upstream: &Upstream,
        cluster: &Cluster,
    ) -> Result<Response<Body>, BoxError> {
        let mut initial = String::new();
        if takes_any_version(seen) {
            let list = self.uri(request.uri(), false)?;
            if !seen.is_watch() {
                *request.uri_mut() = list;
                return upstream.send(request).await;
            }
            let list = cluster.read(&list.to_string()).await?.unwrap_or_default();
            initial = self.initial_events(list, seen.query("sendInitialEvents").is_some());
            *request.uri_mut() = self.uri(request.uri(), true)?;
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let response = upstream.send(request).await?;
        if !seen.is_watch() || !response.status().is_success() {
            return Ok(response);
        }
        let caught_up = self.caught_up.clone();
        Ok(response.map(|body| {
            let later = stream::once(async move {
                caught_up.cancelled().await;
                BodyStream::new(body)
            });
            let initial = stream::iter([Ok(Frame::data(initial.into()))]);
            StreamBody::new(initial.chain(later.flatten())).boxed_unsync()
        }))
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

    /// A watch from any version begins with each object. A streamed list then marks their end.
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
