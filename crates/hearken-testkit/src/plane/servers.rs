//! Starts and stops etcd, kube-apiserver and kube-controller-manager.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use kube_client::Config;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    ControlPlaneBuilder,
    port::Port,
    process::{Server, Workdir},
};
use crate::{
    Binaries, Kubeconfig,
    admin::Admin,
    error::{Context as _, Error, Result},
    files::{replace_file, unique},
    pki::{self, Authority},
    runtime::PATIENCE,
};

const ETCD_DATA: &str = "etcd-data";

pub(super) struct Servers {
    // Fields drop in this order: the servers go before their ports and their directory.
    controller_manager: Option<Server>,
    apiserver: Option<Server>,
    etcd: Option<Server>,
    api_port: Port,
    pub(super) etcd_port: Port,
    peer_port: Port,
    pub(super) dir: Workdir,
    settings: ControlPlaneBuilder,
    binaries: Binaries,
    admin: Config,
}

impl Servers {
    /// Reserves the ports and writes the servers' files. Nothing runs yet.
    pub(super) fn prepare(
        settings: &ControlPlaneBuilder,
        binaries: &Binaries,
        authority: &Authority,
        admin_token: &str,
    ) -> Result<Self> {
        let dir = Workdir::create()?;
        let api_port = Port::reserve(settings.ip)?;
        let url = format!("https://{}", api_port.address);

        let (certificate, key) = authority.server()?;
        let signing_key = pki::key()?;
        for (name, contents) in [
            ("ca.crt", authority.pem()),
            ("apiserver.crt", certificate.pem()),
            ("apiserver.key", key.serialize_pem()),
            ("accounts.key", signing_key.serialize_pem()),
            ("accounts.pub", signing_key.public_key_pem()),
            ("tokens.csv", format!("{admin_token},admin,admin,system:masters\n")),
        ] {
            replace_file(dir.path().join(name), contents)?;
        }
        let kubeconfig = Kubeconfig::new(&url, &authority.pem()).token(admin_token);
        kubeconfig.write(dir.path().join("kubeconfig"))?;

        let mut admin = Config::new(url.parse().cannot("form the API server's URL")?);
        admin.root_cert = Some(vec![authority.der()]);
        admin.auth_info.token = Some(admin_token.into());
        Ok(Self {
            controller_manager: None,
            apiserver: None,
            etcd: None,
            api_port,
            etcd_port: Port::reserve(Ipv4Addr::LOCALHOST.into())?,
            peer_port: Port::reserve(Ipv4Addr::LOCALHOST.into())?,
            dir,
            settings: settings.clone(),
            binaries: binaries.clone(),
            admin,
        })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.api_port.address
    }

    pub(super) fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub(super) fn admin(&self) -> &Config {
        &self.admin
    }

    pub(super) fn apiserver_pid(&self) -> Option<u32> {
        self.apiserver.as_ref().map(Server::id)
    }

    pub(super) fn etcd_pid(&self) -> Option<u32> {
        self.etcd.as_ref().map(Server::id)
    }

    /// Starts whichever servers are not running, and waits until they are ready.
    pub(super) async fn start(&mut self) -> Result<()> {
        let Err(error) = self.start_each().await else { return Ok(()) };
        let tails: Vec<_> = self.running().map(|server| server.log_tail()).collect();
        self.stop_all();
        Err(Error::new(format!("cannot start the control plane: {error}\n{}", tails.join("\n"))))
    }

    async fn start_each(&mut self) -> Result<()> {
        if self.etcd.is_none() {
            self.etcd = Some(self.dir.spawn("etcd", self.binaries.etcd(), &self.etcd_flags())?);
            let address = self.etcd_port.address;
            self.wait(|| async move {
                tokio::net::TcpStream::connect(address).await.map(drop).cannot("reach etcd")
            })
            .await?;
        }
        let admin = &Admin::without_retries(&self.admin)?;
        if self.apiserver.is_none() {
            let (program, flags) = (self.binaries.apiserver(), self.apiserver_flags());
            self.apiserver = Some(self.dir.spawn("kube-apiserver", program, &flags)?);
            self.wait(|| async move {
                admin.text("/readyz").await?;
                // The server creates this one in the background.
                admin.text("/api/v1/namespaces/default").await.map(drop)
            })
            .await?;
        }
        if self.settings.controller_manager && self.controller_manager.is_none() {
            self.start_controller_manager(admin).await?;
        }
        Ok(())
    }

