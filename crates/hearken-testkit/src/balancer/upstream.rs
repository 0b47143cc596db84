//! The way from a balancer to the API server.

use std::{net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{
    Response, Uri, Version,
    header::{self, HeaderName},
};
use http_body_util::{BodyExt as _, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};

use super::{
    Request,
    body::{Body, BoxError},
};
use crate::{error::Result, pki::Authority};

/// What kube-apiserver allows on one connection.
pub(super) const MAX_STREAMS: u32 = 100;

const HOP_BY_HOP: [HeaderName; 5] =
    [header::HOST, header::CONNECTION, header::TRANSFER_ENCODING, header::UPGRADE, header::TE];

/// Takes over the forwarding of each request that no rule has answered.
pub(crate) trait Intercept: Send + Sync {
    fn forward(
        self: Arc<Self>,
        seen: Request,
        request: http::Request<Bytes>,
        upstream: Upstream,
    ) -> BoxFuture<'static, Result<Response<Body>, BoxError>>;
}

/// One connection to the API server, which its clones share. The first request opens it.
#[derive(Clone)]
pub(crate) struct Upstream {
    address: SocketAddr,
    connector: HttpsConnector<HttpConnector>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Upstream {
    pub(crate) fn new(address: SocketAddr, authority: &Authority) -> Result<Self> {
        let mut http = HttpConnector::new();
        http.enforce_http(false);
        http.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(authority.client_tls()?)
            .https_only()
            .enable_http2()
            .wrap_connector(http);
        Ok(Self::over(address, connector))
    }

    /// Another connection to the same server.
    pub(super) fn another(&self) -> Self {
        Self::over(self.address, self.connector.clone())
    }

    fn over(address: SocketAddr, connector: HttpsConnector<HttpConnector>) -> Self {
        let client = Client::builder(TokioExecutor::new())
            .http2_only(true)
            // Room for every stream's window, so that one unread response cannot block the others.
            .http2_initial_stream_window_size(1 << 20)
            .http2_initial_connection_window_size(2 * MAX_STREAMS * (1 << 20))
            .build(connector.clone());
        Self { address, connector, client }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) async fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<Response<Body>, BoxError> {
        let (mut parts, body) = request.into_parts();
        let path = parts.uri.path_and_query().map_or("/", |both| both.as_str());
        let authority = self.address.to_string();
        parts.uri =
            Uri::builder().scheme("https").authority(authority).path_and_query(path).build()?;
        parts.version = Version::HTTP_2;
        parts.extensions.clear();
        for name in HOP_BY_HOP {
            parts.headers.remove(name);
        }
        // After a 401 the API server closes the connection, and turns away the requests that were
        // on their way. A balancer sends those again, if they are reads.
        let mut retries = 0..if parts.method.is_safe() { 5 } else { 0 };
        let mut response = loop {
            let request = http::Request::from_parts(parts.clone(), body.clone().into());
            match self.client.request(request).await {
                Err(error) if !error.is_connect() && retries.next().is_some() => {}
                answer => break answer?,
            }
        };
        *response.version_mut() = Version::default();
        Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
    }
}
