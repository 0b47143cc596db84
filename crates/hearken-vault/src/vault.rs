use std::{
    cmp::Reverse,
    ffi::OsString,
    fmt,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response};
use kube_client::{Client, client::Body};
use tokio::task::JoinSet;

use crate::{
    Error, ResponseBody, Source, Status,
    environment::Environment,
    generation::Shared,
    keeper::Keeper,
    limits::{LONGEST_WAIT, Timeouts},
    login::Reader,
    request,
};

/// Credentials that renew themselves, and the connections made with them.
///
/// Clones share everything. The vault owns its background tasks: they end, and a running plugin
/// is killed, when the last clone, client and open response are dropped.
///
/// After a 401 a request is sent once more, and a second 401 goes to the caller. Otherwise it is
/// sent again only when that is safe:
///
/// | Event | A read | A write, exec or port-forward |
/// |---|---|---|
/// | No connection can be opened | Fails | Fails, unsent |
/// | No response begins in time, or the connection breaks first | Sent again | Fails, and may have been applied |
/// | The server says that it did not start on the request | Sent again | Sent again |
/// | The response goes silent midway | Fails | Fails |
/// | 429 with `Retry-After` | Sent again after the delay | Sent again after the delay |
/// | 503 with `Retry-After` | Sent again after the delay | Goes to the caller |
///
/// Watches, followed logs, proxied responses, execs and port-forwards may stay silent once they
/// have begun.
///
/// Lists and watches get a 429 or 503 at once, so that their caller can report the delay. To get
/// the same for another request, send the header `Prefer: wait=0`.
#[derive(Clone)]
pub struct Vault(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    namespace: String,
    _keeper: JoinSet<()>,
}

impl Vault {
    /// Starts from [`Source::infer`] and the default deadlines.
    pub fn builder() -> VaultBuilder {
        VaultBuilder::default()
    }

    /// A client that always uses the current credentials.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as `kube::Client::new` does.
    pub fn client(&self) -> Client {
        Client::new(self.clone(), self.default_namespace())
    }

    /// The namespace that the first login named, or `default`.
    pub fn default_namespace(&self) -> &str {
        &self.0.namespace
    }

    /// Gives up on every open connection, for use when one is known to be dead.
    ///
    /// New requests get new connections, and open watches end at once, so that they resume there.
    /// Any other request that stays silent for a second fails, unless it is a read that still
    /// waits for its headers, which is replayed. Calls less than a second apart count as one.
    pub fn retire_connections(&self) {
        self.0.shared.retire_connections();
    }

    /// Asks for a login soon, as after a lasting 403. If that gives the same credentials, nothing
    /// changes. Hints cause at most one login in two seconds.
    pub fn relogin(&self) {
        self.0.shared.ledger.lock().refresh.hint();
        self.0.shared.wake_keeper.notify_one();
    }

    /// How the vault fares now. Cheap enough for every probe and scrape.
    pub fn status(&self) -> Status {
        self.0.shared.status()
    }
}

/// Only the path and query of a request's URI count: it always goes to the vault's server.
/// Dropping the future cancels the request, and never a login that others wait for.
impl tower::Service<Request<Body>> for Vault {
    type Response = Response<ResponseBody>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // kube buffers its service, so an error here would break every clone of the client.
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let owner = Arc::clone(&self.0);
        Box::pin(async move { request::send(&owner.shared, request).await })
    }
}

impl fmt::Debug for Vault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Vault").field(&self.status()).finish()
    }
}

/// The set-up of a [`Vault`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct VaultBuilder {
    sources: Vec<Source>,
    timeouts: Timeouts,
    environment: Environment,
}

impl VaultBuilder {
    /// Adds a source. With none, the vault uses [`Source::infer`].
    pub fn source(mut self, source: Source) -> Self {
        self.sources.push(source);
        self
    }

    /// Forgets the sources that were added so far, so that the next [`source`](Self::source)
    /// replaces them. A command-line option can override a program's own login in this way.
    pub fn without_sources(self) -> Self {
        Self { sources: Vec::new(), ..self }
    }

    /// The limit for opening a connection, proxy and TLS included. The default is 5 s.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.connect = limit.min(LONGEST_WAIT);
        self
    }

    /// The limit for a response's headers, and for a silence in a body that is not a stream. The
    /// default is 20 s. Lists and deletions of a collection get three times as long for headers,
    /// and writes twice as long.
    pub fn response_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.response = limit.min(LONGEST_WAIT);
        self
    }

    /// The limit for one login, after which a plugin is killed. The default is 30 s. Outside a pod
    /// a plugin gets 15 minutes, since it may be waiting for a person.
    ///
    /// The vault takes itself to be in a pod wherever `KUBERNETES_SERVICE_HOST` is set.
    pub fn login_timeout(mut self, limit: Duration) -> Self {
        self.timeouts.login = Some(limit.min(LONGEST_WAIT));
        self
    }

    /// Looks up `KUBECONFIG`, `HOME`, `KUBERNETES_SERVICE_*` and the proxy variables here, and not
    /// in the process's environment. Plugins still inherit the process's.
    pub fn environment<K, V>(mut self, variables: impl IntoIterator<Item = (K, V)>) -> Self
    where
        K: Into<String>,
        V: Into<OsString>,
    {
        self.environment = Environment::fixed(variables);
        self
    }

    /// Does the first login. The API server is not contacted before the first request.
    ///
    /// # Errors
    ///
    /// If no source gives credentials. The error names each source's cause.
    pub async fn connect(mut self) -> Result<Vault, Error> {
        if self.sources.is_empty() {
            self.sources.push(Source::infer());
        }
        self.sources.sort_by_key(|source| Reverse(source.priority));
        let names = unique_names(&self.sources);
        let reader = |source| Reader::new(source, self.environment.clone(), self.timeouts);
        let readers = self.sources.into_iter().map(reader).collect();
        let (keeper, namespace) = Keeper::start(readers, names, self.timeouts).await?;
        let shared = Arc::clone(&keeper.shared);
        let mut task = JoinSet::new();
        task.spawn(keeper.run());
        Ok(Vault(Arc::new(Owner { shared, namespace, _keeper: task })))
    }
}

/// Names become metric labels, so a second `login` is called `login-2`.
fn unique_names(sources: &[Source]) -> Vec<String> {
    let mut names = Vec::new();
    for source in sources {
        let (mut name, mut count) = (source.name.clone(), 1);
        while names.contains(&name) {
            count += 1;
            name = format!("{}-{count}", source.name);
        }
        names.push(name);
    }
    names
}
