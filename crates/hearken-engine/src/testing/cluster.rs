//! Another cluster, in memory.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use http::{Request, StatusCode, header::CONTENT_TYPE};
use kube_client::{Client, client::Body};

use super::server::{Server, refusal};
use crate::{
    cluster::Transport as _,
    model::{BoxError, Obstacle, Unavailable},
};

/// A cluster in memory, for [`TestContext::cluster`](crate::TestContext::cluster). Clones share it.
///
/// It gets, lists, creates, replaces, applies, merges into and deletes objects of any kind. It knows
/// no schema, and refuses watches, selectors and other sorts of patch.
#[derive(Clone, Default)]
pub struct TestCluster {
    server: Arc<Server>,
    is_down: Arc<AtomicBool>,
}

impl TestCluster {
    /// One that is empty.
    pub fn new() -> Self {
        Self::default()
    }

    /// A client in the namespace `default`. Call this inside a tokio runtime.
    pub fn client(&self) -> Client {
        let cluster = self.clone();
        Client::new(tower::service_fn(move |request| cluster.clone().serve(request)), "default")
    }

    /// Begins or ends an outage. During one, a handler that returns a request's error waits.
    pub fn set_reachable(&self, is_reachable: bool) {
        self.is_down.store(!is_reachable, Relaxed);
    }

    async fn serve(self, request: Request<Body>) -> Result<http::Response<Body>, BoxError> {
        if self.is_down.load(Relaxed) {
            let message = "the test's cluster is unreachable".to_owned();
            return Err(Unavailable { obstacle: Obstacle::Unreachable, message }.into());
        }
        let selects = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
            .any(|(name, value)| {
                name == "watch" || (name.ends_with("Selector") && !value.is_empty())
            });
        let patch = request.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        if selects || patch.is_some_and(|it| it.contains("json-patch") || it.contains("strategic"))
        {
            let message =
                "a `TestCluster` serves no watch, selector, JSON patch or strategic patch";
            return Ok(refusal(StatusCode::NOT_IMPLEMENTED, message));
        }
        self.server.exchange(request).await
    }
}

impl fmt::Debug for TestCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestCluster").finish_non_exhaustive()
    }
}
