//! Downloads, through the environment's proxy and trusting the system's roots.

use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::{
    error::{Context as _, Error, Result},
    pki,
};

pub(super) fn get(url: &str) -> Result<ureq::Body> {
    let uri: http::Uri = url.parse().cannot(format_args!("use {url:?} as a URL"))?;
    // `SSL_CERT_FILE` and `SSL_CERT_DIR` replace the system's store, on macOS too.
    let roots = rustls_native_certs::load_native_certs();
    if roots.certs.is_empty() && uri.scheme_str() == Some("https") {
        let causes: String = roots.errors.iter().map(|error| format!(": {error}")).collect();
        return Err(Error::new(format!(
            "there is no root certificate to check {url} against{causes}; \
             install ca-certificates, or correct SSL_CERT_FILE"
        )));
    }
    let roots = roots.certs.iter().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(pki::provider());
    let mut config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(60)))
        .timeout_global(Some(Duration::from_secs(30 * 60)));
    if matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        config = config.proxy(None);
    }
    let response = config.build().new_agent().get(uri).call();
    Ok(response.cannot(format_args!("fetch {url}"))?.into_body())
}
