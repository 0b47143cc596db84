//! One HTTP request, from its body to the verdict.

use std::{
    any::Any,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    Extensions, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{CONNECTION, CONTENT_TYPE},
};
use http_body_util::{BodyExt as _, Full};
use hyper::body::{Body as _, Incoming};
use kube_client::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};
use tracing::Instrument as _;

use super::{activity::Activity, namespaces::Namespaces};
use crate::{
    Denial, Scope, Webhooks,
    conversion::Converter,
    handler::{Envelope, Hook, Posted, Surroundings},
    phase::Phase,
};

/// A handler is cancelled this long before its caller gives up, so that the denial arrives.
const MARGIN: Duration = Duration::from_millis(500);
/// Each body may be this large on its own, so large ones cannot starve the usual ones.
const UNPOOLED_BYTES: usize = 128 * 1024;
/// Beyond that, all bodies share the room of this many of the largest.
const POOLED_BODIES: usize = 8;
/// How long the API server waits for a conversion.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(30);

type Refusal = (StatusCode, String);

pub(super) struct Routes {
    hooks: HashMap<String, Arc<Hook>>,
    converter: Option<Converter>,
    namespaces: Namespaces,
    state: Arc<Extensions>,
    max_body_bytes: usize,
    pool: Semaphore,
    stopping: AtomicBool,
}

impl Routes {
    pub(super) fn new(webhooks: &Webhooks, scope: Scope, client: Client) -> Self {
        let mut state = webhooks.state.clone();
        state.get_or_insert(client.clone());
        let hooks = webhooks.hooks.iter().map(|hook| (hook.spec.path(), Arc::new(hook.clone())));
        Self {
            hooks: hooks.collect(),
            converter: Converter::new(&webhooks.conversions),
            namespaces: Namespaces::new(scope, client),
            state: Arc::new(state),
            max_body_bytes: webhooks.max_body_bytes,
            pool: Semaphore::new(
                (POOLED_BODIES * webhooks.max_body_bytes).min(Semaphore::MAX_PERMITS),
            ),
            stopping: AtomicBool::new(false),
        }
    }

    /// Makes each further answer the last on its connection, which moves callers to other replicas.
    pub(super) fn stop_keeping_alive(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        activity: &Mutex<Activity>,
        peer: Option<Arc<[u8]>>,
    ) -> Response<Full<Bytes>> {
        let path = request.uri().path();
        let is_admission = Phase::ALL.iter().any(|it| path.split('/').nth(1) == Some(it.verb()));
        let answer = match &self.converter {
            // Under any other path, since a CRD that was written by hand may name one.
            Some(converter) if !is_admission => self.convert(converter, request, activity).await,
            _ => self.review(request, activity, peer).await,
        };
        let (status, kind, body) = match answer {
            Ok(review) => (StatusCode::OK, "application/json", review.to_string()),
            Err((status, cause)) => {
                tracing::debug!(%status, ?cause, "refused a webhook request");
                (status, "text/plain; charset=utf-8", cause)
            }
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        if status != StatusCode::OK || self.stopping.load(Ordering::Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn convert(
        &self,
        converter: &Converter,
        request: Request<Incoming>,
        activity: &Mutex<Activity>,
    ) -> Result<Value, Refusal> {
        if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a ConversionReview is posted".into()));
        }
        let (body, _room) = self.receive(request.into_body(), CONVERSION_TIMEOUT).await?;
        let answer = converter.answer(&body);
        *activity.lock() = Activity::Idle(Instant::now());
        let malformed = "the body is not a ConversionReview request";
        answer.ok_or_else(|| (StatusCode::BAD_REQUEST, malformed.into()))
    }

    async fn review(
        &self,
        request: Request<Incoming>,
        activity: &Mutex<Activity>,
        peer: Option<Arc<[u8]>>,
    ) -> Result<Value, Refusal> {
        let (head, body) = request.into_parts();
        let Some(hook) = self.hooks.get(head.uri.path()) else {
            return Err((StatusCode::NOT_FOUND, "this replica has no handler at this path".into()));
        };
        if head.method != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "an AdmissionReview is posted".into()));
        }
        let patience = callers_timeout(&head.uri).unwrap_or(Duration::MAX).min(hook.spec.timeout);
        let limit = patience.saturating_sub(MARGIN);
        let deadline = Instant::now() + limit;
        let (body, _room) = self.receive(body, limit).await?;
        let Envelope { api_version, request } = Envelope::read(&body).map_err(|place| {
            (
                StatusCode::BAD_REQUEST,
                format!("the body is not an AdmissionReview request ({place})"),
            )
        })?;
        drop(body);

