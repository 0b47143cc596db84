//! The client that a handler gets. Each request takes the cluster's credentials of that moment.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt as _;
use http::{Request, Response, StatusCode, request::Parts};
use http_body_util::BodyExt as _;
use kube_client::{Client, client::Body};
use tokio::time::{Instant, sleep};

use super::state::Cluster;
use crate::{
    cluster::{
        Fence, Remote, ResponseBody, Streaming, Transport as _, is_for_secrets, read_whole, stream,
    },
    deps::Reader,
    model::{BoxError, Redactor, Unavailable},
    runtime::subject::Subject,
};

/// A request that has taken this long asks for a probe, and then again as often.
const SUSPICIOUS: Duration = Duration::from_secs(1);

/// One call's way to one cluster, which stays open while this is held.
pub(super) struct Caller {
    pub(super) cluster: Arc<Cluster>,
    pub(super) fence: Fence,
    /// That of the call which asked for the client. A task that it spawns has none of its own.
    pub(super) redactor: Redactor,
    /// Whom to wake when an obstacle has gone. Only a reconciler can be woken.
    pub(super) reader: Option<Reader>,
}

impl Caller {
    pub(super) fn into_client(self, namespace: &str) -> Client {
        let caller = Arc::new(self);
        let service = tower::service_fn(move |request| {
            let caller = Arc::clone(&caller);
            async move {
                Subject::with(|subject| subject.site.went_remote.notify_one());
                caller.send(request).await.inspect_err(|error| {
                    error.downcast_ref().into_iter().for_each(|cause| caller.wait_out(cause));
                })
            }
        });
        Client::new(service, namespace)
    }

    /// The reconciler is woken even if it goes on to succeed, as one that serves many clusters may.
    pub(super) fn wait_out(&self, cause: &Unavailable) {
        if let Some(reader) = &self.reader {
            self.cluster.waiters.lock().note(reader, cause.obstacle, Instant::now());
        }
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let (mut remote, mut is_replay) = (self.cluster.usable().await?, false);
        loop {
            let result = tokio::select! {
                biased;
                result = self.attempt(&remote, &head, body.clone().into()) => result,
                cause = self.cluster.outage() => return Err(cause.into()),
                never = self.suspect() => match never {},
            };
            let status = result.as_ref().ok().map(Response::status);
            let is_rejected = status == Some(StatusCode::UNAUTHORIZED);
            // The fence and the limit on memory give errors of their own, which say nothing of it.
            let is_lost = result.as_ref().is_err_and(|error| error.is::<kube_client::Error>());
            if !(is_rejected || is_lost || status.is_some_and(|it| it.is_server_error())) {
                return result;
            }
            let current = self.cluster.recheck().await?;
            // Authentication comes before all else, so even a write has done nothing yet.
            if !is_rejected || is_replay || remote.is(Some(&current)) {
                return result;
            }
            (remote, is_replay) = (current, true);
        }
    }

    async fn suspect(&self) -> Infallible {
        loop {
            sleep(SUSPICIOUS).await;
            self.cluster.doubt.notify_one();
        }
    }

    async fn attempt(
        &self,
        remote: &Arc<Remote>,
        head: &Parts,
        body: Body,
    ) -> Result<Response<ResponseBody>, BoxError> {
        let request = Request::from_parts(head.clone(), body);
        let redactor = is_for_secrets(&request).then(|| self.redactor.in_call());
        let connection = remote.connection.fenced(Arc::clone(&self.fence));
        let response = connection.exchange(request).await?;
        if let Some(kind) = Streaming::of(head).filter(|_| response.status().is_success()) {
            let (cluster, remote) = (Arc::clone(&self.cluster), Arc::clone(remote));
            let end = async move {
                tokio::select! {
                    biased;
                    () = cluster.replaced(&remote) => {}
                    _ = cluster.outage() => {}
                }
            };
            let memory = &self.cluster.memory;
            return Ok(response.map(|body| stream(body, kind, memory, redactor, end.boxed())));
        }
        let response = read_whole(response, &self.cluster.memory, redactor).await?;
        Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }
}
