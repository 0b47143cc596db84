//! What the user's code is given.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use kube_client::{Client, Config};
use parking_lot::Mutex;

use crate::{
    Balancer, ControlPlane,
    error::{Context as _, Result},
};

/// One run of an [`Exploration`](crate::Exploration), as its operator, its workload or a check
/// sees it.
///
/// Reach the cluster only through [`client`](Self::client) and [`kubeconfig`](Self::kubeconfig),
/// for that is how the kit sees each write.
#[derive(Clone)]
pub struct Run {
    shared: Arc<Shared>,
    config: Config,
    kubeconfig: PathBuf,
    client: Arc<OnceLock<Client>>,
}

/// What all parties to one run have in common.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) namespace: String,
    pub(super) dir: PathBuf,
    pub(super) states: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    /// The plan keeps the operator from reacting until the workload has written again.
    pub(super) skips_waits: AtomicBool,
}

impl Run {
    /// A view whose requests go through `balancer`. This writes its `kubeconfig`.
    pub(super) fn new(
        shared: &Arc<Shared>,
        plane: &ControlPlane,
        balancer: &Balancer,
        kubeconfig: PathBuf,
    ) -> Result<Self> {
        let (url, namespace) = (balancer.url(), &shared.namespace);
        plane.kubeconfig().server(&url).namespace(namespace).write(&kubeconfig)?;
        let mut config = plane.config();
        config.cluster_url = url.parse().cannot("form the balancer's URL")?;
        config.default_namespace.clone_from(namespace);
        Ok(Self { shared: Arc::clone(shared), config, kubeconfig, client: Arc::default() })
    }

    /// The same view for another runtime, since a client ends with the runtime that made it.
    pub(super) fn detached(&self) -> Self {
        Self { client: Arc::default(), ..self.clone() }
    }

    /// The run's own namespace. It is the default one of the client and of the kubeconfig.
    pub fn namespace(&self) -> &str {
        &self.shared.namespace
    }

    /// An administrator's client.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[expect(
        clippy::expect_used,
        reason = "but for its URL, the plane's own client has this config"
    )]
    pub fn client(&self) -> Client {
        let connect = || Client::try_from(self.config.clone()).expect("the config is valid");
        self.client.get_or_init(connect).clone()
    }

    /// The path of an administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A directory that is empty as the run begins, and outlasts the operator's restarts.
    pub fn dir(&self) -> &Path {
        &self.shared.dir
    }

    /// The run's one value of type `T`, such as the fake of an outside system. It begins as the
    /// default, and outlasts the operator's restarts.
    pub fn state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut states = self.shared.states.lock();
        let state = states.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        Arc::clone(state).downcast().unwrap_or_default()
    }

    /// Waits for `condition`, unless the plan is to merge the last write with the next.
    ///
    /// Each write of the workload returns only when the operator has come to rest. So wait only for
    /// what takes longer than the [quiet period](crate::Exploration::quiet_period).
    pub async fn wait<T, E>(&self, condition: impl Future<Output = Result<T, E>>) -> Result<(), E> {
        match self.shared.skips_waits.load(SeqCst) {
            true => Ok(()),
            false => condition.await.map(drop),
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("namespace", &self.namespace()).finish_non_exhaustive()
    }
}
