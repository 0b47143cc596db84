//! One login: from a [`Source`] to the headers and the route that requests need.
//!
//! Every source is first read into a `kube::Config`, which `resolve` then carries out. No error
//! from here quotes a file's content or a plugin's output.

mod decode;
mod document;
mod exec;
mod expiry;
mod files;
mod headers;
mod in_cluster;
mod kubeconfig;
mod oidc;
mod resolve;

use std::{panic::AssertUnwindSafe, path::PathBuf, time::Duration};

use futures::FutureExt;
use http::HeaderMap;
use jiff::Timestamp;
use kube_client::Config;
use tokio::time::{Instant, timeout_at};

#[cfg(fuzzing)]
pub use self::kubeconfig::fuzz_kubeconfig;
use self::{files::Files, kubeconfig::UserEntry};
use crate::{
    Credentials, Error, ErrorKind, Source,
    environment::Environment,
    error::chain,
    limits::{ATTENDED_LOGIN, LOGIN, Timeouts},
    source::Kind,
    transport::{Dialer, Proxy, Route},
};

/// What tells one generation from the next.
#[derive(PartialEq)]
pub(crate) struct Access {
    pub route: Route,
    /// Authorization, impersonation and the user's own.
    pub headers: HeaderMap,
}

pub(crate) struct Login {
    pub access: Access,
    pub dialer: Dialer,
    pub namespace: String,
    pub expires_at: Option<Timestamp>,
    /// Why the last good roots stand in for the CA file.
    pub stale_roots: Option<Error>,
}

/// A configuration, and where it came from.
struct Recipe {
    config: Config,
    expires_at: Option<Timestamp>,
    /// Used in place of `config.proxy_url`.
    proxy: Option<Proxy>,
    /// What an error puts before the name of a cluster's field, and of a user's.
    cluster_at: String,
    user_at: String,
    /// Where new OIDC tokens are saved.
    user_entry: Option<UserEntry>,
}

impl From<Credentials> for Recipe {
    fn from(Credentials { config, expires_at }: Credentials) -> Self {
        let (cluster_at, user_at) = Default::default();
        Self { config, expires_at, proxy: None, cluster_at, user_at, user_entry: None }
    }
}

/// A source, and what it remembers from one login to the next.
pub(crate) struct Reader {
    source: Source,
    env: Environment,
    timeouts: Timeouts,
    files: Files,
    costly: bool,
    /// What the login is waiting for, should it time out.
    waiting_for: String,
    last_good_roots: Option<(PathBuf, Vec<Vec<u8>>)>,
    had_user: bool,
    plugin: exec::Memory,
    oidc: oidc::Memory,
}

impl Reader {
    pub(crate) fn new(source: Source, env: Environment, timeouts: Timeouts) -> Self {
        Self {
            source,
            env,
            timeouts,
            files: Files::default(),
            costly: false,
            waiting_for: String::new(),
            last_good_roots: None,
            had_user: false,
            plugin: exec::Memory::default(),
            oidc: oidc::Memory::default(),
        }
    }

    /// Whether the last login went beyond reading files.
    pub(crate) fn is_costly(&self) -> bool {
        self.costly
    }

    /// Whether a file that the last login read, or looked for, has changed since.
    pub(crate) async fn files_changed(&self) -> bool {
        self.files.changed().await
    }

    /// `patience` shortens the limit, to leave time for another try.
    pub(crate) async fn log_in(
        &mut self,
        reuse: bool,
        patience: Option<Duration>,
    ) -> Result<Login, Error> {
        (self.files, self.costly) = (Files::default(), false);
        self.waiting_for = "reading the credential files".to_owned();
        let began = Instant::now();
        let mut limit = self.timeouts.login.unwrap_or(LOGIN).min(patience.unwrap_or(Duration::MAX));
        let recipe = bounded(began + limit, self.recipe()).await;
        let recipe = recipe.map_err(|end| self.failure(end, limit))??;
        // Outside a pod a plugin may be waiting for a person, and cutting it short undoes their work.
        if recipe.config.auth_info.exec.is_some() && self.timeouts.login.is_none() && !self.in_pod()
        {
            limit = ATTENDED_LOGIN;
        }
        let login = bounded(began + limit, self.resolve(recipe, reuse)).await;
        login.map_err(|end| self.failure(end, limit))?
    }

    fn failure(&self, end: Unfinished, limit: Duration) -> Error {
        let whom = &self.waiting_for;
        match end {
            Unfinished::Panicked => Error::login(format!("{whom} panicked")),
            Unfinished::TimedOut => {
                Error::new(ErrorKind::Timeout, format!("{whom} timed out after {limit:.1?}"))
            }
        }
    }

    fn ask(&mut self, whom: String) {
        (self.costly, self.waiting_for) = (true, whom);
    }

    async fn recipe(&mut self) -> Result<Recipe, Error> {
        match self.source.kind.clone() {
            Kind::Infer => self.infer().await,
            Kind::Kubeconfig(path) => self.kubeconfig(&[path]).await,
            Kind::Untrusted(bytes) => {
                let recipe = kubeconfig::read_untrusted(&bytes, self.source.context.as_deref())?;
                // It cannot change, so a server that keeps refusing does not have it parsed again.
                self.source.kind = Kind::Config(recipe.config.clone().into());
                Ok(recipe)
            }
            Kind::InCluster => self.in_cluster().await,
            Kind::Config(config) => Ok(Credentials::new((*config).clone()).into()),
            Kind::Login(login) => {
                self.ask("the login function".to_owned());
                let failed = |cause| Error::login(format!("the login function failed: {cause}"));
                login().await.map(Recipe::from).map_err(|error| failed(chain(&*error)))
            }
        }
    }

    async fn infer(&mut self) -> Result<Recipe, Error> {
        let named = self.env.get("KUBECONFIG").unwrap_or_default();
        let named: Vec<_> =
            std::env::split_paths(&named).filter(|path| !path.as_os_str().is_empty()).collect();
        if !named.is_empty() {
            return self.kubeconfig(&named).await;
        }
        let home = self.env.get("HOME").or_else(|| self.env.get("USERPROFILE"));
        let default = home.map(|home| PathBuf::from(home).join(".kube").join("config"));
        let in_pod = self.in_pod();
        if let Some(path) = default {
            // A pod's user often may not even look into the image's home directory.
            let exists = tokio::fs::try_exists(&path).await.unwrap_or(!in_pod);
            if exists || self.source.context.is_some() {
                return self.kubeconfig(&[path]).await;
            }
        }
        if !in_pod || self.source.context.is_some() {
            return Err(Error::config(
                "no kubeconfig found: KUBECONFIG is not set, ~/.kube/config does not exist, and \
                 this is not a pod; set KUBECONFIG to a kubeconfig file",
            ));
        }
        // A kubeconfig that appears later must not move a running program to another cluster.
        self.source.kind = Kind::InCluster;
        self.in_cluster().await
    }
}

enum Unfinished {
    Panicked,
    TimedOut,
}

async fn bounded<T>(deadline: Instant, step: impl Future<Output = T>) -> Result<T, Unfinished> {
    let result = timeout_at(deadline, AssertUnwindSafe(step).catch_unwind()).await;
    result.map_err(|_| Unfinished::TimedOut)?.map_err(|_| Unfinished::Panicked)
}