        let mut response = json!({ "uid": request.uid });
        let (state, warnings) = (Arc::clone(&self.state), Arc::default());
        let around =
            Surroundings { headers: head.headers, peer, state, warnings: Arc::clone(&warnings) };
        *activity.lock() = Activity::Handling;
        let verdict = match self.namespaces.serve(&hook.spec, &request).await {
            true => call(Arc::clone(hook), request, around, deadline, limit).await,
            false => Ok(json_patch::Patch::default()),
        };
        *activity.lock() = Activity::Idle(Instant::now());

        response["allowed"] = verdict.is_ok().into();
        response["warnings"] = json!(*warnings.lock());
        match verdict {
            Ok(patch) if patch.0.is_empty() => {}
            Ok(patch) => {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
            }
            Err(denial) => {
                response["status"] = json!({ "code": denial.code(), "message": denial.message() });
            }
        }
        Ok(json!({ "apiVersion": api_version, "kind": "AdmissionReview", "response": response }))
    }

    /// Returns the body, and its share of the pool.
    async fn receive(
        &self,
        body: Incoming,
        limit: Duration,
    ) -> Result<(Vec<u8>, Vec<SemaphorePermit<'_>>), Refusal> {
        timeout(limit, self.read(body)).await.map_err(|_| {
            (StatusCode::REQUEST_TIMEOUT, format!("the body did not arrive within {limit:?}"))
        })?
    }

    async fn read(
        &self,
        mut body: Incoming,
    ) -> Result<(Vec<u8>, Vec<SemaphorePermit<'_>>), Refusal> {
        let limit = self.max_body_bytes;
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes"));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let (mut bytes, mut room) = (Vec::new(), Vec::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > limit {
                return Err(too_large());
            }
            while bytes.len() + data.len() > (room.len() + 1) * UNPOOLED_BYTES {
                room.push(self.pool.try_acquire_many(UNPOOLED_BYTES as u32).map_err(|_| {
                    (StatusCode::SERVICE_UNAVAILABLE, "too many large requests at once".to_owned())
                })?);
            }
            bytes.extend_from_slice(data);
        }
        Ok((bytes, room))
    }
}

/// The API server says how long it waits, in whole seconds: `?timeout=10s`.
fn callers_timeout(uri: &Uri) -> Option<Duration> {
    let value = uri.query()?.split('&').find_map(|pair| pair.strip_prefix("timeout="))?;
    Some(Duration::from_secs(value.strip_suffix('s')?.parse().ok().filter(|&seconds| seconds > 0)?))
}

/// Runs the handler in a task of its own, which contains its panic.
async fn call(
    hook: Arc<Hook>,
    request: Posted,
    around: Surroundings,
    deadline: Instant,
    limit: Duration,
) -> Result<json_patch::Patch, Denial> {
    let span = tracing::info_span!("webhook", handler = %hook.spec.path(), uid = ?request.uid);
    let judge = async move { hook.judge(request, around).await };
    let mut task = JoinSet::new();
    task.spawn(judge.instrument(span.clone()));
    let result = timeout_at(deadline, task.join_next()).await.ok().flatten();
    // Messages are not logged: they may quote the object.
    let _entered = span.enter();
    match result {
        Some(Ok(verdict)) => {
            tracing::debug!(denied = verdict.as_ref().err().map(Denial::code), "reviewed");
            verdict
        }
        Some(Err(error)) => {
            tracing::error!("the handler panicked, so the request is denied");
            let payload = error.try_into_panic().ok();
            let text = payload.as_deref().and_then(panic_text).unwrap_or("no message");
            Err(Denial::internal(format!("the handler panicked: {text}")))
        }
        None => {
            tracing::warn!(?limit, "the handler timed out, so the request is denied");
            Err(Denial::internal(format!("the handler did not finish within {limit:?}")))
        }
    }
}

fn panic_text(payload: &(dyn Any + Send)) -> Option<&str> {
    payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied())
}
