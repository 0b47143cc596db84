mod builder;
mod objects;
mod peer;
mod port;
mod process;
mod servers;
mod slots;

use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kube_client::{Client, Config};
use tokio::sync::{Mutex, OwnedMutexGuard};

pub use self::{builder::ControlPlaneBuilder, peer::Peer};
use self::{servers::Servers, slots::Slots};
use crate::{
    Balancer, Binaries, ClientCertificate, Kubeconfig, TcpProxy,
    balancer::{Intercept, Upstream},
    error::{Context as _, Error, Result},
    files::{random, unique},
    pki::Authority,
    runtime,
};

/// An etcd and a kube-apiserver on loopback, with RBAC on.
///
/// There is no kubelet and no scheduler. Dropping it kills the servers and removes their files, and
/// so does the end of the process, however it comes. It is tied to no runtime.
///
/// Each wait gives up after three minutes. Waits use the caller's clock, so do not pause it. A
/// failed start reports the end of each server's log.
pub struct ControlPlane {
    servers: Arc<Mutex<Servers>>,
    address: SocketAddr,
    dir: PathBuf,
    binaries: Binaries,
    authority: Authority,
    admin: Config,
    admin_token: String,
    shared: bool,
    pub(crate) slots: Slots,
}

impl ControlPlane {
    /// Begins a control plane with settings of the caller's choice.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::new()
    }

    /// Starts a control plane with the default settings, for the caller alone.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Returns the control plane that the tests of this process share. See
    /// [`ControlPlaneBuilder::shared`].
    pub async fn shared() -> Result<&'static Self> {
        Self::builder().shared().await
    }

    async fn launch(settings: ControlPlaneBuilder) -> Result<Self> {
        let installer = settings.installer.clone();
        let binaries = tokio::task::spawn_blocking(move || installer.install())
            .await
            .cannot("install the control plane")??;
        let authority = Authority::new()?;
        let admin_token = random(32);
        let mut retries = 0..3;
        let servers = loop {
            let mut servers = Servers::prepare(&settings, &binaries, &authority, &admin_token)?;
            match servers.start().await {
                Ok(()) => break servers,
                // A program that knows nothing of our reservations took one of the ports.
                Err(error)
                    if error.to_string().contains("address already in use")
                        && retries.next().is_some() => {}
                Err(error) => return Err(error),
            }
        };
        Ok(Self {
            address: servers.address(),
            dir: servers.dir().into(),
            admin: servers.admin().clone(),
            servers: Arc::new(Mutex::new(servers)),
            binaries,
            authority,
            admin_token,
            shared: false,
            slots: Slots::new(),
        })
    }

    /// The address of the API server. It survives restarts.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of the API server.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The certificate of the CA behind the API server and its balancers, as PEM.
    pub fn ca_pem(&self) -> String {
        self.authority.pem()
    }

    /// The bearer token of an administrator.
    pub fn admin_token(&self) -> &str {
        &self.admin_token
    }

    /// An administrator's configuration.
    pub fn config(&self) -> Config {
        self.admin.clone()
    }

    /// A new administrator's client, which lasts as long as the current runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[expect(clippy::expect_used, reason = "the start already built a client from this config")]
    pub fn client(&self) -> Client {
        Client::try_from(self.config()).expect("the administrator's configuration is valid")
    }

    /// An administrator's kubeconfig, as the start for any other.
    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig::new(&self.url(), &self.ca_pem()).token(&self.admin_token)
    }

    /// The path of an administrator's kubeconfig.
    pub fn kubeconfig_path(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// The directory with the servers' logs.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Creates a new directory for a test's own files. It goes with the control plane.
    pub fn scratch_dir(&self) -> Result<PathBuf> {
        let dir = self.dir.join(unique("scratch"));
        std::fs::create_dir(&dir).cannot(format_args!("create {}", dir.display()))?;
        Ok(dir)
    }

    /// The programs that this control plane runs.
    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// The API server's process id, unless it is stopped. A restart or a restore changes it.
    pub async fn apiserver_pid(&self) -> Option<u32> {
        self.servers.lock().await.apiserver_pid()
    }

    /// etcd's process id, unless it is stopped. A restore changes it.
    pub async fn etcd_pid(&self) -> Option<u32> {
        self.servers.lock().await.etcd_pid()
    }

    /// The path of kubectl. Always pass it `--kubeconfig`.
    pub fn kubectl(&self) -> Result<&Path> {
        self.binaries.kubectl().ok_or_else(|| Error::new("KUBEBUILDER_ASSETS holds no kubectl"))
    }

    /// Issues a certificate for `user` that expires after `lifetime`, rounded down to a second.
    ///
    /// With a [`ServiceAccount::username`](crate::ServiceAccount::username) it has that account's
    /// rights. A certificate passes through a [`TcpProxy`], but not through a [`Balancer`].
    pub fn client_certificate(&self, user: &str, lifetime: Duration) -> Result<ClientCertificate> {
        self.authority.client(user, lifetime)
    }

    /// Starts a TCP proxy in front of the API server.
    pub async fn tcp_proxy(&self) -> Result<TcpProxy> {
        TcpProxy::start(self.address).await
    }

    /// Starts a balancer in front of the API server. It offers HTTP/2 and HTTP/1.1.
    pub async fn balancer(&self) -> Result<Balancer> {
        self.balancer_with(None).await
    }

    /// Starts a balancer that offers only HTTP/1.1.
    pub async fn http1_balancer(&self) -> Result<Balancer> {
        Balancer::start(self.upstream()?, &self.authority, &["http/1.1"], None).await
    }

    pub(crate) async fn balancer_with(
        &self,
        intercept: Option<Arc<dyn Intercept>>,
    ) -> Result<Balancer> {
        Balancer::start(self.upstream()?, &self.authority, &["h2", "http/1.1"], intercept).await
    }

    pub(crate) fn upstream(&self) -> Result<Upstream> {
        Upstream::new(self.address, &self.authority)
    }

    /// Kills the API server, and the controller manager if there is one. etcd keeps running.
    pub async fn stop_apiserver(&self) -> Result<()> {
        self.exclusive().await?.stop_apiserver();
        Ok(())
    }

    /// Starts a stopped API server on its old port, and waits until it is ready.
    pub async fn start_apiserver(&self) -> Result<()> {
        let mut servers = self.exclusive().await?;
        runtime::run(async move { servers.start().await }).await
    }

    /// Kills the API server and starts it again.
    pub async fn restart_apiserver(&self) -> Result<()> {
        self.stop_apiserver().await?;
        self.start_apiserver().await
    }

    /// Saves etcd's data. etcd pauses for the copy, and no connection breaks.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let mut servers = self.exclusive().await?;
        let snapshot = Snapshot { dir: self.dir.join(unique("snapshot")) };
        tokio::task::spawn_blocking(move || servers.snapshot(&snapshot.dir).map(|()| snapshot))
            .await
            .cannot("take a snapshot")?
    }

    /// Kills the servers, puts etcd's data back, and waits until they are ready again.
    ///
    /// Resource versions go back too, as after a restore without a revision bump.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        if !snapshot.dir.starts_with(&self.dir) {
            return Err(Error::new("cannot restore the snapshot of another control plane"));
        }
        let (mut servers, from) = (self.exclusive().await?, snapshot.dir.clone());
        runtime::run(async move { servers.restore(&from).await }).await
    }

    async fn exclusive(&self) -> Result<OwnedMutexGuard<Servers>> {
        if self.shared {
            return Err(Error::new(
                "other tests rely on a shared control plane; use ControlPlane::start for one that \
                 you can stop, snapshot and restore",
            ));
        }
        Ok(Arc::clone(&self.servers).lock_owned().await)
    }
}

impl fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlPlane")
            .field("address", &self.address)
            .field("dir", &self.dir)
            .finish_non_exhaustive()
    }
}

/// A copy of etcd's data, for [`ControlPlane::restore`]. Dropping it frees the disk space.
#[derive(Debug)]
pub struct Snapshot {
    dir: PathBuf,
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.dir);
    }
}
