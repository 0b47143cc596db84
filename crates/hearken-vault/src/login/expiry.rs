//! The expiry that a token states itself. Nothing is verified: it only times the renewal.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;

pub(super) fn of_token(token: &str) -> Option<Timestamp> {
    let claims = token.split('.').nth(1)?.trim_end_matches('=');
    // Not serde_json's value, for the reason that `decode::yaml_within` gives.
    let mut claims: HashMap<String, serde_value::Value> =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    Timestamp::from_second(claims.remove("exp")?.deserialize_into::<f64>().ok()? as i64).ok()
}
