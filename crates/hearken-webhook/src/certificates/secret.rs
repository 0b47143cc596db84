//! The Secret through which replicas share a self-signed certificate. Its layout is a stored format.
//!
//! | Field | Content |
//! |---|---|
//! | Annotation `hearken-webhook/format` | `1` |
//! | `tls.crt`, `tls.key`, `ca.crt` | The current certificate, its PKCS #8 key (ECDSA P-256) and its CA, in PEM |
//! | `next-tls.crt`, `next-tls.key`, `next-ca.crt` | The same for the staged certificate, during a renewal only |
//!
//! Other keys and annotations are kept. You may create the Secret empty, as type `Opaque`. A Secret
//! with another format, or with data and no annotation, is reported and never written. A damaged
//! certificate is replaced.

use std::collections::BTreeSet;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube_client::Client;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    SelfSigned,
    identity::{Anchors, Identity},
    renewal::{Situation, Step, decide},
};
use crate::api::{Object, Setback};

const FORMAT_ANNOTATION: &str = "hearken-webhook/format";
const FORMAT: &str = "1";
const CURRENT: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
const NEXT: [&str; 3] = ["next-tls.crt", "next-tls.key", "next-ca.crt"];

/// What this replica last saw in the Secret.
#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) current: Option<Identity>,
    pub(crate) next: Option<Identity>,
    /// Since when these CAs have been seen published. Other replicas' clocks play no part.
    next_trusted: Option<(Anchors, Instant)>,
}

impl Shared {
    /// Reads the Secret, and takes one step of renewal if one is due.
    pub(crate) async fn refresh(
        &mut self,
        client: &Client,
        secret: &Object,
        policy: &SelfSigned,
        wanted: &BTreeSet<String>,
        published: impl Fn(&Anchors) -> bool,
    ) -> Result<(), Setback> {
        let live = match secret.get(client).await? {
            Some(live) => live,
            None => secret.ensure(client).await?,
        };
        check_format(&live).map_err(|cause| format!("cannot use {secret}: {cause}"))?;
        let now = Timestamp::now();
        let issue = |names| Identity::issue(&names, policy.lifetime, now).map(Some);

        let stored = read(&live, CURRENT);
        let survivor = self.current.clone().filter(|known| now < known.facts.not_after);
        let (current, next) = if let (None, Some(survivor)) = (&stored, survivor) {
            // It was deleted or damaged. What is trusted bridges the way to a new certificate.
            let next = issue(&survivor.facts.names | wanted)?;
            (Some(survivor), next)
        } else {
            (self.current, self.next) = (stored, read(&live, NEXT));
            let trusted = self.next.as_ref().map(|next| &next.anchors).filter(|cas| published(cas));
            self.next_trusted = trusted.map(|cas| {
                let known = self.next_trusted.take().filter(|(known, _)| known == cas);
                known.unwrap_or_else(|| (cas.clone(), Instant::now()))
            });
            let situation = Situation {
                current: self.current.as_ref().map(|identity| &identity.facts),
                next: self.next.as_ref().map(|identity| &identity.facts),
                next_trusted_for: self.next_trusted.as_ref().map(|(_, since)| since.elapsed()),
                wanted,
            };
            match decide(&situation, policy, now) {
                Step::Keep => return Ok(()),
                Step::Issue(names) => (issue(names)?, None),
                Step::Stage(names) => (self.current.clone(), issue(names)?),
                Step::Promote => (self.next.clone(), None),
            }
        };

        let mut patch = json!({ "metadata": { "annotations": { FORMAT_ANNOTATION: FORMAT } } });
        for (keys, identity) in [(CURRENT, &current), (NEXT, &next)] {
            for (index, key) in keys.into_iter().enumerate() {
                let text = identity.as_ref().map(|it| BASE64_STANDARD.encode(&it.pem[index]));
                patch["data"][key] = text.into();
            }
        }
        secret.patch(client, &live, patch).await?;
        tracing::info!(%secret, staged = next.is_some(), "stored a webhook certificate");
        (self.current, self.next) = (current, next);
        Ok(())
    }
}

fn check_format(live: &Value) -> Result<(), String> {
    let mut data = live["data"].as_object().into_iter().flatten();
    match live["metadata"]["annotations"][FORMAT_ANNOTATION].as_str() {
        Some(FORMAT) => Ok(()),
        Some(other) => Err(format!("it has the format {other:?}, and this version knows {FORMAT}")),
        None if data.all(|(_, value)| value == "") => Ok(()),
        None => Err("it holds something else's data; name another Secret, or delete it".into()),
    }
}

fn read(live: &Value, keys: [&str; 3]) -> Option<Identity> {
    let [chain, key, ca] = keys.map(|key| BASE64_STANDARD.decode(live["data"][key].as_str()?).ok());
    Identity::parse(chain?, key?, Some(ca?)).ok()
}
