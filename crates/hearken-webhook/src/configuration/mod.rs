//! Keeps one webhook configuration as the handlers define it, with our CAs in it.
//!
//! Webhooks in it that are not ours are removed. These annotations are stored on it:
//!
//! | Annotation | Content |
//! |---|---|
//! | `hearken-webhook/namespace`, `hearken-webhook/scope` | Which installation owns the configuration |
//! | `hearken-webhook/in-pod` | Whether that owner runs in a Pod |
//! | `hearken-webhook/written` | Which selector terms and match conditions it wrote |
//! | `hearken-webhook/revision`, `hearken-webhook/challenge` | Which release defines the webhooks, and whether another asks to |
//!
//! Processes with the same namespace or the same scope count as one installation.

pub(crate) mod bundle;
mod claim;
pub(crate) mod definition;
mod exemptions;
mod merge;
pub(crate) mod owner;

use std::time::Duration;

use jiff::Timestamp;
use kube_client::Client;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{
    claim::{Claim, Marks, Stance},
    merge::{Written, digest},
};
use crate::{
    Webhooks,
    api::{Object, Setback},
    certificates::identity::Anchors,
    phase::Phase,
    site::Site,
};

const REVISION: &str = "hearken-webhook/revision";
const CHALLENGE: &str = "hearken-webhook/challenge";
const WRITTEN: &str = "hearken-webhook/written";
/// How many check intervals pass before a challenge, and again before a takeover.
const PATIENCE: u32 = 6;

pub(crate) struct Configuration {
    /// The one that is ours: `first` or `second`.
    object: Object,
    first: Object,
    second: Object,
    site: Site,
    wanted: Vec<Value>,
    revision: String,
    managed: bool,
    patience: Duration,
    claim: Claim,
    /// As last read, or null if there was none.
    live: Value,
}

impl Configuration {
    pub(crate) fn new(webhooks: &Webhooks, phase: Phase, site: &Site) -> Self {
        let wanted = definition::webhooks(webhooks, phase, site);
        Self {
            object: phase.object(&webhooks.name),
            first: phase.object(&webhooks.name),
            second: phase.object(&owner::second_name(&webhooks.name, &site.namespace)),
            site: site.clone(),
            revision: digest(&json!(wanted)),
            wanted,
            managed: webhooks.managed,
            patience: webhooks.interval * PATIENCE,
            claim: Claim::default(),
            live: Value::Null,
        }
    }

    pub(crate) async fn read(&mut self, client: &Client) -> Result<(), Setback> {
        let (object, live) = self.find(client).await.inspect_err(|_| self.claim.wait_again())?;
        (self.object, self.live) = (object, live.unwrap_or_default());
        Ok(())
    }

    /// An installation that has the second name keeps it, even once the first is free.
    async fn find(&self, client: &Client) -> Result<(Object, Option<Value>), Setback> {
        let second = match self.second.get(client).await {
            Ok(Some(live)) => return Ok((self.second.clone(), Some(live))),
            // An installation that is alone needs no right to that name.
            absent @ (Ok(None) | Err(Setback::Forbidden(_))) => absent,
            Err(setback) => return Err(setback),
        };
        match self.first.get(client).await? {
            Some(live) if owner::other(&live, &self.site).is_some() => {
                Ok((self.second.clone(), second?))
            }
            live => Ok((self.first.clone(), live)),
        }
    }

    /// Whether it is the deployed replicas', and this process is not in a Pod as they are.
    pub(crate) fn is_out_of_bounds(&self) -> bool {
        self.managed && !self.site.in_pod && owner::is_deployed(&self.live)
    }

    /// Whether a request failed because of one of these webhooks.
    pub(crate) fn caused(&self, setback: &Setback) -> bool {
        let message = setback.to_string();
        self.entries().iter().any(|entry| message.contains(&format!("webhook {}", entry["name"])))
    }

    /// Whether every webhook trusted all of `anchors` at the last reading.
    pub(crate) fn trusts(&self, anchors: &Anchors) -> bool {
        match self.entries() {
            [] => self.wanted.is_empty() || anchors.is_empty(),
            entries => entries.iter().all(|entry| bundle::of(entry).is_superset(anchors)),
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
                let taken = self.object.name != self.first.name;
                let why = if taken {
                    " under that name: another installation has the usual one"
                } else {
                    ""
                };
                return Err(format!("{} does not exist; apply it{why}", self.object).into());
            }
            let live = self.object.ensure(client).await?;
            if owner::other(&live, &self.site).is_some() {
                return Err(Setback::Raced);
            }
            self.live = live;
        }
        let mark = |key| self.annotation(key).map(str::to_owned);
        let marks = Marks { revision: mark(REVISION), challenge: mark(CHALLENGE) };
        let stance = if self.managed && (may_claim || self.entries().is_empty()) {
            self.claim.stance(&marks, &self.revision, self.patience, Instant::now())
        } else {
            Stance::Yield
        };

        let mut patch = json!({});
        let entries = if stance == Stance::Own { self.merged() } else { self.entries().to_vec() };
        let entries = self.with_bundle(entries, anchors);
        if entries != self.entries() {
            patch["webhooks"] = entries.into();
        }
        if stance == Stance::Own {
            for (key, value) in self.annotations() {
                if self.annotation(key) != value.as_deref() {
                    patch["metadata"]["annotations"][key] = value.into();
                }
            }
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

    /// The definition, with what other parties have added to its entries.
    fn merged(&self) -> Vec<Value> {
        let record = self.annotation(WRITTEN).zip(self.annotation(REVISION));
        let written = record.and_then(|(text, revision)| Written::parse(text, revision));
        let merge = |wanted: &Value| match (&written, self.entry_like(wanted)) {
            (Some(written), Some(live)) => written.merge(wanted, live),
            _ => wanted.clone(),
        };
        self.wanted.iter().map(merge).collect()
    }

    /// The annotations of a configuration that holds our definition.
    fn annotations(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let written = Written::of(&self.wanted).text(&self.revision);
        let set = [(REVISION, self.revision.clone()), (WRITTEN, written)].into_iter();
        let set = set.chain(owner::annotations(&self.site)).chain([owner::place(&self.site)]);
        set.map(|(key, value)| (key, Some(value))).chain([(CHALLENGE, None)])
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.live["metadata"]["annotations"][key].as_str()
    }

    fn entry_like(&self, entry: &Value) -> Option<&Value> {
        self.entries().iter().find(|live| live["name"] == entry["name"])
    }

    fn entries(&self) -> &[Value] {
        self.live["webhooks"].as_array().map_or(&[], Vec::as_slice)
    }

    fn with_bundle(&self, mut entries: Vec<Value>, anchors: &Anchors) -> Vec<Value> {
        let published: Anchors = self.entries().iter().flat_map(bundle::of).collect();
        let extended = bundle::extended(&published, anchors, Timestamp::now());
        for entry in &mut entries {
            let good = self.entry_like(entry).filter(|live| bundle::of(live).is_superset(anchors));
            let text = match good {
                Some(live) => live["clientConfig"]["caBundle"].as_str().map(str::to_owned),
                None => extended.clone(),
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
