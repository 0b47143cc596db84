//! Declaring that a handler works on other clusters.

use hearken_registry::{Cause, Kind};
use k8s_openapi::api::core::v1::Secret;
use kube_core::DynamicObject;

use super::{Handler, Relation, cause};
use crate::cache::Watchable;

impl<K: Watchable, C: cause::Retries> Handler<K, C> {
    /// Declares that calls may ask for another [`cluster`](crate::Context::cluster). That takes
    /// `list` and `watch` on Secrets. For a reconciler it includes [`reads::<Secret>()`](Handler::reads).
    pub fn uses_clusters(mut self) -> Self {
        self.spec.action.uses_clusters = true;
        match self.spec.cause {
            Cause::Reconcile => {
                self.related::<DynamicObject>(Kind::of::<Secret>(), Relation::Reads)
            }
            _ => self,
        }
    }
}
