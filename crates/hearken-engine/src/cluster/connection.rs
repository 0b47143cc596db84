//! What every request passes on its way to the client: it is observed, and a write is fenced.

use std::sync::Arc;

use futures::{FutureExt as _, TryFutureExt as _, future::BoxFuture};
use http_body_util::BodyExt as _;
use kube_client::{Client, client::Body};

use crate::model::{BoxError, Redactor};

type Request = http::Request<Body>;
type Exchange<'a> = BoxFuture<'a, Result<http::Response<Body>, BoxError>>;

/// Whether this replica may write right now.
pub(crate) type Fence = Arc<dyn Fn() -> bool + Send + Sync>;

/// Hears of each request, in the task that made it: its verb, and its response if one came.
type Observer = Arc<dyn Fn(&'static str, Option<&http::Response<Body>>) + Send + Sync>;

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
pub(crate) struct Connection {
    inner: Client,
    observer: Observer,
    /// Is called, in the task that makes it, before each write through a [`client`](Self::client).
    before_write: fn(),
    fence: Option<Fence>,
}

impl Connection {
    pub(crate) fn new(
        inner: Client,
        before_write: fn(),
        observer: impl Fn(&'static str, Option<&http::Response<Body>>) + Send + Sync + 'static,
    ) -> Self {
        Self { inner, before_write, observer: Arc::new(observer), fence: None }
    }

    /// Also refuses a write unless `fence` allows it at the moment that it is sent.
    pub(crate) fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// A client whose requests all pass here. `redactor` learns the Secrets that it is sent.
    pub(crate) fn client(&self, redactor: Option<Redactor>) -> Client {
        let shared = Arc::new((self.clone(), redactor));
        let service = tower::service_fn(move |request: Request| {
            let shared = Arc::clone(&shared);
            async move {
                let (connection, redactor) = &*shared;
                if !request.method().is_safe() {
                    (connection.before_write)();
                }
                let has_secrets = is_for_secrets(&request) && verb(&request) != "watch";
                match redactor.as_ref().filter(|_| has_secrets) {
                    Some(redactor) => learn(connection.exchange(request).await?, redactor).await,
                    None => connection.exchange(request).await,
                }
            }
        });
        Client::new(service, self.inner.default_namespace())
    }
}

/// Whether the response will be one Secret, a list of them or a watch of them.
pub(crate) fn is_for_secrets(request: &Request) -> bool {
    let path = request.uri().path().strip_prefix("/api/v1/").unwrap_or_default();
    let parts = Vec::from_iter(path.split('/'));
    matches!(parts[..], ["secrets"] | ["namespaces", _, "secrets", ..])
}

async fn learn(
    response: http::Response<Body>,
    redactor: &Redactor,
) -> Result<http::Response<Body>, BoxError> {
    let (head, body) = response.into_parts();
    let body = body.collect().await?.to_bytes();
    let json = hearken_json::parse(&hearken_json::text(&body)).unwrap_or_default();
    for secret in json["items"].as_array().into_iter().flatten().chain([&json]) {
        redactor.learn(secret);
        Redactor::learn_in_call(|| secret.clone());
    }
    Ok(http::Response::from_parts(head, body.into()))
}

impl Transport for Connection {
    fn exchange(&self, request: Request) -> Exchange<'_> {
        Box::pin(async move {
            // An upgrade is a GET, but it runs a command or opens a port.
            let reads = request.method().is_safe() && !request.headers().contains_key("upgrade");
            if !reads && self.fence.as_ref().is_some_and(|allows| !allows()) {
                return Err("not sent: this replica no longer owns the object".into());
            }
            let verb = verb(&request);
            let response = self.inner.send(request).await;
            (self.observer)(verb, response.as_ref().ok());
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
