//! Turns bytes into text, YAML, certificates and keys, with errors that never quote them.

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::PAD},
};
use encoding_rs::UTF_8;
use rustls::{
    RootCertStore,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};
use serde_json::Value;
use serde_saphyr::{Budget, DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::Error;

/// UTF-8, unless a byte order mark says UTF-16, which PowerShell's `>` writes.
pub(super) fn text(bytes: &[u8]) -> Result<String, Error> {
    match UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::config("is not UTF-8 text, nor UTF-16 with a byte order mark")),
    }
}

/// The first document, which is all that kubectl reads. JSON is YAML too.
pub(super) fn yaml(text: &str) -> Result<Value, Error> {
    yaml_within(text, Budget::default())
}

pub(super) fn yaml_within(text: &str, budget: Budget) -> Result<Value, Error> {
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    // A token in hexadecimal may look like `12e3456`.
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    let first = serde_saphyr::read_with_options(&mut text.as_bytes(), options).next();
    // Read directly, serde_json's value takes one odd key for an order to parse a string as JSON,
    // and that escapes every limit on nesting.
    let document = first.unwrap_or(Ok(serde_value::Value::Unit)).map_err(|error| {
        let problem = match is_over_budget(&error) {
            true => "YAML too large or too deeply nested",
            false => "malformed YAML",
        };
        let place =
            error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        Error::config(format!("{problem}{}", place.unwrap_or_default()))
    })?;
    serde_json::to_value(document).map_err(|_| Error::config("malformed YAML: a key is not text"))
}

fn is_over_budget(error: &serde_saphyr::Error) -> bool {
    match error {
        serde_saphyr::Error::AliasError { error, .. } => is_over_budget(error),
        error => matches!(error, serde_saphyr::Error::Budget { .. }),
    }
}

/// The bytes in a `*-data` field.
pub(super) fn base64(data: &str) -> Result<Vec<u8>, Error> {
    const LIKE_GO: GeneralPurpose =
        GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    let data: String = data.split_ascii_whitespace().collect();
    LIKE_GO.decode(data).map_err(|_| Error::config("is not base64"))
}

/// The PEM blocks of one type. What stands between them need not be text.
fn blocks<T: PemObject>(bytes: &[u8]) -> Vec<Result<T, pem::Error>> {
    T::pem_slice_iter(UTF_8.decode(bytes).0.as_bytes()).collect()
}

/// At least one. Damaged blocks are skipped, as in Go.
pub(super) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Vec<_> = blocks(pem).into_iter().flatten().collect();
    if all.is_empty() {
        return Err(Error::config("holds no PEM certificate"));
    }
    Ok(all)
}

/// The certificates that can serve as roots, in DER. Go skips the others too.
pub(super) fn roots(pem: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
    let mut roots = certificates(pem)?;
    roots.retain(|der| RootCertStore::empty().add(der.clone()).is_ok());
    if roots.is_empty() {
        return Err(Error::config("holds no usable CA certificate"));
    }
    Ok(roots.iter().map(|der| der.to_vec()).collect())
}

/// Whether the last block has no end, as while the file is being written.
pub(super) fn is_cut_short(pem: &[u8]) -> bool {
    matches!(blocks::<CertificateDer>(pem).last(), Some(Err(pem::Error::MissingSectionEnd { .. })))
}

/// The first key. As in Go, its encoding is told from its content, since labels can be wrong.
pub(super) fn private_key(pem: &[u8]) -> Result<PrivateKeyDer<'static>, Error> {
    let labelled = blocks::<PrivateKeyDer>(pem).into_iter().flatten().next();
    labelled
        .and_then(|key| key.secret_der().to_vec().try_into().ok())
        .ok_or_else(|| Error::config("holds no complete, unencrypted PEM private key"))
}
