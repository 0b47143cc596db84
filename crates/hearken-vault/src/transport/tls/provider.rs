//! The process's crypto provider, with the ECDSA that Go has and ring lacks.

use std::sync::{Arc, LazyLock};

use rustls::{
    SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, WebPkiSupportedAlgorithms},
    pki_types::PrivateKeyDer,
    sign::SigningKey,
};

use super::ecdsa;

/// A process's default is set only once, so this never goes out of date, and leaks only once.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    #[expect(deprecated, reason = "ring is kube's default; a program may install another")]
    let ring = rustls::crypto::ring::default_provider();
    // rustls does the same, but panics if some other dependency has enabled a second provider.
    let _ = ring.clone().install_default();
    let base = CryptoProvider::get_default().map_or(ring, |installed| (**installed).clone());
    // A program that installs a validated module wants no cryptography beside it.
    Arc::new(if base.fips() { base } else { extend(base) })
});

pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::clone(&PROVIDER)
}

fn extend(base: CryptoProvider) -> CryptoProvider {
    let WebPkiSupportedAlgorithms { all, mapping } = base.signature_verification_algorithms;
    let mut mapping = mapping.to_vec();
    let p521 = SignatureScheme::ECDSA_NISTP521_SHA512;
    if mapping.iter().all(|(scheme, _)| *scheme != p521) {
        mapping.push((p521, ecdsa::WITH_SHA512));
    }
    CryptoProvider {
        signature_verification_algorithms: WebPkiSupportedAlgorithms {
            all: [all, ecdsa::WITH_SHA512, ecdsa::P521_WITH_SHORTER_HASHES].concat().leak(),
            mapping: mapping.leak(),
        },
        key_provider: Box::leak(Box::new(Keys(base.key_provider))),
        ..base
    }
}

#[derive(Debug)]
struct Keys(&'static dyn KeyProvider);

impl KeyProvider for Keys {
    fn load_private_key(
        &self,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        let loaded = self.0.load_private_key(key.clone_key());
        loaded.or_else(|error| ecdsa::signing_key(key.secret_der()).ok_or(error))
    }
}
