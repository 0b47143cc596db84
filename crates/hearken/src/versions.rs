//! Kinds that have several versions.

use hearken_registry::Versions;
use hearken_webhook::Webhooks;

use crate::Operator;

impl Operator {
    /// Declares a CRD with several versions, in place of `crd`. Every replica then serves its
    /// conversion webhook, and what handlers stored under one version is read under any other.
    ///
    /// It is served beside the operator's [`webhooks`](Self::webhooks), and with their settings.
    ///
    /// Conversions are served from before the startup handlers run. The Pod's readiness probe is
    /// `/readyz/webhook`, which does not wait for the watches, since those wait for conversions. If
    /// the CRD names no webhook at all, a replica adds its own. Where the webhook's address is a
    /// URL of the machine that `release` runs on, that command converts and migrates by itself.
    ///
    /// An update handler compares an object with its *baseline*, which is what it last finished on.
    /// A baseline that was stored under `v1` is converted before the comparison, so the handler
    /// runs only for a real edit and gets `old` as a `v2` object. A handler that followed
    /// `spec.size` and now follows `spec.replicas` goes on from the same value.
    ///
    /// A retry keeps its time, its count and its idempotency key, and a handler that gave up stays
    /// so. Any other call that repeats across the upgrade gets a new key if it is an update or a
    /// reconcile. Resume handlers and reconcilers run as after any restart, and reconcilers once
    /// more when `migrate` rewrites their object.
    ///
    /// A reconciler points its children's owner references at the new version when it next declares
    /// them.
    ///
    /// kopf's state converts too. But kopf puts the followed field into a handler's id, so a retry
    /// starts afresh if that field is renamed, and it always gets a new key.
    ///
    /// A replica that has no conversions cannot read the state that a `v2` replica has written. If
    /// it takes such an object over, its update handlers run once more.
    pub fn versions<Hub>(mut self, versions: Versions<Hub>) -> Self {
        self.conversions.push(versions.into());
        self
    }

    /// Gives the conversions to the webhooks and to the storage.
    pub(crate) fn hand_out_conversions(&mut self) {
        for kind in std::mem::take(&mut self.conversions) {
            // With no admission handlers, there is no need for rights to their configurations.
            let default = || Webhooks::new(&self.name).manage_configurations(false);
            self.webhooks = Some(self.webhooks.take().unwrap_or_else(default).versions(kind));
        }
        if let Some(webhooks) = &self.webhooks {
            self.storage = self.storage.converting(webhooks.conversions());
        }
    }

    pub(crate) fn converts(&self) -> bool {
        self.webhooks.as_ref().is_some_and(|webhooks| !webhooks.conversions().is_empty())
    }
}
