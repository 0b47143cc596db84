//! One request, from the caller to the response's headers, with its replays.

mod body;
mod shape;
mod trace;

use std::{error::Error as _, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Uri, header, request::Parts};
use http_body_util::Full;
use hyper_util::client::legacy;
use jiff::Timestamp;
use kube_client::client::Body;
use tokio::time::{sleep, timeout};
use tracing::{Instrument as _, Span};

use self::shape::{Form, Shape};
pub use self::{body::ResponseBody, trace::set_trace_propagator};
use crate::{
    Error, ErrorKind,
    error::chain,
    generation::{Generation, Shared},
    limits::{COLLECTION_FACTOR, GRACE, REPLAYS, RETRY_JITTER, THROTTLED_RETRIES, WRITE_FACTOR},
    transport::Lease,
};

const USER_AGENT: &str = concat!("hearken/", env!("CARGO_PKG_VERSION"));

pub(crate) async fn send(
    shared: &Shared,
    request: Request<Body>,
) -> Result<Response<ResponseBody>, Error> {
    let call = Call::new(request, shared.timeouts.response).await?;
    let (mut attempts, mut replays, mut throttled) = (0, 0, 0);
    let (mut logged_in, mut timed_out) = (false, false);
    loop {
        let generation = shared.current();
        let serial = generation.serial;
        let span = trace::span(&call.head, &generation.access.route.server, attempts);
        let result = call.attempt(generation, &span).instrument(span.clone()).await;
        trace::conclude(span, result.as_ref().map(Response::status).map_err(|it| &it.error));
        attempts += 1;
        let response = match result {
            Ok(response) => response,
            Err(Failure { error, replayable }) => {
                let late = error.kind() == ErrorKind::Timeout;
                if !replayable || replays == REPLAYS || (late && timed_out) {
                    return Err(error);
                }
                tracing::debug!(%error, "replaying on a new connection");
                replays += 1;
                timed_out |= late;
                continue;
            }
        };
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED {
            // Authentication comes before all else, so even a write has done nothing yet.
            if !logged_in && shared.log_in_after(serial).await {
                logged_in = true;
                continue;
            }
            shared.still_rejected(serial);
        } else if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS {
            shared.accepted(serial);
        }
        match call.shape.retry_after(status, response.headers(), Timestamp::now()) {
            Some(delay) if throttled < THROTTLED_RETRIES => {
                drop(response);
                throttled += 1;
                tracing::debug!(%status, ?delay, "retrying after the delay that the server asks for");
                sleep(delay + RETRY_JITTER.mul_f64(fastrand::f64())).await;
            }
            _ => return Ok(response),
        }
    }
}

struct Failure {
    error: Error,
    /// Sending it again is safe, and may help.
    replayable: bool,
}

/// A request in a form that can be sent more than once.
struct Call {
    head: Parts,
    body: Bytes,
    shape: Shape,
    patience: Duration,
}

impl Call {
    async fn new(request: Request<Body>, patience: Duration) -> Result<Self, Error> {
        let (head, body) = request.into_parts();
        let Ok(Ok(body)) = timeout(patience, body.collect_bytes()).await else {
            return Err(Error::new(ErrorKind::Connect, "cannot read the request's own body"));
        };
        Ok(Self { shape: Shape::of(&head), head, body, patience })
    }

    async fn attempt(
        &self,
        generation: Arc<Generation>,
        span: &Span,
    ) -> Result<Response<ResponseBody>, Failure> {
        let unsent = |error| Failure { error, replayable: false };
        let mut request = self.addressed(&generation).map_err(unsent)?;
        trace::propagate(span, request.headers_mut());
        let lease = match self.shape.form {
            Form::Upgrade => generation.pool.lease_for_upgrade(),
            _ => generation.pool.lease(),
        };
        // A slow request must not keep a retired generation's other connections open.
        drop(generation);
        let client = tokio::select! {
            biased;
            () = lease.condemned().cancelled() => {
                let error = self.error(ErrorKind::Connect, "the connection was retired as it opened");
                return Err(Failure { error, replayable: true });
            }
            client = lease.client() => client.map_err(unsent)?,
        };
        let patience = match self.shape.form {
            Form::Collection => self.patience * COLLECTION_FACTOR,
            Form::Single if !self.shape.read => self.patience * WRITE_FACTOR,
            _ => self.patience,
        };
        let response = tokio::select! {
            biased;
            result = client.request(request) => result.map_err(|error| {
                lease.withdraw();
                self.broken(&error)
            })?,
            () = self.retired(&lease) => {
                return Err(self.in_doubt(ErrorKind::Interrupted, "the connection was retired"));
            }
            () = sleep(patience) => {
                lease.abandon();
                let cause = format!("timed out after {patience:?} without a response");
                return Err(self.in_doubt(ErrorKind::Timeout, &cause));
            }
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let _ = timeout(patience, lease.handed_over()).await;
        }
        // An error's body is short, whatever was asked for.
        let form = if response.status().is_success() { self.shape.form } else { Form::Single };
        Ok(response.map(|body| ResponseBody::new(body, lease, form, self.patience)))
    }

    async fn retired(&self, lease: &Lease) {
        if self.shape.form == Form::Watch {
            lease.moved().cancelled().await;
        } else {
            lease.condemned().cancelled().await;
            sleep(GRACE).await;
        }
    }

    fn addressed(&self, generation: &Generation) -> Result<Request<Full<Bytes>>, Error> {
        let mut head = self.head.clone();
        let server = &generation.access.route.server;
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut uri = server.clone().into_parts();
        uri.path_and_query =
            format!("{}{target}", server.path().trim_end_matches('/')).parse().ok();
        head.uri = Uri::from_parts(uri)
            .map_err(|_| self.error(ErrorKind::Connect, "the URL is malformed or too long"))?;
        head.version = http::Version::HTTP_11;
        head.headers.extend(generation.access.headers.clone());
        head.headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        Ok(Request::from_parts(head, Full::new(self.body.clone())))
    }

    fn broken(&self, error: &legacy::Error) -> Failure {
        let causes = || std::iter::successors(error.source(), |&cause| cause.source());
        if let Some(dial) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
            return Failure { error: dial.clone(), replayable: false };
        }
        // The server's word that it has not begun on the request (RFC 9113, section 8.7).
        let refused = causes().filter_map(|cause| cause.downcast_ref::<h2::Error>()).any(|h2| {
            h2.is_remote()
                && (h2.reason() == Some(h2::Reason::REFUSED_STREAM)
                    || (h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR)))
        });
        let cause = format!("the connection failed: {}", chain(error.source().unwrap_or(error)));
        if refused || error.is_connect() {
            return Failure { error: self.error(ErrorKind::Connect, &cause), replayable: true };
        }
        self.in_doubt(ErrorKind::Interrupted, &cause)
    }

    /// The request may have reached the server.
    fn in_doubt(&self, kind: ErrorKind, cause: &str) -> Failure {
        let warning = if self.shape.read { "" } else { "; the request may have been applied" };
        Failure {
            error: self.error(kind, &format!("{cause}{warning}")),
            replayable: self.shape.read,
        }
    }

    fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        // Without the query, which for an exec holds the command line.
        Error::new(kind, format!("{} {}: {cause}", self.head.method, self.head.uri.path()))
    }
}
