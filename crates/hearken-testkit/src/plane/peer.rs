//! A second API server on the same etcd, as a highly available control plane has.

use std::{net::SocketAddr, time::Duration};

use tokio::time::{sleep, timeout};

use super::{ControlPlane, port::Port, process::Server};
use crate::{
    TcpProxy,
    admin::Admin,
    error::{Context as _, Error, Result},
    runtime::{self, PATIENCE},
};

/// A second API server, which reaches etcd through a proxy. It takes the same credentials as the
/// first. Dropping it kills it.
pub struct Peer {
    server: Server,
    port: Port,
    etcd_link: TcpProxy,
}

impl ControlPlane {
    /// Starts a second API server, and waits until it is ready.
    pub async fn peer(&self) -> Result<Peer> {
        let (servers, port) = (self.exclusive().await?, Port::reserve(self.address.ip())?);
        let etcd_link = TcpProxy::start(servers.etcd_port.address).await?;
        let flags = servers.apiserver_flags_for(port.address, etcd_link.address());
        let server = servers.dir.spawn("kube-apiserver-peer", self.binaries.apiserver(), &flags)?;
        let (mut peer, mut config) = (Peer { server, port, etcd_link }, self.config());
        config.cluster_url = peer.url().parse().cannot("form the API server's URL")?;
        runtime::run(async move {
            let admin = Admin::without_retries(&config)?;
            match timeout(PATIENCE, peer.ready(&admin)).await.cannot("wait any longer").flatten() {
                Ok(()) => Ok(peer),
                Err(error) => Err(Error::new(format!(
                    "cannot start a second API server: {error}\n{}",
                    peer.server.log_tail()
                ))),
            }
        })
        .await
    }
}

impl Peer {
    /// Its address.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    /// The proxy between it and etcd. [`TcpProxy::freeze_all`] cuts it off.
    pub fn etcd_link(&self) -> &TcpProxy {
        &self.etcd_link
    }

    async fn ready(&mut self, admin: &Admin) -> Result<()> {
        while admin.text("/readyz").await.is_err() {
            self.server.check_alive()?;
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}

impl std::fmt::Debug for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Peer").field("address", &self.address()).finish_non_exhaustive()
    }
}
