//! The certificates for a collector that speaks HTTPS.

use std::{fmt::Display, sync::Arc};

use rustls::{
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _},
    sign::CertifiedKey,
};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

#[derive(Debug)]
pub(crate) struct TlsFiles {
    /// In place of the system's.
    pub(crate) roots: Option<File>,
    /// The client's certificate, and its key.
    pub(crate) identity: Option<(File, File)>,
}

/// A file that a variable names.
#[derive(Debug)]
pub(crate) struct File {
    pub(crate) variable: String,
    pub(crate) path: String,
}

impl TlsFiles {
    pub(crate) fn load(&self) -> Result<TlsConfig, String> {
        #[expect(deprecated, reason = "ring is kube's default; a program may install another")]
        let provider = CryptoProvider::get_default()
            .cloned()
            .unwrap_or_else(|| Arc::new(ring::default_provider()));
        let roots = match &self.roots {
            Some(file) => file.certificates()?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        if roots.is_empty() {
            return Err("the system has no root certificates: install some, or set \
                        OTEL_EXPORTER_OTLP_CERTIFICATE"
                .to_owned());
        }
        let identity = self.identity.as_ref().map(|(chain, key)| identity(chain, key, &provider));
        let config = TlsConfig::builder()
            .root_certs(RootCerts::from(for_ureq(&roots)))
            .client_cert(identity.transpose()?)
            .unversioned_rustls_crypto_provider(provider);
        Ok(config.build())
    }
}

fn identity(chain: &File, key: &File, provider: &CryptoProvider) -> Result<ClientCert, String> {
    let (chain, pem) = (chain.certificates()?, key.read()?);
    let der = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| key.unusable("it has no PEM key"))?;
    // ureq would panic on a key that does not fit.
    CertifiedKey::from_der(chain.clone(), der, provider).map_err(|error| key.unusable(error))?;
    let key = PrivateKey::from_pem(&pem).map_err(|error| key.unusable(error))?;
    Ok(ClientCert::new_with_certs(&for_ureq(&chain), key))
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

impl File {
    fn read(&self) -> Result<Vec<u8>, String> {
        std::fs::read(&self.path).map_err(|error| self.unusable(error))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let pem = self.read()?;
        let found = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
        let found = found.ok().filter(|found| !found.is_empty());
        found.ok_or_else(|| self.unusable("it has no PEM certificate, or a broken one"))
    }

    /// Without the path, since people put the key itself in the variable by mistake.
    fn unusable(&self, why: impl Display) -> String {
        format!("cannot use the file that {} names: {why}", self.variable)
    }
}
