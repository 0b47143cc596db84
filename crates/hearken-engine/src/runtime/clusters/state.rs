//! One cluster: the client that its Secret now gives, and what the last probe has found.

use std::{sync::Arc, time::Duration};

use hearken_watch::RawObject;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::waiters::Waiters;
use crate::{
    cluster::{Api, Remote, Share},
    deps::Reader,
    model::{ClusterSecret, Error, Failure, Obstacle, Result, Unavailable, with_causes},
    runtime::Runtime,
};

/// Probes have deadlines of their own. This holds when they do not run, as after a shutdown.
const VERDICT_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Cluster {
    pub(super) secret: ClusterSecret,
    pub(super) calls: Arc<Share>,
    pub(super) memory: Arc<Share>,
    pub(super) waiters: Mutex<Waiters>,
    /// Asks the keeper for a probe.
    pub(super) doubt: Notify,
    state: watch::Sender<State>,
    /// Held during a read of the Secret, so that an older answer never replaces a newer one.
    loaded: tokio::sync::Mutex<Loaded>,
}

#[derive(Default)]
struct State {
    remote: Option<Arc<Remote>>,
    /// When the probe that passed began, or else what is wrong. `None` until that is known.
    verdict: Option<Result<Instant, Unavailable>>,
}

#[derive(Default)]
struct Loaded {
    version: Option<String>,
    kubeconfig: Option<Result<Vec<u8>, Unavailable>>,
}

/// Reads a Secret from the API server, as it is now.
pub(super) async fn read(runtime: &Runtime, secret: &ClusterSecret) -> Result<Option<RawObject>> {
    let resource = ClusterSecret::kind().resource();
    Api::new(&runtime.connection, &resource).get(&secret.name).await.map_err(|failure| {
        let message = format!("cannot read Secret {}: {}", secret.name, failure.message);
        Error::from(Failure { message, ..failure })
    })
}

impl Cluster {
    pub(super) fn new(secret: ClusterSecret, calls: Arc<Share>, memory: Arc<Share>) -> Self {
        let (waiters, doubt, state, loaded) = Default::default();
        Self { secret, calls, memory, waiters, doubt, state, loaded }
    }

    /// Reads the Secret, unless the version that somebody has `seen` is the one in use. What they
    /// have seen may be the older of the two, so it is never used itself.
    pub(super) async fn reload(&self, runtime: &Runtime, seen: Option<&str>) -> Result<()> {
        let connect = runtime.clusters.connector.as_ref();
        let connect =
            connect.ok_or("this engine reaches no other cluster: give it a `connector`")?;
        let mut loaded = self.loaded.lock().await;
        if seen.is_some() && seen == loaded.version.as_deref() {
            return Ok(());
        }
        let found = read(runtime, &self.secret).await?;
        let kubeconfig = self.secret.kubeconfig(found.as_ref());
        if loaded.kubeconfig.as_ref() != Some(&kubeconfig) {
            let remote = match kubeconfig.clone() {
                Ok(bytes) => connect(format!("Secret {}", self.secret.name), bytes)
                    .await
                    .map_err(|it| self.secret.unavailable(Obstacle::Invalid, with_causes(&*it))),
                Err(unusable) => Err(unusable),
            };
            if let Err(cause) = &remote {
                tracing::warn!(cause = cause.to_string(), "a cluster is unavailable");
            }
            self.install(remote);
        }
        let version = found.map(|secret| secret.resource_version().to_owned());
        *loaded = Loaded { version, kubeconfig: Some(kubeconfig) };
        Ok(())
    }

    pub(super) fn close(&self) {
        self.install(Err(self.secret.unavailable(Obstacle::Unreachable, "it has been closed")));
    }

    fn install(&self, remote: Result<Remote, Unavailable>) {
        self.state.send_replace(match remote {
            Ok(remote) => State { remote: Some(Arc::new(remote)), verdict: None },
            Err(cause) => State { remote: None, verdict: Some(Err(cause)) },
        });
    }

    /// Takes what a probe of `remote` has found, and logs it if it is news.
    pub(super) fn record(&self, remote: &Arc<Remote>, verdict: Result<Instant, Unavailable>) {
        let (before, cause) = (self.verdict(), verdict.as_ref().err().cloned());
        let is_current = self.state.send_if_modified(|state| {
            remote.is(state.remote.as_ref()).then(|| state.verdict = Some(verdict)).is_some()
        });
        match cause {
            _ if !is_current || before == self.verdict() => {}
            Some(cause) => tracing::warn!(cause = cause.to_string(), "a cluster is unavailable"),
            None => tracing::info!(secret = self.secret.name.to_string(), "a cluster is available"),
        }
    }

    pub(super) fn verdict(&self) -> Option<Result<(), Obstacle>> {
        let state = self.state.borrow();
        Some(state.verdict.as_ref()?.as_ref().map(drop).map_err(|cause| cause.obstacle))
    }

    /// The reconcilers to wake now.
    pub(super) fn due_waiters(&self) -> Vec<Reader> {
        match self.verdict() {
            Some(Ok(())) => self.waiters.lock().oldest(self.calls.room()),
            Some(Err(obstacle)) => self.waiters.lock().misinformed(obstacle),
            None => Vec::new(),
        }
    }

    /// The client, once a probe has passed. That is at once, except after a new kubeconfig.
    pub(super) async fn usable(&self) -> Result<Arc<Remote>, Unavailable> {
        self.settled(None).await
    }

    /// The same, by a probe that begins from now on.
    pub(super) async fn recheck(&self) -> Result<Arc<Remote>, Unavailable> {
        let since = Instant::now();
        self.doubt.notify_one();
        self.settled(Some(since)).await
    }

    async fn settled(&self, since: Option<Instant>) -> Result<Arc<Remote>, Unavailable> {
        let verdict = self.until(|state| match state.verdict.as_ref()? {
            Ok(began) => state.remote.clone().filter(|_| Some(*began) >= since).map(Ok),
            Err(cause) => Some(Err(cause.clone())),
        });
        let late = |_| Err(self.secret.unavailable(Obstacle::Unreachable, "no probe has ended"));
        timeout(VERDICT_WITHIN, verdict).await.unwrap_or_else(late)
    }

    pub(super) async fn outage(&self) -> Unavailable {
        self.until(|state| state.verdict.as_ref()?.as_ref().err().cloned()).await
    }

    /// The client, usable or not, once there is one.
    pub(super) async fn remote(&self) -> Arc<Remote> {
        self.until(|state| state.remote.clone()).await
    }

    pub(super) async fn replaced(&self, remote: &Arc<Remote>) {
        self.until(|state| (!remote.is(state.remote.as_ref())).then_some(())).await;
    }

    async fn until<T>(&self, look: impl Fn(&State) -> Option<T>) -> T {
        let mut states = self.state.subscribe();
        loop {
            if let Some(found) = look(&states.borrow_and_update()) {
                return found;
            }
            let _we_hold_the_sender = states.changed().await;
        }
    }
}
