//! Opens one connection: TCP, then a proxy if there is one, then TLS.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName,
};
use hyper_util::client::legacy::connect::{
    Connected, Connection, HttpConnector,
    proxy::{SocksV5, Tunnel},
};
use rustls::{ClientConfig, pki_types::ServerName};
use tower::{Service, ServiceExt};

use super::{
    Identity, Proxy,
    tls::{self, Trust},
    url::{port, server_url},
};
use crate::{BoxError, Error, ErrorKind, error::chain, limits::PING_INTERVAL};

/// All that a connection depends on.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Route {
    pub server: Uri,
    pub server_name: Option<ServerName<'static>>,
    pub proxy: Option<Proxy>,
    /// In DER. `None` stands for the system's.
    pub roots: Option<Vec<Vec<u8>>>,
    pub insecure: bool,
    pub identity: Option<Identity>,
}

impl Route {
    fn trust(&self) -> Trust<'_> {
        match &self.roots {
            _ if self.insecure => Trust::Anybody,
            Some(roots) => Trust::Roots(roots),
            None if self.uses_tls() => Trust::System,
            // An image without system roots must not fail where none are needed.
            None => Trust::Roots(&[]),
        }
    }

    fn uses_tls(&self) -> bool {
        let proxy = self.proxy.as_ref().map(|proxy| &proxy.url);
        proxy.into_iter().chain([&self.server]).any(|url| url.scheme_str() == Some("https"))
    }
}

pub(crate) trait Io: Read + Write + Connection + Send + Unpin {}

impl<T: Read + Write + Connection + Send + Unpin> Io for T {}

impl Connection for Box<dyn Io> {
    fn connected(&self) -> Connected {
        (**self).connected()
    }
}

#[derive(Clone)]
pub(crate) struct Dialer {
    route: Arc<Route>,
    /// The server's URL with an explicit port, since proxies assume 443.
    address: Uri,
    any_version: Arc<ClientConfig>,
    http1: Arc<ClientConfig>,
    timeout: Duration,
}

impl Dialer {
    pub(crate) fn new(route: Route, timeout: Duration) -> Result<Self, Error> {
        let tls = tls::client_config(route.trust(), route.identity.as_ref())?;
        let offering = |protocols: &[&[u8]]| {
            let mut tls = tls.clone();
            tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            Arc::new(tls)
        };
        let server = &route.server;
        let (scheme, host) = (server.scheme_str().unwrap_or("https"), server.host().unwrap_or(""));
        Ok(Self {
            address: server_url(&format!("{scheme}://{host}:{}", port(server)))?,
            any_version: offering(&[b"h2", b"http/1.1"]),
            http1: offering(&[b"http/1.1"]),
            route: Arc::new(route),
            timeout,
        })
    }

    pub(super) fn http1_only(&self) -> Self {
        Self { any_version: Arc::clone(&self.http1), ..self.clone() }
    }

    pub(super) async fn dial(&self) -> Result<Box<dyn Io>, Error> {
        self.in_time(async { self.open().await.map_err(|error| self.failure(&chain(&*error))) })
            .await
    }

    pub(super) async fn in_time<T>(
        &self,
        step: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let late = || Err(self.failure(&format!("timed out after {:?}", self.timeout)));
        tokio::time::timeout(self.timeout, step).await.unwrap_or_else(|_| late())
    }

    fn failure(&self, cause: &str) -> Error {
        let proxy = self.route.proxy.as_ref().map(|proxy| format!(" through proxy {}", proxy.url));
        let message =
            format!("cannot connect to {}{}: {cause}", self.address, proxy.unwrap_or_default());
        Error::new(ErrorKind::Connect, message)
    }

    async fn open(&self) -> Result<Box<dyn Io>, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // HTTP/1.1 and upgraded connections have no pings.
        tcp.set_keepalive(Some(PING_INTERVAL));
        tcp.set_keepalive_interval(Some(PING_INTERVAL));
        tcp.set_keepalive_retries(Some(3));
        let Some(proxy) = &self.route.proxy else { return self.secure(tcp).await };
        if proxy.url.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
            let mut socks = SocksV5::new(proxy.url.clone(), tcp);
            if let Some((user, password)) = proxy.user_and_password.clone() {
                socks = socks.with_auth(user, password);
            }
            return self.secure(socks).await;
        }
        // As in kubectl, an https proxy is verified against the cluster's roots and server name.
        let to_proxy = HttpsConnector::new(tcp, Arc::clone(&self.http1), false, self.name());
        let mut tunnel = Tunnel::new(proxy.url.clone(), to_proxy);
        if let Some((user, password)) = &proxy.user_and_password {
            let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
            tunnel = tunnel.with_auth(HeaderValue::try_from(basic)?);
        }
        self.secure(tunnel).await
    }

    async fn secure<C>(&self, connector: C) -> Result<Box<dyn Io>, BoxError>
    where
        C: Service<Uri, Response: Io + 'static, Future: Send + 'static, Error: Into<BoxError>>,
    {
        let tls = HttpsConnector::new(connector, Arc::clone(&self.any_version), false, self.name());
        Ok(Box::new(tls.oneshot(self.address.clone()).await?))
    }

    fn name(&self) -> Arc<dyn ResolveServerName + Send + Sync> {
        match &self.route.server_name {
            Some(name) => Arc::new(FixedServerNameResolver::new(name.clone())),
            None => Arc::new(DefaultServerNameResolver::default()),
        }
    }
}
