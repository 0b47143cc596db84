use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, crypto::CryptoProvider, pki_types::PrivateKeyDer,
};
use time::OffsetDateTime;

use crate::error::{Context as _, Error, Result};

/// A control plane's certificate authority, for servers and clients alike.
pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    pub(crate) fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = named(&crate::files::unique("hearken-testkit"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let issuer = CertifiedIssuer::self_signed(params, key()?).cannot("create a CA")?;
        Ok(Self { issuer })
    }

    pub(crate) fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub(crate) fn der(&self) -> Vec<u8> {
        self.issuer.der().to_vec()
    }

    /// A serving certificate for every name of loopback.
    pub(crate) fn server(&self) -> Result<(Certificate, KeyPair)> {
        let names = ["localhost", "127.0.0.1", "::1", "kubernetes.default.svc"].map(String::from);
        let mut params = CertificateParams::new(names).cannot("name a server certificate")?;
        params.distinguished_name = named("kube-apiserver");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(&params)
    }

    pub(crate) fn client(&self, user: &str, lifetime: Duration) -> Result<ClientCertificate> {
        let now = OffsetDateTime::now_utc().truncate_to_second();
        let not_after = time::Duration::try_from(lifetime)
            .ok()
            .and_then(|lifetime| now.checked_add(lifetime))
            .ok_or_else(|| Error::new(format!("no certificate can last {lifetime:?}")))?
            .truncate_to_second();
        let mut params = CertificateParams::default();
        params.distinguished_name = named(user);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.not_before = now;
        params.not_after = not_after;
        let (certificate, key) = self.sign(&params)?;
        Ok(ClientCertificate {
            certificate: certificate.pem(),
            key: key.serialize_pem(),
            expires_at: not_after.into(),
        })
    }

    pub(crate) fn server_tls(&self) -> Result<ServerConfig> {
        let (certificate, key) = self.server()?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|tls| {
                tls.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key)
            })
            .cannot("set up a TLS server")
    }

    pub(crate) fn client_tls(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).cannot("trust the CA")?;
        ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map(|tls| tls.with_root_certificates(roots).with_no_client_auth())
            .cannot("set up a TLS client")
    }

    fn sign(&self, params: &CertificateParams) -> Result<(Certificate, KeyPair)> {
        let key = key()?;
        Ok((params.signed_by(&key, &self.issuer).cannot("sign a certificate")?, key))
    }
}

#[expect(deprecated, reason = "kube uses ring, and one provider is enough")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn key() -> Result<KeyPair> {
    KeyPair::generate().cannot("generate a key")
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

/// A client certificate and its key, from
/// [`ControlPlane::client_certificate`](crate::ControlPlane::client_certificate).
#[derive(Clone)]
pub struct ClientCertificate {
    certificate: String,
    key: String,
    expires_at: SystemTime,
}

impl ClientCertificate {
    /// The certificate, as PEM.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    /// The private key, as PEM.
    pub fn key_pem(&self) -> &str {
        &self.key
    }

    /// The end of the certificate's validity, which is a whole second.
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }
}

impl fmt::Debug for ClientCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientCertificate")
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}
