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
