//! Clients that do something to every request before they pass it on.

use std::sync::Arc;

use hearken_supervisor::BoxError;
use kube_client::{Client, client::Body};

use crate::report::Metrics;

type Request = http::Request<Body>;

/// Counts requests by verb and status.
pub(crate) fn counted(inner: Client, metrics: Arc<Metrics>) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let service = tower::service_fn(move |request: Request| {
        let (inner, metrics) = (inner.clone(), Arc::clone(&metrics));
        async move {
            let verb = verb(&request);
            let response = inner.send(request).await;
            metrics.count_request(verb, response.as_ref().ok().map(|r| r.status().as_u16()));
            response
        }
    });
    Client::new(service, namespace)
}

/// Refuses a write unless `holds` is true at the moment that it is sent.
pub(crate) fn fenced(inner: Client, holds: impl Fn() -> bool + Send + Sync + 'static) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let holds = Arc::new(holds);
    let service = tower::service_fn(move |request: Request| {
        let (inner, holds) = (inner.clone(), Arc::clone(&holds));
        async move {
            // An upgrade is a GET, but it runs a command or opens a port.
            let reads = request.method().is_safe() && !request.headers().contains_key("upgrade");
            if !reads && !holds() {
                return Err(BoxError::from("not sent: this replica no longer owns the object"));
            }
            Ok(inner.send(request).await?)
        }
    });
    Client::new(service, namespace)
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
