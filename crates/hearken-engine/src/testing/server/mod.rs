//! An API server in memory, for the requests that children and reads make, and for plain
//! requests to a test's other clusters.
//!
//! It knows no schema and no field managers, so the engine is never sure of a child and always
//! applies it. It ignores label selectors: the engine judges each child by its marks anyway.

mod store;

use futures::{FutureExt as _, future::BoxFuture};
use http::{Method, Request, Response, StatusCode, header::CONTENT_TYPE, request::Parts};
use kube_client::client::Body;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
pub(super) use store::Address;
use store::{Answer, Report, Store};

use crate::{
    cluster::Transport,
    model::{BoxError, Name, Type},
};

#[derive(Default)]
pub(super) struct Server(Mutex<Store>);

impl Server {
    pub(super) fn put(&self, address: Address, object: Value) {
        self.0.lock().put(address, object);
    }

    pub(super) fn remove(&self, address: &Address) -> Option<Value> {
        self.0.lock().remove(address)
    }

    pub(super) fn report(&self, address: Address, status: Report) {
        self.0.lock().report(address, status);
    }

    pub(super) fn all(&self, of: &Type) -> Vec<Value> {
        self.0.lock().list(&Address::new(of, Name::new(None, "")), None)
    }

    pub(super) fn types(&self) -> Vec<Type> {
        self.0.lock().types()
    }

    /// What has been deleted by request since the call began.
    pub(super) fn deleted(&self, of: &Type) -> Vec<Value> {
        let mut deleted = self.0.lock().deleted.clone();
        deleted.retain(|it| it["apiVersion"] == *of.api_version && it["kind"] == *of.kind);
        deleted
    }

    pub(super) fn begin_call(&self) {
        self.0.lock().deleted.clear();
    }

    /// What was deleted in the foreground goes now, so a cleanup waits once for each workload.
    pub(super) fn end_call(&self) {
        self.0.lock().collect_garbage();
    }

    fn answer(&self, head: &Parts, body: Value) -> Answer {
        let unknown = || (StatusCode::NOT_IMPLEMENTED, format!("a test cannot serve {}", head.uri));
        let address = address_of(head.uri.path()).ok_or_else(unknown)?;
        let parameter = |wanted: &str| {
            let mut all = form_urlencoded::parse(head.uri.query()?.as_bytes());
            all.find(|(name, _)| name == wanted).map(|(_, value)| value)
        };
        let is_apply = head.headers.get(CONTENT_TYPE).is_some_and(|it| it == APPLY);
        let mut store = self.0.lock();
        match (&head.method, parameter("dryRun").is_some()) {
            (&Method::GET, _) if !address.name.name().is_empty() => store.find(&address),
            (&Method::GET, _) => {
                let fields = parameter("fieldSelector");
                let name = fields.as_ref().and_then(|it| it.strip_prefix("metadata.name="));
                Ok(json!({ "items": store.list(&address, name) }))
            }
            (&Method::PATCH, dry_run) if is_apply => store.apply(address, body, dry_run),
            (&Method::PATCH, false) => store.merge(address, &body),
            (&Method::DELETE, _) => {
                store.delete(&address, body["propagationPolicy"] == "Foreground")
            }
            // The engine asks only whether the object is valid.
            (&Method::POST, true) => Ok(body),
            (&Method::POST, false) => store.create(address, body),
            (&Method::PUT, false) => store.replace(address, body),
            _ => Err(unknown()),
        }
    }
}

const APPLY: &str = "application/apply-patch+yaml";

impl Transport for Server {
    fn exchange(&self, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, BoxError>> {
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            let body = if body.is_empty() { Value::Null } else { hearken_json::from_slice(&body)? };
            Ok(match self.answer(&head, body) {
                Ok(answer) => Response::new(answer.to_string().into_bytes().into()),
                Err((code, message)) => refusal(code, &message),
            })
        }
        .boxed()
    }
}

pub(super) fn refusal(code: StatusCode, message: &str) -> Response<Body> {
    let status = json!({ "status": "Failure", "code": code.as_u16(), "message": message });
    let mut response = Response::new(status.to_string().into_bytes().into());
    *response.status_mut() = code;
    response
}

/// A list's has an empty name.
fn address_of(path: &str) -> Option<Address> {
    let segments = Vec::from_iter(path.split('/'));
    let (api_version, rest) = match &segments[..] {
        ["", "api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["", "apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return None,
    };
    let (namespace, rest) = match rest {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
        _ => (None, rest),
    };
    let name = percent_decode_str(rest.get(1).unwrap_or(&"")).decode_utf8().ok()?;
    let plural = (*rest.first()?).to_owned();
    Some(Address { api_version, plural, name: Name::new(namespace, &name) })
}
