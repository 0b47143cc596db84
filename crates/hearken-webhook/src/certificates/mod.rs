//! Where the server's certificate comes from.

pub(crate) mod identity;
mod renewal;
pub(crate) mod secret;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use kube_core::ApiResource;

use self::identity::Identity;
use crate::api::Object;

/// The source of the server's certificate: [`SelfSigned`], [`Files`] or none.
#[derive(Clone, Debug)]
pub struct Certificates(pub(crate) Source);

#[derive(Clone, Debug)]
pub(crate) enum Source {
    SelfSigned(SelfSigned),
    Files(Files),
    Plain,
}

impl Certificates {
    /// Serves plain HTTP. The API server speaks only TLS, so a proxy in front must end that.
    pub fn none() -> Self {
        Self(Source::Plain)
    }
}

impl From<SelfSigned> for Certificates {
    fn from(settings: SelfSigned) -> Self {
        Self(Source::SelfSigned(settings))
    }
}

impl From<Files> for Certificates {
    fn from(files: Files) -> Self {
        Self(Source::Files(files))
    }
}

/// A certificate that the replicas make, share through a Secret, and renew.
///
/// Deleting the Secret starts a renewal. So does a release that needs another host name, which is
/// unready until the renewal ends.
#[derive(Clone, Debug)]
#[must_use]
pub struct SelfSigned {
    pub(crate) secret: String,
    pub(crate) extra_names: Vec<String>,
    pub(crate) lifetime: Duration,
    pub(crate) renew_after: Option<Duration>,
    pub(crate) overlap: Duration,
}

impl SelfSigned {
    /// Keeps the certificate in this Secret, in the webhooks' namespace.
    pub fn new(secret: impl Into<String>) -> Self {
        Self {
            secret: secret.into(),
            extra_names: Vec::new(),
            lifetime: Duration::from_secs(365 * 24 * 60 * 60),
            renew_after: None,
            overlap: Duration::from_secs(60),
        }
    }

    /// Adds a host name or IP address to the one in the webhooks' address.
    pub fn extra_name(mut self, name: impl Into<String>) -> Self {
        self.extra_names.push(name.into());
        self
    }

    /// Sets how long a new certificate is valid. The default is 365 days.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Renews at this age, if that comes before two thirds of the certificate's lifetime.
    pub fn renew_after(mut self, age: Duration) -> Self {
        self.renew_after = Some(age);
        self
    }

    /// Sets how long a new CA is published before its certificate is served, so that every API
    /// server has heard of it. The default is a minute.
    pub fn overlap(mut self, overlap: Duration) -> Self {
        self.overlap = overlap;
        self
    }

    pub(crate) fn object(&self, namespace: &str) -> Object {
        let resource = ApiResource::erase::<Secret>(&());
        Object { resource, namespace: Some(namespace.into()), name: self.secret.clone() }
    }
}

/// PEM files that something else renews. They are reloaded, and the last good pair is kept.
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    certificate: PathBuf,
    key: PathBuf,
    ca: Option<PathBuf>,
}

impl Files {
    /// A certificate chain, and its unencrypted key.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: certificate.into(), key: key.into(), ca: None }
    }

    /// Publishes this CA in managed configurations. Otherwise their `caBundle` is left alone.
    pub fn ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca = Some(path.into());
        self
    }

    pub(crate) async fn load(&self) -> Result<Identity, String> {
        let (chain, key) = (read(&self.certificate).await?, read(&self.key).await?);
        let ca = match &self.ca {
            Some(path) => Some(read(path).await?),
            None => None,
        };
        Identity::parse(chain, key, ca).map_err(|cause| {
            format!(
                "cannot use the certificate {:?} with {:?}: {cause}",
                self.certificate, self.key
            )
        })
    }
}

pub(crate) async fn read(path: &Path) -> Result<Vec<u8>, String> {
    tokio::fs::read(path).await.map_err(|error| format!("cannot read {path:?}: {error}"))
}
