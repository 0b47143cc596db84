use std::{fmt, path::Path};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use kube_client::{Client, Config, config::KubeConfigOptions};
use serde_json::{Value, json};

use crate::{
    ClientCertificate,
    error::{Context as _, Result},
    files::replace_file,
};

/// A kubeconfig with one context, from
/// [`ControlPlane::kubeconfig`](crate::ControlPlane::kubeconfig).
///
/// Each method that sets credentials replaces the previous ones.
#[derive(Clone)]
#[must_use]
pub struct Kubeconfig {
    server: String,
    ca: (&'static str, String),
    user: Value,
    namespace: Option<String>,
}

impl Kubeconfig {
    pub(crate) fn new(server: &str, ca_pem: &str) -> Self {
        let ca = ("certificate-authority-data", STANDARD.encode(ca_pem));
        Self { server: server.into(), ca, user: json!({}), namespace: None }
    }

    /// Connects to `url`, such as a proxy's, in place of the API server.
    pub fn server(mut self, url: impl Into<String>) -> Self {
        self.server = url.into();
        self
    }

    /// Sets the default namespace.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Names a CA file in place of the inline CA. The caller writes
    /// [`ControlPlane::ca_pem`](crate::ControlPlane::ca_pem) to it.
    pub fn ca_file(mut self, path: impl AsRef<Path>) -> Self {
        self.ca = ("certificate-authority", text(path));
        self
    }

    /// Authenticates with an inline token.
    pub fn token(self, token: &str) -> Self {
        self.user(json!({ "token": token }))
    }

    /// Authenticates with the token in a file, which the caller writes.
    pub fn token_file(self, path: impl AsRef<Path>) -> Self {
        self.user(json!({ "tokenFile": text(path) }))
    }

    /// Authenticates through an exec plugin of `client.authentication.k8s.io/v1`.
    pub fn exec(
        self,
        command: impl AsRef<Path>,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.user(json!({ "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": text(command),
            "args": args.into_iter().map(Into::into).collect::<Vec<String>>(),
            "interactiveMode": "Never",
        }}))
    }

    /// Authenticates with an inline client certificate.
    pub fn client_certificate(self, certificate: &ClientCertificate) -> Self {
        self.user(json!({
            "client-certificate-data": STANDARD.encode(certificate.certificate_pem()),
            "client-key-data": STANDARD.encode(certificate.key_pem()),
        }))
    }

    /// Authenticates with a certificate and a key in files, which the caller writes.
    pub fn client_certificate_files(
        self,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Self {
        self.user(json!({ "client-certificate": text(certificate), "client-key": text(key) }))
    }

    /// Sets the whole `user` entry, for what the other methods do not cover.
    pub fn user(mut self, user: Value) -> Self {
        self.user = user;
        self
    }

    /// The document, for a test that changes it further.
    pub fn to_json(&self) -> Value {
        let mut context = json!({ "cluster": "testkit", "user": "testkit" });
        if let Some(namespace) = &self.namespace {
            context["namespace"] = json!(namespace);
        }
        let (ca_key, ca) = &self.ca;
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testkit",
            "clusters": [{ "name": "testkit", "cluster": { "server": self.server, *ca_key: ca } }],
            "users": [{ "name": "testkit", "user": self.user }],
            "contexts": [{ "name": "testkit", "context": context }],
        })
    }

    /// The document as YAML.
    pub fn to_yaml(&self) -> Result<String> {
        serde_saphyr::to_string(&self.to_json()).cannot("serialize a kubeconfig")
    }

    /// Writes the document to `path` with [`replace_file`].
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        replace_file(path, self.to_yaml()?)
    }

    /// The configuration that kube makes of the document, less any proxy from the environment.
    pub async fn config(&self) -> Result<Config> {
        let document = serde_json::from_value(self.to_json()).cannot("read a kubeconfig")?;
        let mut config = Config::from_custom_kubeconfig(document, &KubeConfigOptions::default())
            .await
            .cannot("load a kubeconfig")?;
        config.proxy_url = None;
        Ok(config)
    }

    /// A stock kube client. Its own retries are off, so that a test sees each injected fault.
    pub async fn client(&self) -> Result<Client> {
        let mut config = self.config().await?;
        config.default_retry = false;
        Client::try_from(config).cannot("build a client")
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubeconfig")
            .field("server", &self.server)
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}

fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().into_owned()
}
