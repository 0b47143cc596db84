//! Keeps our CAs in one CRD.
//!
//! A CRD has one conversion webhook for the whole cluster, and whoever applies the CRD says where
//! that is. No process moves it, so a laptop or a second installation cannot take it over.

use hearken_registry::Conversions;
use jiff::Timestamp;
use kube_client::Client;
use serde_json::{Value, json};

use super::definition::{self, calls, versions, webhook};
use crate::{
    address::Place,
    api::{Object, Setback},
    certificates::identity::Anchors,
    configuration::{bundle, owner},
    site::Site,
};

const APPLY: &str = "apply what `manifests --only crds` prints";

pub(crate) struct Registration {
    object: Object,
    /// The version that this build has the cluster store.
    stored: String,
    address: Place,
    site: Site,
    /// As last read, or null if there was none.
    live: Value,
    /// Once is enough, or two releases with different scopes would take turns.
    is_marked: bool,
    was_elsewhere: bool,
}

impl Registration {
    pub(crate) fn new(conversions: &Conversions, address: &Place, site: &Site) -> Self {
        let stored = conversions.crd().spec.versions.iter().find(|version| version.storage);
        Self {
            object: definition::object(conversions.name()),
            stored: stored.map(|version| version.name.clone()).unwrap_or_default(),
            address: address.clone(),
            site: site.clone(),
            live: Value::Null,
            is_marked: false,
            was_elsewhere: false,
        }
    }

    pub(crate) async fn read(&mut self, client: &Client) -> Result<(), Setback> {
        self.live = self.object.get(client).await?.unwrap_or_default();
        Ok(())
    }

    pub(crate) fn calls_us(&self) -> bool {
        calls(&self.live, &self.address, Some(&self.site.namespace))
    }

    /// Whether, at the last reading, the API server trusted all of `anchors` or had no need to.
    pub(crate) fn trusts(&self, anchors: &Anchors) -> bool {
        !self.calls_us() || bundle::of(webhook(&self.live)).is_superset(anchors)
    }

    /// Repairs what was read.
    pub(crate) async fn repair(
        &mut self,
        client: &Client,
        anchors: &Anchors,
    ) -> Result<(), Setback> {
        let (object, stored) = (&self.object, &self.stored);
        if self.live.is_null() {
            return Err(format!("{object} does not exist; {APPLY}").into());
        }
        if !versions(&self.live).iter().any(|version| version["name"] == *stored) {
            return Err(format!("{object} lacks the version {stored}; {APPLY}").into());
        }
        let is_absent = webhook(&self.live).is_null();
        let is_elsewhere = !is_absent && !self.calls_us();
        if is_elsewhere && !self.was_elsewhere {
            let config = &webhook(&self.live)["clientConfig"];
            let address = config.get("url").unwrap_or(&config["service"]);
            tracing::warn!(crd = object.name, %address, "another address converts; to move that here, {APPLY}");
        }
        self.was_elsewhere = is_elsewhere;
        if is_elsewhere || (is_absent && versions(&self.live).len() == 1) {
            return Ok(());
        }

        // A Service leads to Pods, and never to this process if it is in none.
        let is_reached = self.site.in_pod || matches!(self.address, Place::Url(_));
        let mut patch = json!({});
        // Without a webhook the API server would relabel objects, and prune what does not fit.
        if is_absent {
            if !is_reached {
                return Err(format!("{object} has no conversion webhook; {APPLY}").into());
            }
            patch["spec"]["conversion"] =
                definition::conversion(&self.address, &self.site.namespace);
        }
        let published = bundle::of(webhook(&self.live));
        if !published.is_superset(anchors) {
            let extended = bundle::extended(&published, anchors, Timestamp::now());
            patch["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"] = extended.into();
        }
        for (key, value) in owner::annotations(&self.site).into_iter().filter(|_| is_reached) {
            let mark = &self.live["metadata"]["annotations"][key];
            if mark.is_null() || (!self.is_marked && *mark != value) {
                patch["metadata"]["annotations"][key] = value.into();
            }
        }
        if patch != json!({}) {
            self.live = object.patch(client, &self.live, patch).await?;
            tracing::info!(crd = object.name, "registered the conversion webhook");
        }
        self.is_marked = true;
        Ok(())
    }
}