    async fn start_controller_manager(&mut self, admin: &Admin) -> Result<()> {
        let program = self.binaries.controller_manager().ok_or_else(|| {
            Error::new(format!(
                "there is no kube-controller-manager beside {}, as is usual for an envtest \
                 archive; put one there, or install micromamba, unset KUBEBUILDER_ASSETS and \
                 delete the kit's cache",
                self.binaries.apiserver().display()
            ))
        })?;
        let flags = [
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=garbagecollector,namespace,clusterrole-aggregation",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ];
        let server =
            self.dir.spawn("kube-controller-manager", program, &flags.map(String::from))?;
        self.controller_manager = Some(server);

        // It is ready when it has collected an object whose owner does not exist.
        let (maps, name) = ("/api/v1/namespaces/kube-system/configmaps", unique("orphan"));
        let owner =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": name });
        admin
            .post(maps, &json!({ "metadata": { "name": name, "ownerReferences": [owner] } }))
            .await?;
        let orphan = &format!("{maps}/{name}");
        self.wait(|| async move {
            match admin.get(orphan).await? {
                None => Ok(()),
                Some(_) => Err(Error::new("the garbage collector has not started")),
            }
        })
        .await
    }

    /// Polls `ready` until it succeeds, a server dies, or our patience ends.
    async fn wait<F: Future<Output = Result<()>>>(&mut self, ready: impl Fn() -> F) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            // Bounded, since a stranger that took the port may accept and never answer.
            let answer = timeout(Duration::from_secs(10), ready()).await;
            self.running().try_for_each(Server::check_alive)?;
            match answer.cannot("get an answer").flatten() {
                Ok(()) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    return Err(Error::new(format!("not ready after {PATIENCE:?}: {error}")));
                }
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    fn running(&mut self) -> impl Iterator<Item = &mut Server> {
        [&mut self.etcd, &mut self.apiserver, &mut self.controller_manager].into_iter().flatten()
    }

    /// The controller manager goes too: it would come back only after a long backoff.
    pub(super) fn stop_apiserver(&mut self) {
        self.controller_manager = None;
        self.apiserver = None;
    }

    fn stop_all(&mut self) {
        self.stop_apiserver();
        self.etcd = None;
    }

    /// Copies etcd's files as a crash would leave them, which needs no etcdctl and no restart.
    pub(super) fn snapshot(&mut self, to: &Path) -> Result<()> {
        let data = self.dir.path().join(ETCD_DATA);
        let etcd = self.etcd.as_mut().ok_or_else(|| Error::new("etcd is not running"))?;
        etcd.paused(|| copy_dir(&data, to).cannot("copy etcd's data"))
    }

    pub(super) async fn restore(&mut self, from: &Path) -> Result<()> {
        self.stop_all();
        let data = self.dir.path().join(ETCD_DATA);
        fs::remove_dir_all(&data)
            .and_then(|()| copy_dir(from, &data))
            .cannot("replace etcd's data")?;
        self.start().await
    }

    fn etcd_flags(&self) -> Vec<String> {
        let (client, peer) = (self.etcd_port.address, self.peer_port.address);
        let mut flags = vec![
            format!("--data-dir={ETCD_DATA}"),
            format!("--listen-client-urls=http://{client}"),
            format!("--advertise-client-urls=http://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
            "--unsafe-no-fsync".into(),
        ];
        flags.extend_from_slice(&self.settings.etcd_flags);
        flags
    }

    fn apiserver_flags(&self) -> Vec<String> {
        self.apiserver_flags_for(self.api_port.address, self.etcd_port.address)
    }

    pub(super) fn apiserver_flags_for(&self, address: SocketAddr, etcd: SocketAddr) -> Vec<String> {
        let services = if address.is_ipv4() { "10.0.0.0/16" } else { "fd00:10::/112" };
        let mut flags = vec![
            format!("--etcd-servers=http://{etcd}"),
            format!("--bind-address={}", address.ip()),
            format!("--advertise-address={}", address.ip()),
            format!("--secure-port={}", address.port()),
            format!("--service-cluster-ip-range={services}"),
            format!("--watch-cache={}", self.settings.watch_cache),
        ];
        let fixed = [
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            // Nothing here creates the default service account that it would demand of each Pod.
            "--disable-admission-plugins=ServiceAccount",
        ];
        flags.extend(fixed.map(String::from));
        flags.extend_from_slice(&self.settings.apiserver_flags);
        flags
    }
}

fn copy_dir(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_dir(&source, &target)?;
        } else if source.extension().is_none_or(|extension| extension != "tmp") {
            // A .tmp file is the next log segment: 64 MB of zeros.
            fs::copy(source, target)?;
        }
    }
    Ok(())
}
