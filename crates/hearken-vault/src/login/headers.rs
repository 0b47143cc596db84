//! The headers that say who a request is from.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use kube_client::{Config, config::AuthInfo};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, limits::TOKEN_BYTES};

/// What is escaped where the key of an extra becomes part of a header's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The user's own headers, and those of impersonation. kube's layer would refuse a name that is not
/// ASCII.
pub(super) fn extra_headers(config: &Config) -> Result<HeaderMap, Error> {
    let unfit = || Error::config("an impersonated name, group or extra cannot go in a header");
    let mut headers: HeaderMap = config.headers.iter().cloned().collect();
    let mut add = |name: &str, values: &[String]| {
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(|_| unfit())?;
        for value in values {
            headers.append(&name, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unfit())?);
        }
        Ok::<_, Error>(())
    };
    let auth = &config.auth_info;
    add("user", auth.impersonate.as_slice())?;
    add("uid", auth.impersonate_uid.as_slice())?;
    add("group", auth.impersonate_groups.as_deref().unwrap_or_default())?;
    for (key, values) in auth.impersonate_user_extra.iter().flatten() {
        add(&format!("extra-{}", utf8_percent_encode(key, ESCAPED)), values)?;
    }
    Ok(headers)
}

pub(super) fn authorization(
    token: Option<&SecretString>,
    auth: &AuthInfo,
) -> Result<Option<HeaderValue>, Error> {
    match (token, &auth.username) {
        (Some(token), _) => bearer(token.expose_secret()).map(Some),
        (None, Some(user)) => {
            let password = auth.password.as_ref().map_or("", |password| password.expose_secret());
            basic(user, password).map(Some)
        }
        (None, None) => Ok(None),
    }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, Error> {
    match token.trim() {
        "" => Err(Error::config("the token is empty")),
        token if token.len() > TOKEN_BYTES => {
            Err(Error::config(format!("the token is longer than {} KiB", TOKEN_BYTES >> 10)))
        }
        token => sensitive(format!("Bearer {token}")),
    }
}

pub(super) fn basic(user: &str, password: &str) -> Result<HeaderValue, Error> {
    sensitive(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn sensitive(text: String) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| Error::config("the token holds a line break or is not printable ASCII"))?;
    value.set_sensitive(true);
    Ok(value)
}
