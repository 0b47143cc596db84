//! Keeps one webhook configuration as the handlers define it, with our CAs in it.

mod claim;
pub(crate) mod definition;

use std::time::Duration;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube_client::Client;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tokio::time::Instant;

use self::claim::{Claim, Marks, Stance};
use crate::{
    Webhooks,
    api::{Object, Setback},
    certificates::identity::{Anchor, Anchors},
    phase::Phase,
};

const REVISION: &str = "hearken-webhook/revision";
const CHALLENGE: &str = "hearken-webhook/challenge";
/// How many check intervals pass before a challenge, and again before a takeover.
const PATIENCE: u32 = 6;
/// How many CAs besides its own a replica keeps in a bundle: those that expire last.
const MAX_OTHER_ANCHORS: usize = 16;

pub(crate) struct Configuration {
    object: Object,
    wanted: Vec<Value>,
    revision: String,
    managed: bool,
    patience: Duration,
    claim: Claim,
    /// As last read, or null if there was none.
    live: Value,
}

impl Configuration {
    pub(crate) fn new(webhooks: &Webhooks, phase: Phase, namespace: &str) -> Self {
        let wanted = definition::webhooks(webhooks, phase, namespace);
        let digest = Sha256::digest(json!(wanted).to_string());
        Self {
            object: phase.object(&webhooks.name),
            revision: digest[..8].iter().map(|byte| format!("{byte:02x}")).collect(),
            wanted,
            managed: webhooks.managed,
            patience: webhooks.interval * PATIENCE,
            claim: Claim::default(),
            live: Value::Null,
        }
    }

    pub(crate) async fn read(&mut self, client: &Client) -> Result<(), Setback> {
        let live = self.object.get(client).await.inspect_err(|_| self.claim.wait_again())?;
        self.live = live.unwrap_or_default();
        Ok(())
    }

    /// Whether every webhook trusted all of `anchors` at the last reading.
    pub(crate) fn trusts(&self, anchors: &Anchors) -> bool {
        match self.entries() {
            [] => self.wanted.is_empty() || anchors.is_empty(),
            entries => entries.iter().all(|entry| bundle(entry).is_superset(anchors)),
        }
    }

    /// Repairs what was read. Unless `may_claim`, webhooks that are in use only get the `anchors`.
    pub(crate) async fn repair(
        &mut self,
        client: &Client,
        anchors: &Anchors,
        may_claim: bool,
    ) -> Result<(), Setback> {
        if self.live.is_null() {
            if self.wanted.is_empty() {
                self.claim.confirm();
                return Ok(());
            }
            if !self.managed {
                return Err(format!("{} does not exist; apply it", self.object).into());
            }
            self.live = self.object.ensure(client).await?;
        }
        let mark = |key| self.live["metadata"]["annotations"][key].as_str().map(str::to_owned);
        let marks = Marks { revision: mark(REVISION), challenge: mark(CHALLENGE) };
        let stance = if self.managed && (may_claim || self.entries().is_empty()) {
            self.claim.stance(&marks, &self.revision, self.patience, Instant::now())
        } else {
            Stance::Yield
        };

        let mut patch = json!({});
        let entries = if stance == Stance::Own { &self.wanted } else { self.entries() };
        let entries = self.with_bundle(entries, anchors);
        if entries != self.entries() {
            patch["webhooks"] = entries.into();
        }
        let owned = Marks { revision: Some(self.revision.clone()), challenge: None };
        if stance == Stance::Own && marks != owned {
            patch["metadata"]["annotations"] = json!({ REVISION: self.revision, CHALLENGE: null });
        } else if stance == Stance::Challenge {
            // The version makes each challenge differ from the last.
            let version = &self.live["metadata"]["resourceVersion"];
            patch["metadata"]["annotations"] = json!({ CHALLENGE: version });
        }
        if patch != json!({}) {
            let written = self.object.patch(client, &self.live, patch).await?;
            if written["webhooks"] != self.live["webhooks"] {
                tracing::info!(configuration = %self.object, "updated the webhooks");
            }
            self.live = written;
        }
        match stance {
            Stance::Own => self.claim.confirm(),
            Stance::Challenge => self.claim.wait_again(),
            Stance::Yield => {}
        }
        Ok(())
    }

    fn entries(&self) -> &[Value] {
        self.live["webhooks"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Adds `anchors` to the CAs that are there, since other replicas may still serve under those.
    fn with_bundle(&self, entries: &[Value], anchors: &Anchors) -> Vec<Value> {
        let now = Timestamp::now();
        let published: Anchors = self.entries().iter().flat_map(bundle).collect();
        let others =
            published.iter().rev().filter(|ca| now < ca.not_after && !anchors.contains(ca));
        let pem: String =
            anchors.iter().chain(others.take(MAX_OTHER_ANCHORS)).map(Anchor::pem).collect();
        let mut entries = entries.to_vec();
        for entry in &mut entries {
            let live = self.entries().iter().find(|live| live["name"] == entry["name"]);
            let good = live.filter(|live| bundle(live).is_superset(anchors));
            let text = match good {
                Some(live) => live["clientConfig"]["caBundle"].as_str().map(str::to_owned),
                None => (!pem.is_empty()).then(|| BASE64_STANDARD.encode(&pem)),
            };
            if let (Some(text), Some(config)) = (text, entry.get_mut("clientConfig"))
                && let Some(config) = config.as_object_mut()
            {
                config.insert("caBundle".into(), text.into());
            }
        }
        entries
    }
}

fn bundle(entry: &Value) -> Anchors {
    let text = entry["clientConfig"]["caBundle"].as_str().unwrap_or_default();
    Anchor::all_in(&BASE64_STANDARD.decode(text).unwrap_or_default())
}
