//! One test's corner of a control plane.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use hearken_testkit::{
    Balancer, ControlPlane, ControlPlaneBuilder, Grant, Kubeconfig, Matcher, Permission,
    ServiceAccount, TcpProxy, Token,
};
use kube::Client;
use tokio::sync::OnceCell;

use crate::{Launch, Widgets, until, widget_crd};

/// A namespace, a service account with rights in it and nowhere else, and the operator's route to
/// the API server.
pub struct Lab {
    namespace: String,
    account: ServiceAccount,
    grant: Grant,
    token: Token,
    balancer: Option<Balancer>,
    tcp_proxy: Option<TcpProxy>,
    client: Client,
    dir: PathBuf,
    plane: Plane,
}

enum Plane {
    Shared(&'static ControlPlane),
    Private(Box<ControlPlane>),
}

/// The settings of a [`Lab`].
#[derive(Default)]
#[must_use]
pub struct LabBuilder {
    rights: Option<Vec<Permission>>,
    private: Option<ControlPlaneBuilder>,
    balancer: bool,
    tcp_proxy: bool,
    without_crd: bool,
}

impl LabBuilder {
    /// The account's rights in its namespace. By default it has all.
    pub fn rights(mut self, rights: impl IntoIterator<Item = Permission>) -> Self {
        self.rights = Some(rights.into_iter().collect());
        self
    }

    /// Routes operators through a balancer, which records and disturbs single requests.
    pub fn balancer(mut self) -> Self {
        self.balancer = true;
        self
    }

    /// Routes operators through a TCP proxy, in front of the balancer if there is one.
    pub fn tcp_proxy(mut self) -> Self {
        self.tcp_proxy = true;
        self
    }

    /// Starts a control plane for this lab alone, which it may stop and restore.
    pub fn private(mut self, settings: ControlPlaneBuilder) -> Self {
        self.private = Some(settings);
        self
    }

    /// Leaves the Widget CRD out of a [private](Self::private) control plane.
    pub fn without_crd(mut self) -> Self {
        self.without_crd = true;
        self
    }

    /// Sets the lab up.
    pub async fn start(self) -> Result<Lab> {
        let owned = match self.private {
            Some(settings) => {
                let plane = settings.start().await?;
                if !self.without_crd {
                    plane.install_crd(&widget_crd()).await?;
                }
                Plane::Private(Box::new(plane))
            }
            None => {
                static CRD: OnceCell<()> = OnceCell::const_new();
                anyhow::ensure!(!self.without_crd, "only a private lab can lack the Widget CRD");
                let plane = ControlPlane::shared().await?;
                CRD.get_or_try_init(|| async { plane.install_crd(&widget_crd()).await }).await?;
                Plane::Shared(plane)
            }
        };
        let plane = owned.get();
        let namespace = plane.namespace("lab").await?;
        let account = plane.service_account(&namespace, "operator").await?;
        let rights = self.rights.unwrap_or_else(|| vec![Permission::all()]);
        let balancer = if self.balancer { Some(plane.balancer().await?) } else { None };
        let upstream = balancer.as_ref().map_or(plane.address(), Balancer::address);
        Ok(Lab {
            tcp_proxy: if self.tcp_proxy { Some(TcpProxy::start(upstream).await?) } else { None },
            balancer,
            grant: account.grant(&namespace, rights).await?,
            token: account.token().await?,
            account,
            namespace,
            client: plane.client(),
            dir: plane.scratch_dir()?,
            plane: owned,
        })
    }
}

impl Plane {
    fn get(&self) -> &ControlPlane {
        match self {
            Self::Shared(plane) => plane,
            Self::Private(plane) => plane,
        }
    }
}

impl Lab {
    /// A lab on the shared control plane, with all rights in its namespace and no proxy.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Begins a lab with other settings.
    pub fn builder() -> LabBuilder {
        LabBuilder::default()
    }

    /// The control plane.
    pub fn plane(&self) -> &ControlPlane {
        self.plane.get()
    }

    /// The lab's own namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The operator's identity.
    pub fn account(&self) -> &ServiceAccount {
        &self.account
    }

    /// The binding behind the account's rights.
    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// The token in [`kubeconfig`](Self::kubeconfig).
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// An administrator's client, which passes no proxy.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The Widgets in the lab's namespace.
    pub fn widgets(&self) -> Widgets {
        Widgets::new(self.client(), &self.namespace)
    }

    /// A directory for the test's files. It goes with the control plane.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The balancer.
    ///
    /// # Panics
    ///
    /// Unless the lab was built with [`LabBuilder::balancer`].
    #[expect(clippy::expect_used, reason = "a mistake in the test itself")]
    pub fn balancer(&self) -> &Balancer {
        self.balancer.as_ref().expect("this lab was built without a balancer")
    }

    /// The TCP proxy.
    ///
    /// # Panics
    ///
    /// Unless the lab was built with [`LabBuilder::tcp_proxy`].
    #[expect(clippy::expect_used, reason = "a mistake in the test itself")]
    pub fn tcp_proxy(&self) -> &TcpProxy {
        self.tcp_proxy.as_ref().expect("this lab was built without a TCP proxy")
    }

    /// The operator's kubeconfig: the account's token, the lab's namespace, and its proxies.
    pub fn kubeconfig(&self) -> Kubeconfig {
        let proxy = self.tcp_proxy.as_ref().map(TcpProxy::url);
        let proxy = proxy.or_else(|| self.balancer.as_ref().map(Balancer::url));
        self.plane()
            .kubeconfig()
            .server(proxy.unwrap_or_else(|| self.plane().url()))
            .namespace(&self.namespace)
            .token(self.token.expose())
    }

    /// Prepares `widget-operator`, confined to the lab's namespace.
    pub fn operator(&self) -> Launch {
        // `cargo xtask drill --release` names an optimised build.
        let optimised = std::env::var("HEARKEN_WIDGET_OPERATOR");
        self.program(optimised.as_deref().unwrap_or("widget-operator"))
    }

    /// Prepares one scenario of `scenario-operator`, standalone.
    pub fn scenario(&self, name: &str) -> Launch {
        self.program("scenario-operator").arg(name).standalone()
    }

    /// Prepares any binary of this package that takes Hearken's standard flags.
    pub fn program(&self, name: &str) -> Launch {
        Launch::new(name, self.dir.clone(), self.kubeconfig(), &self.namespace)
    }

    /// Waits until the balancer has seen no write end or begin for two seconds.
    pub async fn writes_settled(&self) -> Result<()> {
        let mut last_busy = Instant::now();
        let mut seen = 0;
        until("the operator stops writing", || {
            let count = self.balancer().count(&Matcher::write());
            let open = self.balancer().open_requests().iter().any(|request| request.is_write());
            if std::mem::replace(&mut seen, count) != count || open {
                last_busy = Instant::now();
            }
            last_busy.elapsed() >= Duration::from_secs(2)
        })
        .await
    }
}

/// Lists of whole objects, other than Leases. The rollback check and the audit ask for metadata only.
pub fn full_lists() -> Matcher {
    let lists = Matcher::list().when(|request| !request.path().ends_with("/leases"));
    lists.when(|request| !request.header("accept").is_some_and(|a| a.contains("Partial")))
}
