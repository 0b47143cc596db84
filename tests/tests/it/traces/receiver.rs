//! A receiver of OTLP over HTTP, on loopback.

use std::{
    collections::BTreeMap,
    io::Read as _,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context as _;
use flate2::read::GzDecoder;
use hearken_tests::Result;
use http::{Request, Response, request::Parts};
use http_body_util::BodyExt as _;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{self as otlp, status::StatusCode},
};
use parking_lot::Mutex;
use prost::Message as _;
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

pub(super) struct Receiver {
    pub(super) url: String,
    received: Arc<Mutex<Received>>,
    _server: JoinSet<()>,
}

#[derive(Default)]
struct Received {
    connections: usize,
    exports: Vec<(Parts, ExportTraceServiceRequest)>,
}

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) trace: String,
    pub(super) id: String,
    /// Empty for a root.
    pub(super) parent: String,
    pub(super) name: String,
    pub(super) is_client: bool,
    pub(super) start: SystemTime,
    pub(super) end: SystemTime,
    pub(super) error: Option<String>,
    pub(super) attributes: BTreeMap<String, String>,
    pub(super) resource: BTreeMap<String, String>,
}

/// All spans, in the order of their starts.
#[derive(Debug)]
pub(super) struct Spans(pub(super) Vec<Span>);

impl Receiver {
    pub(super) async fn start() -> Result<Self> {
        Self::listen(None).await
    }

    /// It demands a client certificate. Both sides use `cert.pem` and `key.pem`, which it puts in `dir`.
    pub(super) async fn with_tls(dir: &Path) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        std::fs::write(dir.join("cert.pem"), made.cert.pem())?;
        std::fs::write(dir.join("key.pem"), made.signing_key.serialize_pem())?;
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone())?;
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "ring is the workspace's only provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(vec![made.cert.der().clone()], key)?;
        Self::listen(Some(Arc::new(config).into())).await
    }

    async fn listen(tls: Option<TlsAcceptor>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let (received, mut server) = (Arc::<Mutex<Received>>::default(), JoinSet::new());
        let shared = Arc::clone(&received);
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                shared.lock().connections += 1;
                let (tls, shared) = (tls.clone(), Arc::clone(&shared));
                connections.spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(stream).await?, &shared).await,
                        None => serve(stream, &shared).await,
                    }
                });
            }
        });
        Ok(Self { url, received, _server: server })
    }

    pub(super) fn connections(&self) -> usize {
        self.received.lock().connections
    }

    /// The head of the first export.
    pub(super) fn head(&self) -> Result<Parts> {
        Ok(self.received.lock().exports.first().context("nothing was exported")?.0.clone())
    }

    /// All that it has been sent, as text.
    pub(super) fn everything(&self) -> String {
        format!("{:?}", self.received.lock().exports)
    }

    pub(super) fn spans(&self) -> Spans {
        let (received, mut spans) = (self.received.lock(), Vec::new());
        for group in received.exports.iter().flat_map(|(_, export)| &export.resource_spans) {
            let resource = texts(&group.resource.clone().unwrap_or_default().attributes);
            let all = group.scope_spans.iter().flat_map(|scope| &scope.spans);
            spans.extend(all.map(|span| Span::new(span, resource.clone())));
        }
        spans.sort_by_key(|span| span.start);
        Spans(spans)
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    received: &Mutex<Received>,
) -> Result<()> {
    let service = service_fn(|request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let mut body = body.collect().await?.to_bytes().to_vec();
        if head.headers.get("content-encoding").is_some_and(|it| it == "gzip") {
            GzDecoder::new(&*std::mem::take(&mut body)).read_to_end(&mut body)?;
        }
        let export = match head.headers["content-type"].to_str()? {
            "application/json" => serde_json::from_slice(&body)?,
            _ => ExportTraceServiceRequest::decode(&*body)?,
        };
        received.lock().exports.push((head, export));
        anyhow::Ok(Response::new(String::new()))
    });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

fn texts(attributes: &[KeyValue]) -> BTreeMap<String, String> {
    let text = |attribute: &KeyValue| match attribute.value.clone().and_then(|it| it.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    attributes.iter().map(|attribute| (attribute.key.clone(), text(attribute))).collect()
}

impl Span {
    fn new(span: &otlp::Span, resource: BTreeMap<String, String>) -> Self {
        let hex = |id: &[u8]| Vec::from_iter(id.iter().map(|byte| format!("{byte:02x}"))).concat();
        let time = |nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
        let failed = span.status.clone().filter(|status| status.code() == StatusCode::Error);
        Self {
            trace: hex(&span.trace_id),
            id: hex(&span.span_id),
            parent: hex(&span.parent_span_id),
            name: span.name.clone(),
            is_client: span.kind() == otlp::span::SpanKind::Client,
            start: time(span.start_time_unix_nano),
            end: time(span.end_time_unix_nano),
            error: failed.map(|status| status.message),
            attributes: texts(&span.attributes),
            resource,
        }
    }

    /// An attribute, or else the empty text.
    pub(super) fn get(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }

    pub(super) fn encloses(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

impl Spans {
    /// The first that fits.
    pub(super) fn find(&self, what: &str, fits: impl Fn(&Span) -> bool) -> Result<&Span> {
        self.0.iter().find(|span| fits(span)).with_context(|| format!("no {what} in {self:#?}"))
    }

    pub(super) fn parent(&self, of: &Span) -> Result<&Span> {
        self.find("parent", |span| span.id == of.parent && span.trace == of.trace)
    }

    /// The first child whose name begins so.
    pub(super) fn child(&self, of: &Span, name: &str) -> Result<&Span> {
        self.find(name, |span| span.parent == of.id && span.name.starts_with(name))
    }

    /// The calls of a handler for an object.
    pub(super) fn calls(&self, handler: &str, object: &str) -> Vec<&Span> {
        let is_for = |span: &Span| self.parent(span).is_ok_and(|root| root.get("object") == object);
        self.0.iter().filter(|span| span.get("handler") == handler && is_for(span)).collect()
    }
}
