use http::Uri;
use serde_json::{Value, json};

/// The port of the Service, whatever port the Pods listen on.
pub(crate) const SERVICE_PORT: u16 = 443;

/// Where the API server finds the webhooks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(pub(crate) Place);

impl Address {
    /// Port 443 of this Service, in the webhooks' [namespace](crate::Webhooks::namespace).
    pub fn service(name: impl Into<String>) -> Self {
        Self(Place::Service(name.into()))
    }

    /// An `https://host:port` URL with no path, for a server outside the cluster.
    ///
    /// A laptop's host is `host.k3d.internal` for k3d, `host.minikube.internal` for minikube, and
    /// `host.docker.internal` for Docker Desktop.
    pub fn url(url: impl Into<String>) -> Self {
        Self(Place::Url(url.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Service(String),
    Url(String),
}

impl Place {
    /// The name that the API server expects in the certificate, or `None` for a bad URL.
    pub(crate) fn host(&self, namespace: &str) -> Option<String> {
        match self {
            Self::Service(name) => Some(format!("{name}.{namespace}.svc")),
            Self::Url(url) => {
                let uri: Uri = url.parse().ok()?;
                let plain = uri.path() == "/" && !url.contains(['@', '?', '#']);
                let host = uri.host().filter(|_| plain && uri.scheme_str() == Some("https"))?;
                Some(host.trim_matches(['[', ']']).to_owned())
            }
        }
    }

    pub(crate) fn client_config(&self, namespace: &str, path: &str) -> Value {
        match self {
            Self::Service(name) => json!({ "service": {
                "namespace": namespace, "name": name, "port": SERVICE_PORT, "path": path,
            }}),
            Self::Url(url) => json!({ "url": format!("{}{path}", url.trim_end_matches('/')) }),
        }
    }
}
