//! The `caBundle` in a webhook's `clientConfig`. No I/O.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::Value;

use crate::certificates::identity::{Anchor, Anchors};

/// How many CAs besides its own a replica keeps in a bundle: those that expire last.
const MAX_OTHER_ANCHORS: usize = 16;

pub(crate) fn of(webhook: &Value) -> Anchors {
    let text = webhook["clientConfig"]["caBundle"].as_str().unwrap_or_default();
    Anchor::all_in(&BASE64_STANDARD.decode(text).unwrap_or_default())
}

/// Adds `anchors` to the CAs that are there, since other replicas may still serve under those.
pub(crate) fn extended(published: &Anchors, anchors: &Anchors, now: Timestamp) -> Option<String> {
    let others = published.iter().rev().filter(|ca| now < ca.not_after && !anchors.contains(ca));
    let pem: String =
        anchors.iter().chain(others.take(MAX_OTHER_ANCHORS)).map(Anchor::pem).collect();
    (!pem.is_empty()).then(|| BASE64_STANDARD.encode(pem))
}
