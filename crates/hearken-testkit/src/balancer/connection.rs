//! Serves one client connection, over an upstream connection of its own.

use std::{future::pending, sync::Arc};

use bytes::Bytes;
use http::{Response, header, request::Parts};
use http_body_util::{BodyExt as _, Limited};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    Request,
    body::{self, Body, BoxError, full},
    fault::{Action, Head},
    state::{Shared, Ticket},
    upstream::{Intercept, MAX_STREAMS, Upstream},
};

/// Well above the API server's own 3 MiB, so that the refusal of a large write comes from there.
const MAX_REQUEST_BODY: usize = 64 << 20;

pub(super) struct Connection {
    pub(super) id: usize,
    pub(super) upstream: Upstream,
    pub(super) intercept: Option<Arc<dyn Intercept>>,
    pub(super) frozen: CancellationToken,
    pub(super) state: Shared,
}

impl Connection {
    pub(super) async fn serve(self, stream: TcpStream, tls: TlsAcceptor) {
        let Ok(stream) = tls.accept(stream).await else { return };
        let connection = Arc::new(self);
        let service = service_fn(move |request| Arc::clone(&connection).answer(request));
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http2().max_concurrent_streams(MAX_STREAMS).max_pending_accept_reset_streams(10_000);
        // How the connection ends is the client's business, and often the point of the test.
        let _ = server.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<Response<Body>, BoxError> {
        let (parts, body) = request.into_parts();
        let record = Request::new(&parts, self.id);
        let ticket = Ticket::issue(&self.state, record, self.frozen.is_cancelled());
        let body = Limited::new(body, MAX_REQUEST_BODY).collect().await?.to_bytes();
        let response = tokio::select! {
            biased;
            () = self.frozen.cancelled() => pending().await,
            response = self.respond(parts, body, &ticket) => response?,
        };
        ticket.answered(response.status().as_u16());

        let (mut parts, body) = response.into_parts();
        // A fault may change the length, and hyper would end a body at the length it announced.
        parts.headers.remove(header::CONTENT_LENGTH);
        let content_type = parts.headers.get(header::CONTENT_TYPE);
        let events = ticket.is_watch
            && parts.status.is_success()
            && content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json"))
            && !parts.headers.contains_key(header::CONTENT_ENCODING);
        Ok(Response::from_parts(parts, body::relay(body, events, ticket, self.frozen.clone())))
    }

    async fn respond(
        &self,
        parts: Parts,
        body: Bytes,
        ticket: &Ticket,
    ) -> Result<Response<Body>, BoxError> {
        let forward = async {
            self.forward(parts, body).await.unwrap_or_else(|error| {
                plain(http::StatusCode::BAD_GATEWAY, format!("no healthy upstream: {error}\n"))
            })
        };
        let Some(rule) = &ticket.head_rule else { return Ok(forward.await) };
        match rule.action() {
            Action::Head(Head::Reply { status, headers, body }) => {
                Ok(reply(*status, headers, body))
            }
            Action::Head(Head::Delay(delay)) => {
                let _ = tokio::time::timeout(*delay, rule.lifted()).await;
                Ok(forward.await)
            }
            Action::Head(Head::HangBeforeForwarding) => pending().await,
            Action::Head(Head::HangAfterForwarding) => {
                drop(forward.await);
                pending().await
            }
            Action::Head(Head::ResetAfterForwarding) => {
                drop(forward.await);
                Err("reset by a rule".into())
            }
            Action::Body(_) => Ok(forward.await),
        }
    }

    async fn forward(&self, parts: Parts, body: Bytes) -> Result<Response<Body>, BoxError> {
        let Some(intercept) = self.intercept.clone() else {
            return self.upstream.send(http::Request::from_parts(parts, body)).await;
        };
        let seen = Request::new(&parts, self.id);
        intercept.forward(seen, http::Request::from_parts(parts, body), self.upstream.clone()).await
    }
}

fn reply(status: u16, headers: &[(String, String)], body: &Bytes) -> Response<Body> {
    let response = Response::builder().status(status);
    let response =
        headers.iter().fold(response, |response, (name, value)| response.header(name, value));
    response.body(full(body.clone())).unwrap_or_else(|error| {
        plain(
            http::StatusCode::INTERNAL_SERVER_ERROR,
            format!("cannot inject this reply: {error}\n"),
        )
    })
}

fn plain(status: http::StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(full(text.into()));
    *response.status_mut() = status;
    response
}
