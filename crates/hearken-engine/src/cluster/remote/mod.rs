//! The way to another cluster. Its server is a stranger's, so nothing that it sends is trusted.

mod footprint;
mod response;
mod share;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::StatusCode;
use http_body_util::{BodyExt as _, Limited};
use kube_client::{Client, client::Body};
pub(crate) use response::{ResponseBody, Streaming, read_whole, stream};
use serde_json::Value;
pub(crate) use share::{Claim, Pool, Share};

use super::Connection;
use crate::model::{BoxError, Obstacle, with_causes};

/// Longer than the vault takes to give up on a connection, whose error says more.
const PROBE_DEADLINE: Duration = Duration::from_secs(6);
const PROBE_BYTES: usize = 64 << 10;

/// Makes a [`Remote`] of a name for the log and a kubeconfig.
pub(crate) type Connector =
    Box<dyn Fn(String, Vec<u8>) -> BoxFuture<'static, Result<Remote, BoxError>> + Send + Sync>;

/// One kubeconfig's client. Dropping it ends that client's tasks and connections.
pub(crate) struct Remote {
    /// Nothing observes it, so the server's refusals and warnings never count as our own cluster's.
    pub(crate) connection: Connection,
    client: Client,
    drop_connections: Box<dyn Fn() + Send + Sync>,
}

impl Remote {
    pub(crate) fn new(client: Client, drop_connections: impl Fn() + Send + Sync + 'static) -> Self {
        let connection = Connection::new(client.clone(), || {}, |_, _| {});
        Self { connection, client, drop_connections: Box::new(drop_connections) }
    }

    pub(crate) fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(crate) fn is(self: &Arc<Self>, other: Option<&Arc<Self>>) -> bool {
        other.is_some_and(|other| Arc::ptr_eq(self, other))
    }

    /// Checks that an API server answers, takes the credentials and reaches its storage. After
    /// a failure, the next request gets a new connection.
    pub(crate) async fn probe(&self) -> Result<(), (Obstacle, String)> {
        let late = |_| Err((Obstacle::Unreachable, format!("no answer in {PROBE_DEADLINE:?}")));
        let verdict = tokio::time::timeout(PROBE_DEADLINE, self.ask()).await.unwrap_or_else(late);
        if matches!(verdict, Err((Obstacle::Unreachable, _))) {
            (self.drop_connections)();
        }
        verdict
    }

    async fn ask(&self) -> Result<(), (Obstacle, String)> {
        let unreachable = |cause: String| (Obstacle::Unreachable, cause);
        let (status, body) = self.get("/version").await.map_err(unreachable)?;
        let json: Value = hearken_json::from_slice(&body).unwrap_or_default();
        match status {
            StatusCode::OK if json["gitVersion"].is_string() => {}
            // Some clusters take this path away from everybody.
            StatusCode::FORBIDDEN if json["kind"] == "Status" => {}
            StatusCode::UNAUTHORIZED => return Err((Obstacle::Unauthorized, status.to_string())),
            // Or a kubeconfig could have handlers talk to any service that the operator can reach.
            StatusCode::OK => return Err(unreachable("it is no Kubernetes API server".to_owned())),
            _ => return Err(unreachable(format!("it answers {status}"))),
        }
        // A server that fails any other of its checks may well serve what handlers ask for.
        let (_, checks) = self.get("/readyz").await.map_err(unreachable)?;
        match hearken_json::text(&checks).contains("[-]etcd failed") {
            true => Err(unreachable("its API server cannot reach etcd".to_owned())),
            false => Ok(()),
        }
    }

    async fn get(&self, path: &str) -> Result<(StatusCode, Bytes), String> {
        let exchange = async {
            let request = http::Request::get(path).header("prefer", "wait=0").body(Body::empty())?;
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok((head.status, Limited::new(body, PROBE_BYTES).collect().await?.to_bytes()))
        };
        exchange.await.map_err(|error: BoxError| match error.downcast_ref() {
            Some(kube_client::Error::Service(cause)) => with_causes(&**cause),
            _ => with_causes(&*error),
        })
    }
}
