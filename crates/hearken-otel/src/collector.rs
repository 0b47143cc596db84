//! The requests to the collector. They block, on the SDK's own thread, and share nothing with the
//! operator's runtime.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{Request, Response, Uri, uri::Scheme};
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::{ExporterBuildError, WithExportConfig as _, WithHttpConfig as _};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{SpanData, SpanExporter},
};
use parking_lot::Mutex;
use ureq::Agent;

use crate::{contact::Contact, settings::Destination, tls::TlsFiles};

const LONGEST_RESPONSE: u64 = 1 << 20;

/// OTLP's exporter, but one that reports no failure: the SDK would log each, without its cause.
#[derive(Debug)]
pub(crate) struct Exporter(opentelemetry_otlp::SpanExporter);

impl Exporter {
    pub(crate) fn new(to: Destination, contact: Arc<Contact>) -> Result<Self, ExporterBuildError> {
        let Destination { endpoint, protocol, compression, headers, timeout, tls } = to;
        let mut builder = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_endpoint(endpoint.to_string())
            .with_protocol(protocol)
            .with_timeout(timeout)
            .with_headers(headers)
            .with_http_client(Client { tls, timeout, contact, agent: Mutex::default() });
        if let Some(compression) = compression {
            builder = builder.with_compression(compression);
        }
        builder.build().map(Self)
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        if let Err(error) = self.0.export(batch).await {
            tracing::debug!(%error, "a batch of spans is lost");
        }
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

#[derive(Debug)]
struct Client {
    tls: TlsFiles,
    timeout: Duration,
    contact: Arc<Contact>,
    /// It is made anew after a failure, which picks up certificates that have been renewed.
    agent: Mutex<Option<Agent>>,
}

impl Client {
    fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let kept = self.agent.lock().take();
        let agent = kept.map_or_else(|| self.new_agent(request.uri()), Ok)?;
        let (head, mut body) = agent.run(request.map(Vec::from))?.into_parts();
        let body = body.with_config().limit(LONGEST_RESPONSE).read_to_vec()?;
        *self.agent.lock() = head.status.is_success().then_some(agent);
        Ok(Response::from_parts(head, body.into()))
    }

    fn new_agent(&self, endpoint: &Uri) -> Result<Agent, String> {
        let mut config = Agent::config_builder()
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // The headers often hold a key, which is for this server alone.
            .max_redirects(0);
        if endpoint.scheme() == Some(&Scheme::HTTPS) {
            config = config.tls_config(self.tls.load()?);
        }
        if !may_use_proxy(endpoint) {
            config = config.proxy(None);
        }
        Ok(config.build().new_agent())
    }
}

/// ureq would send even plain HTTP, and even to this host, through `HTTPS_PROXY`.
fn may_use_proxy(endpoint: &Uri) -> bool {
    let host = endpoint.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let variable = format!("{}_proxy", endpoint.scheme_str().unwrap_or_default());
    let is_set = |name: &String| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    !is_local && [variable.to_uppercase(), variable].iter().any(is_set)
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.contact.asked();
        let response = self.send(request);
        self.contact.answered(match &response {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("the collector answers {}", response.status())),
            Err(error) => Some(error.to_string()),
        });
        response
    }
}
