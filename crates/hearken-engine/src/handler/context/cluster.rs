//! A client for another cluster, from a kubeconfig in a Secret.

use std::fmt;

use futures::{FutureExt as _, future::BoxFuture};
use kube_client::Client;

use super::Context;
use crate::model::{ClusterSecret, Error, Result};

/// What a handler is told that asks for a cluster without having said that it would.
pub(crate) const UNDECLARED_CLUSTERS: &str =
    "cannot use another cluster: add `.uses_clusters()` to the handler";

impl Context {
    /// A client for the cluster whose kubeconfig is in this Secret, in the object's namespace. The
    /// handler must declare [`uses_clusters`](crate::Handler::uses_clusters).
    ///
    /// Calls that name one Secret share their connections. The client follows changes to the Secret
    /// for as long as it is held, and refuses to write once another replica may own the object. A
    /// reconciler is woken when the Secret appears, changes or goes, and when the cluster is back.
    ///
    /// ```
    /// use hearken_engine::{Context, Result};
    ///
    /// async fn version(cx: &Context) -> Result<String> {
    ///     let client = cx.cluster("prod-kubeconfig").await?;
    ///     Ok(client.apiserver_version().await?.git_version)
    /// }
    /// ```
    pub fn cluster<'a>(&'a self, secret: &'a str) -> Cluster<'a> {
        Cluster { cx: self, secret, namespace: None, key: None }
    }
}

/// Another cluster, from [`Context::cluster`]. Awaiting it gives a [`Client`].
///
/// - **It is shared.** Calls that name the same Secret and key use the same connections. Two
///   Secrets never do.
/// - **It follows the Secret,** even while a daemon holds it for days. After a change, new requests
///   use the new kubeconfig, and open watches end so that they resume on it. Only the default
///   namespace stays as it was.
/// - **It closes.** The connections close when the Secret goes. They also close once no client has
///   been held, and no object has waited, for `Settings::cluster_idle`. The next call opens them
///   again.
/// - **It hides Secrets.** Values that it reads or watches are removed from errors and Events about
///   the object whose handler read them. Text about other objects is left as it is.
///
/// No request of a handler is sent until the server has answered `/version` as an API server does.
/// Argo CD's `namespaces` and `project` restrict nothing here. Raw event handlers cannot use
/// clusters, since they are never retried.
///
/// | Limit | Value |
/// |---|---|
/// | A kubeconfig | 1 MiB. With its YAML aliases expanded: 20,000 values, 2 MiB of text and 64 levels |
/// | Responses that are being received | 128 MiB for one cluster, by an estimate of their size once decoded. That is at most 32 MiB of text, so read long lists in pages. A watch or a followed log counts one line at a time |
/// | The same, while other clusters send much too | All share 256 MiB, but each may always have 8 MiB |
/// | Secrets in one response, or in one line of a watch | 10,000 values, and 8 MiB of them as base64. More is an error, so read long lists in pages |
/// | A refusal from the server | Only a `Status` of up to 8 KiB is passed on. Any other is told by its code alone |
/// | The error of a call that has used a cluster | 8 KiB. A longer one is not shown |
/// | Calls under way for one cluster | 256, and fewer while other clusters are slow too, but at least 4. That is 8 for each worker, or a quarter of `slow_workers` if that is less |
/// | How long such a call keeps its worker | 100 ms. It then moves to the slow pool |
/// | The time for a server to answer a check | 6 s. One that has been working gets a second try |
/// | Between checks of an unavailable cluster | 2 s |
/// | `Settings::cluster_idle` | 2 minutes by default |
///
/// Each open cluster also costs one watch of its Secret. Outside a reconciler, each `cx.cluster`
/// reads the Secret once.
///
/// # Errors
/// [`Error::waiting`] while the Secret is missing, its kubeconfig is refused, or the cluster is
/// unreachable, rejects the credentials or has too many calls. A handler that returns such an error
/// from one of the client's requests waits too.
#[must_use = "nothing happens until it is awaited"]
pub struct Cluster<'a> {
    cx: &'a Context,
    secret: &'a str,
    namespace: Option<&'a str>,
    key: Option<&'a str>,
}

impl<'a> Cluster<'a> {
    /// Takes the kubeconfig from this key. By default it is the first of `value`, `value.yaml`,
    /// `kubeconfig` and `config`, or else the only key. A cluster Secret of Argo CD needs none.
    pub fn key(self, key: impl Into<Option<&'a str>>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// Reads the Secret in this namespace. Whoever chooses it can use any cluster that the operator
    /// has a Secret for, so do not take it from a tenant's object.
    pub fn in_namespace(self, namespace: &'a str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }
}

impl<'a> IntoFuture for Cluster<'a> {
    type Output = Result<Client>;
    type IntoFuture = BoxFuture<'a, Result<Client>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { cx, secret, namespace, key } = self;
        async move {
            let namespace = namespace.or(cx.object().namespace()).or(cx.0.host.assumed_namespace());
            let secret = namespace
                .ok_or_else(|| "this object has no namespace, so add `in_namespace`".to_owned())
                .and_then(|namespace| ClusterSecret::new(namespace, secret, key))
                .map_err(|mistake| Error::from(format!("cannot use a cluster: {mistake}")))?;
            cx.0.host.cluster(secret).await
        }
        .boxed()
    }
}

impl fmt::Debug for Cluster<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("secret", &self.secret).finish_non_exhaustive()
    }
}
