//! The TLS settings of a connection.
//!
//! kube's own are not used, because they refuse keys and certificates that kubectl takes.

mod ecdsa;
mod identity;
mod provider;
mod trust;

use std::sync::Arc;

use rustls::ClientConfig;

pub(crate) use self::identity::Identity;
pub(super) use self::trust::Trust;
use crate::Error;

pub(super) fn client_config(
    trust: Trust,
    identity: Option<&Identity>,
) -> Result<ClientConfig, Error> {
    let failed = |error| Error::config(format!("cannot set up TLS: {error}"));
    let builder = ClientConfig::builder_with_provider(provider::provider())
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .dangerous()
        .with_custom_certificate_verifier(trust.verifier().map_err(failed)?);
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(identity.resolver())),
        None => builder.with_no_client_auth(),
    })
}
