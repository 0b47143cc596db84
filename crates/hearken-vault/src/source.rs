use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;
use kube_client::Config;

use crate::BoxError;

const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

type LoginFn = dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync;

/// Where credentials come from. The vault reads its source again at every login.
///
/// ```
/// use hearken_vault::{BoxError, Credentials, Source};
///
/// # async fn ask_the_broker() -> Result<String, BoxError> { Ok(String::new()) }
/// let broker = Source::login(|| async {
///     let config = kube::Config::new("https://cluster.example.com".parse()?);
///     Ok(Credentials::new(config).token(ask_the_broker().await?))
/// });
/// let sources = [broker.priority(10), Source::kubeconfig("spare.yaml").context("staging")];
/// ```
///
/// Of several sources, the vault moves on to the next when credentials are rejected twice, or
/// expire and cannot be renewed. It goes back when the preferred source recovers.
///
/// As in kubectl, `tokenFile` comes before `token`. Either one, or a client certificate, comes
/// before a plugin. If the context names a missing user, the vault warns and connects without
/// credentials. `proxy-url` (http, https or socks5), `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`
/// apply, except to `in_cluster`. Unlike kubectl, the vault does not read `kuberc`, and never asks
/// for compressed responses.
///
/// A client key must be unencrypted PEM: PKCS #1, PKCS #8 or SEC 1. It may be Ed25519, ECDSA
/// (P-256, P-384 or P-521) or RSA (2048, 3072 or 4096 bits). It may share a file with its
/// certificate and chain.
///
/// The *bundle* is the list of CA certificates that you trust. The server's certificate must lead
/// to an unexpired CA in it, or be in it itself. Without a bundle, the system's roots apply.
///
/// The cryptography comes from ring, unless your program installs another rustls provider before
/// the first login. A provider in FIPS mode is used alone, so it may lack P-521 and ECDSA with
/// SHA-512.
///
/// An exec plugin may use `client.authentication.k8s.io/v1` or `v1beta1`. You see its standard
/// error. In a terminal it can also ask you questions, unless its `interactiveMode` is `Never`.
/// Without a terminal, `Always` is an error. The cluster information that it gets has no
/// `disable-compression`, and only the bundle's usable certificates.
///
/// The `oidc` auth provider works, and other auth providers are refused. The vault saves refreshed
/// tokens to your kubeconfig, so that kubectl keeps working too. The file keeps its owner and
/// permissions. It also keeps its comments, unless a token is a YAML alias or is folded over lines.
///
/// If the file is locked or read-only, the vault warns and uses the tokens from memory. It tries to
/// save them again at each login.
#[derive(Clone)]
#[must_use]
pub struct Source {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) priority: i32,
    pub(crate) context: Option<String>,
    pub(crate) service_account_dir: PathBuf,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Infer,
    Kubeconfig(PathBuf),
    Untrusted(Arc<[u8]>),
    InCluster,
    Config(Arc<Config>),
    Login(Arc<LoginFn>),
}

impl Source {
    fn new(name: &str, kind: Kind) -> Self {
        let service_account_dir = SERVICE_ACCOUNT_DIR.into();
        Self { kind, name: name.to_owned(), priority: 0, context: None, service_account_dir }
    }

    /// The files in `KUBECONFIG`, merged as kubectl merges them; else `~/.kube/config`; else the
    /// pod's service account. A broken kubeconfig is an error, and never a reason to try the next.
    pub fn infer() -> Self {
        Self::new("inferred", Kind::Infer)
    }

    /// One kubeconfig file.
    pub fn kubeconfig(path: impl Into<PathBuf>) -> Self {
        Self::new("kubeconfig", Kind::Kubeconfig(path.into()))
    }

    /// The text of a kubeconfig that somebody else has written, such as a tenant.
    ///
    /// It must have an https server and inline credentials. Every other field is refused, so it can
    /// run no plugin, read no file and name no proxy. No variable of the environment gives it a
    /// server, a proxy or credentials, and no error quotes one of its values.
    pub fn untrusted(kubeconfig: impl AsRef<[u8]>) -> Self {
        Self::new("untrusted", Kind::Untrusted(kubeconfig.as_ref().into()))
    }

    /// The pod's service account.
    pub fn in_cluster() -> Self {
        Self::new("in-cluster", Kind::InCluster)
    }

    /// A configuration built elsewhere. The token, certificate and CA files that it names are
    /// followed, and its plugin is run. Its timeouts and `default_retry` give way to the vault's.
    pub fn config(config: Config) -> Self {
        Self::new("config", Kind::Config(Arc::new(config)))
    }

    /// Your own function, which returns a `kube::Config` or [`Credentials`].
    ///
    /// Calls never overlap. One that passes the login timeout is dropped, and a panic counts as a
    /// failure. The error's text is logged, so keep secrets out of it.
    pub fn login<F, Fut, C>(login: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<C, BoxError>> + Send + 'static,
        C: Into<Credentials>,
    {
        let erased = move || -> BoxFuture<'static, _> {
            let call = login();
            Box::pin(async move { call.await.map(Into::into) })
        };
        Self::new("login", Kind::Login(Arc::new(erased)))
    }

    /// The kubeconfig context to use. The default is the one that is current at the first login:
    /// a later `kubectl config use-context` does not move a running program to another cluster.
    pub fn context(mut self, name: impl Into<String>) -> Self {
        self.context = Some(name.into());
        self
    }

    /// Where the service account's `token`, `ca.crt` and `namespace` are mounted, if not in the
    /// usual place.
    pub fn service_account_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.service_account_dir = dir.into();
        self
    }

    /// Higher goes first; the default is 0. Among equals, the source added first goes first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// What logs and [`Status`](crate::Status) call this source.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }
}

impl Default for Source {
    fn default() -> Self {
        Self::infer()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source")
            .field("name", &self.name)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}

/// What a login function returns: a server, a way to authenticate, and perhaps an expiry.
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    pub(crate) config: Config,
    pub(crate) expires_at: Option<Timestamp>,
}

impl Credentials {
    /// Credentials that last until their certificate or JWT expires, or the server rejects them.
    pub fn new(config: Config) -> Self {
        Self { config, expires_at: None }
    }

    /// Authenticates with this bearer token, in place of any token in the configuration.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.config.auth_info.token = Some(token.into().into());
        self.config.auth_info.token_file = None;
        self
    }

    /// The vault logs in again halfway to this time, or just before it if the function has a cache.
    pub fn expires_at(mut self, time: Timestamp) -> Self {
        self.expires_at = Some(time);
        self
    }

    /// As [`expires_at`](Self::expires_at), counted from now.
    pub fn expires_in(self, lifetime: Duration) -> Self {
        self.expires_at(Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX))
    }
}

impl From<Config> for Credentials {
    fn from(config: Config) -> Self {
        Self::new(config)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("expires_at", &self.expires_at).finish_non_exhaustive()
    }
}
