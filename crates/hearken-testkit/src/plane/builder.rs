use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures::{
    FutureExt as _,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

use super::ControlPlane;
use crate::{Installer, error::Result, runtime};

/// The settings of a [`ControlPlane`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct ControlPlaneBuilder {
    pub(super) installer: Installer,
    pub(super) controller_manager: bool,
    pub(super) watch_cache: bool,
    pub(super) apiserver_flags: Vec<String>,
    pub(super) etcd_flags: Vec<String>,
    pub(super) ip: IpAddr,
}

impl ControlPlaneBuilder {
    pub(super) fn new() -> Self {
        Self {
            installer: Installer::from_env(),
            controller_manager: false,
            watch_cache: true,
            apiserver_flags: Vec::new(),
            etcd_flags: Vec::new(),
            ip: Ipv4Addr::LOCALHOST.into(),
        }
    }

    /// Whether kube-controller-manager collects garbage, deletes namespaces and aggregates
    /// ClusterRoles. Off by default.
    ///
    /// The garbage collector takes up to 30 s to notice a new CRD.
    pub fn controller_manager(mut self, on: bool) -> Self {
        self.controller_manager = on;
        self
    }

    /// Whether the API server serves watches from its cache. On by default.
    pub fn watch_cache(mut self, on: bool) -> Self {
        self.watch_cache = on;
        self
    }

    /// Adds a flag for kube-apiserver after the kit's own, such as `--max-requests-inflight=10`.
    pub fn apiserver_flag(mut self, flag: impl Into<String>) -> Self {
        self.apiserver_flags.push(flag.into());
        self
    }

    /// Adds a flag for etcd after the kit's own, such as `--quota-backend-bytes=8589934592`.
    pub fn etcd_flag(mut self, flag: impl Into<String>) -> Self {
        self.etcd_flags.push(flag.into());
        self
    }

    /// Whether the API server and its proxies listen on `::1` in place of `127.0.0.1`.
    pub fn ipv6(mut self, on: bool) -> Self {
        self.ip = if on { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
        self
    }

    /// Chooses the binaries and their versions. The default is [`Installer::from_env`].
    pub fn installer(mut self, installer: Installer) -> Self {
        self.installer = installer;
        self
    }

    /// Starts a control plane for the caller alone, and waits until it is ready.
    pub async fn start(self) -> Result<ControlPlane> {
        runtime::run(ControlPlane::launch(self)).await
    }

    /// Returns the process's one control plane with these settings, which the first call starts.
    ///
    /// It lasts until the process ends, and refuses to be stopped or restored.
    pub async fn shared(self) -> Result<&'static ControlPlane> {
        type Start = Shared<BoxFuture<'static, Result<&'static ControlPlane>>>;
        static PLANES: Mutex<Vec<(ControlPlaneBuilder, Start)>> = Mutex::new(Vec::new());

        let start = {
            let mut planes = PLANES.lock();
            let known = planes.iter().find(|(settings, _)| *settings == self);
            known.map(|(_, start)| start.clone()).unwrap_or_else(|| {
                let start = self.clone().start_for_good().boxed().shared();
                planes.push((self, start.clone()));
                start
            })
        };
        start.await
    }

    async fn start_for_good(self) -> Result<&'static ControlPlane> {
        let mut plane = self.start().await?;
        plane.shared = true;
        Ok(Box::leak(Box::new(plane)))
    }
}
