//! Which servers to trust. Every check of a certificate is webpki's.
//!
//! webpki takes a root as a bare name and key. To Go it stays a certificate: a server may present
//! that very one, and it vouches for others only if it is a CA and has not expired.

use std::sync::Arc;

use rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use webpki::{EndEntityCert, KeyUsage};

use super::provider::provider;

pub(in crate::transport) enum Trust<'a> {
    /// In DER.
    Roots(&'a [Vec<u8>]),
    System,
    Anybody,
}

impl Trust<'_> {
    pub(super) fn verifier(self) -> Result<Arc<dyn ServerCertVerifier>, Error> {
        let algorithms = provider().signature_verification_algorithms;
        let roots = match self {
            Self::Roots(roots) => roots.iter().cloned().map(CertificateDer::from).collect(),
            // Go too leaves the verdict to these systems.
            Self::System if cfg!(any(target_vendor = "apple", windows)) => {
                return Ok(Arc::new(rustls_platform_verifier::Verifier::new(provider())?));
            }
            Self::System => system_roots()?,
            Self::Anybody => return Ok(Arc::new(Insecure(algorithms))),
        };
        Ok(Arc::new(Roots { roots, algorithms }))
    }
}

fn system_roots() -> Result<Vec<CertificateDer<'static>>, Error> {
    let roots = rustls_native_certs::load_native_certs().certs;
    if roots.is_empty() {
        return Err(Error::General("no CA is named, and the system has no roots".to_owned()));
    }
    Ok(roots)
}

/// What webpki makes of a trusted certificate, taken alone.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Authority,
    Server,
    /// It is out of date, or neither a CA nor meant for a server.
    Unfit,
    /// webpki reads it only as a root, as it does any of version 1.
    Unread,
}

impl Role {
    fn of(certificate: &CertificateDer, now: UnixTime) -> Self {
        let Ok(parsed) = EndEntityCert::try_from(certificate) else { return Self::Unread };
        // webpki checks the dates, then the CA flag, then the purpose, and only then looks for an
        // issuer. So the error says how far it got.
        match parsed.verify_for_usage(&[], &[], &[], now, KeyUsage::server_auth(), None, None) {
            Err(webpki::Error::CaUsedAsEndEntity) => Self::Authority,
            Err(webpki::Error::UnknownIssuer) => Self::Server,
            _ => Self::Unfit,
        }
    }
}

#[derive(Debug)]
struct Roots {
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Roots {
    fn verify_chain(
        &self,
        server: &ParsedCertificate,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let up_to = |roots: Vec<&CertificateDer>| {
            let (mut store, all) = (RootCertStore::empty(), self.algorithms.all);
            store.add_parsable_certificates(roots.into_iter().cloned());
            verify_server_cert_signed_by_trust_anchor(server, &store, intermediates, now, all)
        };
        let signs = |root: &&_| matches!(Role::of(root, now), Role::Authority | Role::Unread);
        let (authorities, others) = self.roots.iter().partition(signs);
        up_to(authorities).map_err(|error| match up_to(others) {
            Ok(()) => Error::General(
                "the server's root certificate has expired, is not yet valid, or is no CA".into(),
            ),
            Err(_) => error,
        })
    }
}

impl ServerCertVerifier for Roots {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(server)?;
        let trusted_itself = self.roots.iter().any(|root| root == server)
            && matches!(Role::of(server, now), Role::Authority | Role::Server);
        if !trusted_itself {
            self.verify_chain(&parsed, intermediates, now)?;
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, server, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// `insecure-skip-tls-verify`. A signature by a key that nobody vouches for proves nothing, so it
/// goes unchecked too, and certificates that webpki cannot read work.
#[derive(Debug)]
struct Insecure(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Insecure {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
