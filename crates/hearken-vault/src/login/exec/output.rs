//! Collects and parses what a plugin prints.

use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    Error,
    limits::CREDENTIAL_BYTES,
    login::{document::Node, files::decode, pem, resolve::bearer},
    transport::Identity,
};

/// A token, a certificate, or both.
#[derive(Clone)]
pub(in crate::login) struct Issued {
    pub token: Option<SecretString>,
    pub identity: Option<Identity>,
    pub expires_at: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Output(Vec<u8>);

impl Output {
    pub(super) fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        if self.0.len() + chunk.len() > CREDENTIAL_BYTES {
            return Err(Error::login(format!("printed more than {} MiB", CREDENTIAL_BYTES >> 20)));
        }
        self.0.extend_from_slice(chunk);
        Ok(())
    }

    pub(super) fn parse(&self, version: &str) -> Result<Issued, Error> {
        let text = decode(&self.0).ok_or_else(|| Error::login("output: is not text"))?;
        let document = serde_json::from_str(&text).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            Error::login(format!("output: malformed JSON at line {line}, column {column}"))
        })?;
        credential(&document, version).map_err(|error| Error::login(error.to_string()))
    }
}

fn credential(document: &Value, version: &str) -> Result<Issued, Error> {
    let root = Node::root(document, "output");
    for (key, expected) in [("kind", "ExecCredential"), ("apiVersion", version)] {
        if root.text(key)?.is_some_and(|found| found != expected) {
            return Err(root.get(key)?.error(format!("must be {expected}")));
        }
    }
    let status = root.get("status")?;
    let checked = |key, check: fn(&str) -> Result<(), Error>| {
        let (field, text) = (status.get(key)?, status.text(key)?);
        text.as_deref().map(check).transpose().map_err(|error| error.at(field.place()))?;
        Ok::<_, Error>(text)
    };
    let token = checked("token", |token| bearer(token).map(drop))?;
    let certificate = checked("clientCertificateData", |pem| pem::certificates(pem).map(drop))?;
    let identity = match (certificate, checked("clientKeyData", pem::check_key)?) {
        (Some(certificate), Some(key)) => Some(Identity { certificate, key: key.into() }),
        (None, None) if token.is_some() => None,
        _ => return Err(status.error("needs token, or clientCertificateData with clientKeyData")),
    };
    let expiry = status.get("expirationTimestamp")?;
    let expires_at = status.text("expirationTimestamp")?.map(|text| text.parse()).transpose();
    let expires_at = expires_at.map_err(|_| expiry.error("is not an RFC 3339 time"))?;
    Ok(Issued { token: token.map(Into::into), identity, expires_at })
}
