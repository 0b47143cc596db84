use std::sync::Arc;

use rustls::{
    RootCertStore, ServerConfig,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::SingleCertAndKey,
};

use crate::certificates::identity::{Anchor, Identity, provider};

pub(crate) fn verifier(pem: &[u8]) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(Anchor::all_in(pem).into_iter().map(|ca| ca.der.into()));
    WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .map_err(|error| error.to_string())
}

pub(crate) fn config(
    identity: &Identity,
    client_ca: Option<&[u8]>,
) -> Result<ServerConfig, String> {
    let verifier =
        client_ca.map_or_else(|| Ok(WebPkiClientVerifier::no_client_auth()), verifier)?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| format!("cannot set up TLS: {error}"))?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&identity.key))));
    // With one request on a connection at a time, calls spread over the replicas, and the limit
    // on connections bounds the handlers too.
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}
