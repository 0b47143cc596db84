//! Checks PEM input, with errors that never quote it.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::files::decode;
use crate::Error;

/// The text in a `*-data` field.
pub(super) fn from_base64(data: &str) -> Result<String, Error> {
    let data: String = data.split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(data).map_err(|_| Error::config("is not base64"))?;
    decode(&bytes).ok_or_else(|| Error::config("does not decode to PEM text"))
}

/// At least one certificate, in DER. A bundle that is cut short is refused whole.
pub(super) fn certificates(pem: &str) -> Result<Vec<Vec<u8>>, Error> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).map(|der| der.map(|der| der.to_vec()));
    match all.collect::<Result<Vec<_>, _>>() {
        Ok(all) if all.is_empty() => Err(Error::config("holds no PEM certificate")),
        Ok(all) => Ok(all),
        Err(_) => Err(Error::config("holds malformed or incomplete PEM")),
    }
}

/// The certificates that can serve as roots. Go skips the others too.
pub(super) fn roots(pem: &str) -> Result<Vec<Vec<u8>>, Error> {
    let mut roots = certificates(pem)?;
    roots.retain(|der| RootCertStore::empty().add(der.as_slice().into()).is_ok());
    if roots.is_empty() {
        return Err(Error::config("holds no usable CA certificate"));
    }
    Ok(roots)
}

pub(super) fn check_key(pem: &str) -> Result<(), Error> {
    let mut keys = PrivateKeyDer::pem_slice_iter(pem.as_bytes()).peekable();
    if keys.peek().is_some() && keys.all(|key| key.is_ok()) {
        return Ok(());
    }
    Err(Error::config("holds no complete, unencrypted PEM private key"))
}

pub(super) fn encode(certificates: &[Vec<u8>]) -> String {
    let mut pem = String::new();
    for der in certificates {
        pem += "-----BEGIN CERTIFICATE-----\n";
        for line in der.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem += "-----END CERTIFICATE-----\n";
    }
    pem
}
