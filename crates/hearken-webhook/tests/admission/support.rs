use std::{net::SocketAddr, sync::Arc, time::Duration};

use hearken_testkit::ControlPlane;
use hearken_webhook::{Address, Denial, Review, SelfSigned, Server, Validate, Webhooks};
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration,
    core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client,
    api::PostParams,
    core::{Expression, Request},
};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    pki_types::{CertificateDer, pem::PemObject as _},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _},
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::sync::CancellationToken;

pub(crate) const LIMIT: Duration = Duration::from_secs(120);
pub(crate) const INTERVAL: Duration = Duration::from_millis(200);
/// Nothing can listen on port 0.
pub(crate) const NOBODY: &str = "https://127.0.0.1:0";
pub(crate) const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

/// A namespace of the shared control plane, and webhooks that see only that.
pub(crate) struct Scene {
    pub(crate) plane: &'static ControlPlane,
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        let plane = ControlPlane::shared().await.unwrap();
        let namespace = plane.namespace("hook").await.unwrap();
        Self { plane, client: plane.client(), name: format!("{namespace}.example.com"), namespace }
    }

    pub(crate) fn webhooks(&self) -> Webhooks {
        Webhooks::new(&self.name)
            .namespace(&self.namespace)
            .listen(ANY_PORT)
            .address(Address::url("https://127.0.0.1:0"))
            .certificates(SelfSigned::new("tls"))
            .check_interval(INTERVAL)
    }

    pub(crate) fn here(&self) -> Expression {
        Expression::Equal("kubernetes.io/metadata.name".into(), self.namespace.clone())
    }

    /// Denies a ConfigMap named `bad`.
    pub(crate) fn guard(&self, id: &str) -> Validate<ConfigMap> {
        let guard = |review: Review<ConfigMap>| async move {
            if review.name() == "bad" { Err(Denial::new("a bad name")) } else { Ok(()) }
        };
        Validate::new(id, guard).namespace_labels(self.here()).timeout(Duration::from_secs(30))
    }

    pub(crate) async fn start(&self, webhooks: Webhooks) -> Replica {
        let replica = Replica::spawn(webhooks.bind().await.unwrap(), self.client.clone());
        replica.ready().await;
        replica
    }

    /// Waits until the API server calls the guard.
    pub(crate) async fn guarded(&self) {
        eventually(async || self.try_map("bad").await.is_err_and(|e| e.contains("a bad name")))
            .await;
    }

    /// Creates a ConfigMap in a dry run.
    pub(crate) async fn try_map(&self, name: &str) -> Result<(), String> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let maps = Api::<ConfigMap>::namespaced(self.client.clone(), &self.namespace);
        maps.create(&params, &map(name)).await.map(drop).map_err(|error| error.to_string())
    }

    /// Whether a webhook that is down keeps `object` from being posted to `path`, in a dry run.
    pub(crate) async fn blocks(&self, path: &str, object: Value) -> bool {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let request = Request::new(path).create(&params, object.to_string().into()).unwrap();
        let Err(error) = self.client.request_text(request).await else { return false };
        assert!(error.to_string().contains("failed calling webhook"), "{path}: {error}");
        true
    }

    pub(crate) fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(crate) fn configurations(&self) -> Api<ValidatingWebhookConfiguration> {
        Api::all(self.client.clone())
    }

    /// The validating configuration, or null.
    pub(crate) async fn configuration(&self) -> Value {
        json!(self.configurations().get_opt(&self.name).await.unwrap())
    }

    pub(crate) async fn bundle(&self) -> Vec<u8> {
        let configuration = self.configurations().get(&self.name).await.unwrap();
        configuration.webhooks.unwrap().remove(0).client_config.ca_bundle.unwrap().0
    }
}

pub(crate) struct Replica {
    pub(crate) server: Server,
    pub(crate) stop: CancellationToken,
    task: JoinSet<()>,
}

impl Replica {
    pub(crate) fn spawn(server: Server, client: Client) -> Self {
        let (stop, mut task) = (CancellationToken::new(), JoinSet::new());
        let (running, stopped) = (server.clone(), stop.clone().cancelled_owned());
        task.spawn(async move { running.run(client, stopped).await.unwrap() });
        Self { server, stop, task }
    }

    pub(crate) async fn ready(&self) {
        let ready = timeout(LIMIT, eventually(async || self.server.status().is_ready())).await;
        assert!(ready.is_ok(), "{:?}", self.server.status());
    }

    pub(crate) async fn troubled(&self, cause: &str) {
        eventually(async || {
            self.server.status().trouble.is_some_and(|t| t.to_string().contains(cause))
        })
        .await;
    }

    pub(crate) async fn stop(self) -> Server {
        self.stop.cancel();
        timeout(LIMIT, self.task.join_all()).await.unwrap();
        self.server
    }
}

pub(crate) fn map(name: &str) -> ConfigMap {
    serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap()
}

pub(crate) async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(LIMIT, wait).await.unwrap();
}

pub(crate) fn trusting(bundle: &[u8]) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    #[expect(deprecated, reason = "ring is the workspace's only provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots)
}

pub(crate) async fn dial(
    to: SocketAddr,
    config: ClientConfig,
) -> std::io::Result<TlsStream<TcpStream>> {
    let stream = TcpStream::connect(to).await?;
    TlsConnector::from(Arc::new(config)).connect(to.ip().into(), stream).await
}

/// The certificate that a new connection gets, if `bundle` vouches for it.
pub(crate) async fn served(replica: &Replica, bundle: &[u8]) -> Option<Vec<u8>> {
    let config = trusting(bundle).with_no_client_auth();
    let stream = dial(replica.server.local_addr(), config).await.ok()?;
    Some(stream.get_ref().1.peer_certificates()?[0].to_vec())
}

/// An AdmissionReview for the creation of a ConfigMap.
pub(crate) fn review(object: Value) -> String {
    let request = json!({
        "uid": "1",
        "kind": { "group": "", "version": "v1", "kind": "ConfigMap" },
        "resource": { "group": "", "version": "v1", "resource": "configmaps" },
        "name": object["metadata"]["name"].as_str().unwrap_or_default(),
        "operation": "CREATE",
        "object": object,
    });
    json!({ "apiVersion": "admission.k8s.io/v1", "request": request }).to_string()
}

pub(crate) fn post(path: &str, body: &str) -> String {
    let length = body.len();
    format!("POST {path} HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}")
}

/// Sends `request`, and returns whatever comes back before the connection ends.
pub(crate) async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &str,
) -> String {
    let mut answer = Vec::new();
    if stream.write_all(request.as_bytes()).await.is_ok() {
        let _ = timeout(LIMIT, stream.read_to_end(&mut answer)).await.unwrap();
    }
    String::from_utf8(answer).unwrap()
}
