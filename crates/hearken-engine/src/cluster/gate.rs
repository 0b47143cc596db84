//! What every request passes on its way to the client: it is counted, and a write is fenced.

use std::sync::Arc;

use futures::{FutureExt as _, TryFutureExt as _, future::BoxFuture};
use hearken_supervisor::BoxError;
use kube_client::{Client, client::Body};

use crate::report::Metrics;

type Request = http::Request<Body>;
type Exchange<'a> = BoxFuture<'a, Result<http::Response<Body>, BoxError>>;

/// Whether this replica may write right now.
pub(crate) type Fence = Arc<dyn Fn() -> bool + Send + Sync>;

/// A way to the API server.
pub(crate) trait Transport: Sync {
    fn exchange(&self, request: Request) -> Exchange<'_>;
}

impl Transport for Client {
    fn exchange(&self, request: Request) -> Exchange<'_> {
        self.send(request).err_into().boxed()
    }
}

/// The engine's own writes use it directly: each [`Client`] costs a request two changes of task.
#[derive(Clone)]
pub(crate) struct Gate {
    inner: Client,
    metrics: Arc<Metrics>,
    fence: Option<Fence>,
}

impl Gate {
    /// Counts requests by verb and status.
    pub(crate) fn new(inner: Client, metrics: Arc<Metrics>) -> Self {
        Self { inner, metrics, fence: None }
    }

    /// Also refuses a write unless `fence` allows it at the moment that it is sent.
    pub(crate) fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// A client whose requests all pass here.
    pub(crate) fn client(&self) -> Client {
        let gate = Arc::new(self.clone());
        let service = tower::service_fn(move |request| {
            let gate = Arc::clone(&gate);
            async move { gate.exchange(request).await }
        });
        Client::new(service, self.inner.default_namespace())
    }
}

impl Transport for Gate {
    fn exchange(&self, request: Request) -> Exchange<'_> {
        Box::pin(async move {
            // An upgrade is a GET, but it runs a command or opens a port.
            let reads = request.method().is_safe() && !request.headers().contains_key("upgrade");
            if !reads && self.fence.as_ref().is_some_and(|allows| !allows()) {
                return Err("not sent: this replica no longer owns the object".into());
            }
            let verb = verb(&request);
            let response = self.inner.send(request).await;
            self.metrics.count_request(verb, response.as_ref().ok().map(|r| r.status().as_u16()));
            Ok(response?)
        })
    }
}

fn verb(request: &Request) -> &'static str {
    let mut query = request.uri().query().unwrap_or_default().split('&');
    match request.method().as_str() {
        "GET" if query.any(|pair| matches!(pair, "watch=true" | "watch=1")) => "watch",
        "GET" => "read",
        "POST" => "create",
        "PUT" => "update",
        "PATCH" => "patch",
        "DELETE" => "delete",
        _ => "other",
    }
}
