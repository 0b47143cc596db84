//! Kinds that have several versions.

use hearken_registry::Versions;
use hearken_webhook::Webhooks;

use crate::Operator;

impl Operator {
    /// Declares a CRD with several versions, in place of `crd`. Every replica then serves its
    /// conversion webhook, and what handlers stored under one version is read under any other.
    ///
    /// It is served beside the operator's [`webhooks`](Self::webhooks), and with their settings.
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
