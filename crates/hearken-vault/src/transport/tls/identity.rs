//! A client certificate and its key.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::provider::provider;
use crate::Error;

#[derive(Clone)]
pub(crate) struct Identity {
    certified: Arc<CertifiedKey>,
    pub expires_at: Option<Timestamp>,
}

impl Identity {
    /// Fails if the key is unusable or does not belong to the first certificate. Whether the chain
    /// is any good is for the server to say.
    pub(crate) fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, Error> {
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            Error::config(
                "the key must be Ed25519, ECDSA on P-256, P-384 or P-521, or RSA of 2048, 3072 or \
                 4096 bits",
            )
        })?;
        // rustls can compare the two as well, but cannot read a certificate of version 1.
        let (_, leaf) = chain
            .first()
            .and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok())
            .ok_or_else(|| Error::config("the client certificate is malformed"))?;
        if key.public_key().is_some_and(|public| *public != *leaf.public_key().raw) {
            return Err(Error::config("the key does not belong to the client certificate"));
        }
        let expires_at = Timestamp::from_second(leaf.validity().not_after.timestamp()).ok();
        Ok(Self { certified: Arc::new(CertifiedKey::new(chain, key)), expires_at })
    }

    pub(super) fn resolver(&self) -> SingleCertAndKey {
        Arc::clone(&self.certified).into()
    }
}

/// The certificate determines the key.
impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.certified.cert == other.certified.cert
    }
}
