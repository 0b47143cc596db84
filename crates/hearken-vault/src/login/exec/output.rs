//! Collects and parses what a plugin prints.

use jiff::{Timestamp, fmt::temporal::Pieces};
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    Error,
    limits::CREDENTIAL_BYTES,
    login::{decode, document::Node, headers::bearer},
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
        let document = decode::text(&self.0).and_then(|text| decode::yaml(&text));
        document
            .map_err(|error| error.at("output"))
            .and_then(|document| credential(&document, version))
            .map_err(|error| Error::login(error.to_string()))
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
    let token = field(&status, "token", |token| bearer(token).map(|_| token.into()))?;
    let chain =
        field(&status, "clientCertificateData", |pem| decode::certificates(pem.as_bytes()))?;
    let key = field(&status, "clientKeyData", |pem| decode::private_key(pem.as_bytes()))?;
    let identity = match (chain, key) {
        (Some(chain), Some(key)) => {
            Some(Identity::new(chain, key).map_err(|error| error.at(status.place()))?)
        }
        (None, None) if token.is_some() => None,
        _ => return Err(status.error("needs token, or clientCertificateData with clientKeyData")),
    };
    let expires_at = field(&status, "expirationTimestamp", time)?;
    Ok(Issued { token, identity, expires_at })
}

fn time(text: &str) -> Result<Timestamp, Error> {
    // The usual way to say "never" is the last day of 9999, which a `Timestamp` just fails to reach.
    if Pieces::parse(text).is_ok_and(|time| time.date().year() == 9999) {
        return Ok(Timestamp::MAX);
    }
    text.parse().map_err(|_| Error::config("is not an RFC 3339 time"))
}

fn field<T>(
    status: &Node,
    key: &str,
    parse: impl Fn(&str) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let (field, text) = (status.get(key)?, status.text(key)?);
    text.as_deref().map(parse).transpose().map_err(|error| error.at(field.place()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;

    const V1: &str = "client.authentication.k8s.io/v1";
    const SECRET: &str = "hunter2";

    fn parse(bytes: &[u8], chunk: usize) -> Result<(Option<String>, Option<Timestamp>), String> {
        let mut output = Output::default();
        let pushed = bytes.chunks(chunk).try_for_each(|chunk| output.push(chunk));
        let issued = pushed.and_then(|()| output.parse(V1)).map_err(|error| error.to_string())?;
        Ok((issued.token.map(|token| token.expose_secret().to_owned()), issued.expires_at))
    }

    fn printed(status: Value) -> Vec<u8> {
        json!({ "apiVersion": V1, "kind": "ExecCredential", "status": status }).to_string().into()
    }

    #[test]
    fn endless_output_is_refused_at_the_limit() {
        let mut output = Output::default();
        let taken = (0..2048).take_while(|_| output.push(&[b' '; 1024]).is_ok()).count();
        assert_eq!(taken * 1024, CREDENTIAL_BYTES);
    }

    #[test]
    fn errors_name_the_field_and_not_its_value() {
        for (output, expected) in [
            (printed(json!(SECRET)), "status: expected a mapping"),
            (printed(json!({})), "status: needs token"),
            (printed(json!({ "token": [SECRET] })), "status.token: expected a string"),
            (printed(json!({ "token": "hunter2\nx" })), "status.token: the token holds"),
            (printed(json!({ "clientKeyData": SECRET })), "status.clientKeyData: holds no"),
            (printed(json!({ "token": "a", "expirationTimestamp": SECRET })), "RFC 3339"),
            (json!({ "apiVersion": SECRET }).to_string().into(), "apiVersion: must be"),
            (SECRET.into(), "output: expected a mapping"),
            (format!("{{\"token\": \"{SECRET}").into(), "malformed YAML at line 1"),
            (vec![b'['; 100_000], "YAML"),
        ] {
            let error = parse(&output, 7).unwrap_err();
            assert!(error.contains(expected) && !error.contains(SECRET), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_credential_survives_any_chunking(
            token in "[!-~]{1,80}", second in 0..4_000_000_000_i64, chunk in 1..64_usize,
        ) {
            let expiry = Timestamp::from_second(second).unwrap();
            let output = printed(json!({ "token": token, "expirationTimestamp": expiry.to_string(), "note": "é世" }));
            prop_assert_eq!(parse(&output, chunk), Ok((Some(token), Some(expiry))));
        }

        #[test]
        fn arbitrary_bytes_are_refused(bytes: Vec<u8>, chunk in 1..64_usize) {
            prop_assert!(parse(&bytes, chunk).is_err());
        }

        #[test]
        fn damaged_output_reads_the_same_in_any_chunks_and_is_never_quoted(
            noise in prop::collection::vec(any::<u8>(), 0..4),
            at: prop::sample::Index, cut in 0..12_usize, chunk in 1..64_usize,
        ) {
            let mut output = printed(json!({ "token": SECRET }));
            let at = at.index(output.len());
            output.splice(at..(at + cut).min(output.len()), noise);
            let result = parse(&output, chunk);
            prop_assert_eq!(&result, &parse(&output, usize::MAX));
            prop_assert!(!result.is_err_and(|error| error.contains(SECRET)));
        }
    }
}
