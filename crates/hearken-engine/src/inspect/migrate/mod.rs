//! Rewriting a custom kind's objects, so that its old versions can be dropped.
//!
//! An unfinished run is noted in the CRD's annotation `<operator>/hearken-migration`. The value is
//! the CRD's uid, its generation and the last object that is done, with spaces between. Any other
//! value starts the migration afresh.
//!
//! If the CRD's spec changes during a run, objects may have been stored in an old version
//! meanwhile, so it starts again.

mod crd;
mod field_set;
mod managed_fields;
mod objects;
mod survey;

use std::sync::Arc;

use futures::{StreamExt as _, stream};
use hearken_registry::Conversions;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;
use kube_core::discovery::Scope;
pub use survey::OldVersion;

use self::{crd::Crd, objects::Objects};
use super::{InspectError, Inspector};
use crate::model::Name;

const AT_ONCE: usize = 8;
/// Progress is reported, and noted in the CRD, after this many objects.
const BATCH: usize = 100;
/// Past this many, the cause is not in the objects.
const MOST_FAILURES: usize = 100;
/// A new CA bundle changes the CRD too, so one change is no reason to give up.
const PASSES: usize = 4;
/// An API server that has yet to notice a new storage version would leave an object as it is.
const SETTLE: std::time::Duration = std::time::Duration::from_secs(2);

/// News from [`Inspector::migrate`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Migration {
    /// So many of the objects need no more work. An earlier run may have done some.
    Progress {
        /// Those that are done.
        done: usize,
        /// All that there are.
        total: usize,
    },
    /// One object was not rewritten. The others still are.
    Failed(InspectError),
    /// The CRD has changed meanwhile, so the work starts again.
    Restarted,
}

impl Inspector<'_> {
    /// Rewrites every object of a CRD, in all namespaces, in the version that the CRD stores. Their
    /// managed fields and the operator's state move along. Only then does it take the other versions
    /// out of `status.storedVersions`. Returns the stored version.
    ///
    /// Cancel safe: a later call goes on from the last progress that was reported.
    ///
    /// Only the conversions tell where a field has gone. So it refuses to start if the CRD has a
    /// webhook and a version that they cannot convert. With them, it also mends objects whose old
    /// version was dropped too early. It names an object, and leaves it unchanged, if it cannot
    /// move its managed fields.
    ///
    /// A client that writes through an old version puts that back into the managed fields, so stop
    /// serving it first. Besides the rights on the objects, this needs `get` and `patch` on the
    /// CRD, and `patch` on its status.
    ///
    /// # Errors
    /// The cluster's CRD is not the declared one or keeps changing, or some object was not rewritten.
    pub async fn migrate(
        &self,
        client: &Client,
        declared: &CustomResourceDefinition,
        conversions: Option<&Conversions>,
        mut each: impl FnMut(Migration),
    ) -> Result<String, InspectError> {
        let (note, operator) = (format!("{}/hearken-migration", self.setup.name), &self.setup.name);
        for pass in 0..PASSES {
            if pass > 0 {
                each(Migration::Restarted);
            }
            let crd = Crd::installed(client, declared).await?;
            crd.require_like(declared, conversions)?;
            self.rewrite_all(client, &crd, conversions, &note, &mut each).await?;
            if crd.trim(client, operator, &note).await? {
                return Ok(crd.stored().to_owned());
            }
        }
        let name = declared.metadata.name.as_deref().unwrap_or_default();
        Err(InspectError(format!(
            "the CRD {name} changed during each of {PASSES} passes, so its storedVersions stay as \
             they are: migrate again when nothing else edits it"
        )))
    }

    async fn rewrite_all(
        &self,
        client: &Client,
        crd: &Crd,
        conversions: Option<&Conversions>,
        note: &str,
        each: &mut impl FnMut(Migration),
    ) -> Result<(), InspectError> {
        if crd.has_old_storage() {
            tokio::time::sleep(SETTLE).await;
        }
        let objects = Objects::new(self, client, crd, conversions);
        let reached = crd.reached(note);
        let is_stored_well = |name: &Name| {
            !crd.has_old_storage() || reached.as_ref().is_some_and(|last| name <= last)
        };

        // Read first: a list's pages expire sooner than many writes would end.
        let (listed, readable) = objects.list().await?;
        let total = listed.len();
        let pending = listed.into_iter().filter(|it| !(it.is_clean() && is_stored_well(&it.name)));
        let pending = Vec::from_iter(pending.map(|it| it.name));
        let (mut done, mut failures) = (total - pending.len(), 0);
        each(Migration::Progress { done, total });
        for batch in pending.chunks(BATCH) {
            let mut rewrites = stream::iter(batch)
                .map(|it| objects.rewrite(it, &readable))
                .buffer_unordered(AT_ONCE);
            while let Some(outcome) = rewrites.next().await {
                match outcome? {
                    Ok(()) => done += 1,
                    Err(error) => {
                        failures += 1;
                        each(Migration::Failed(error));
                    }
                }
            }
            if let Some(last) = batch.last().filter(|last| failures == 0 && !is_stored_well(last)) {
                crd.note(client, &self.setup.name, note, Some(last)).await?;
            }
            each(Migration::Progress { done, total });
            if failures >= MOST_FAILURES {
                break;
            }
        }
        if failures > 0 {
            return Err(InspectError(format!(
                "{failures} object(s) of {crd} could not be rewritten, so its storedVersions stay \
                 as they are: mend them, and migrate again"
            )));
        }
        Ok(())
    }

    /// From now on, reads the objects of this CRD in the version that it stores, which takes no
    /// conversion. Finalizers and annotations are the same in every version.
    ///
    /// # Errors
    /// The CRD cannot be read.
    pub async fn use_stored_version(
        &mut self,
        client: &Client,
        declared: &CustomResourceDefinition,
    ) -> Result<(), InspectError> {
        let Some(crd) = Crd::find(client, declared).await? else { return Ok(()) };
        for kind in self.kinds.iter_mut().filter(|kind| crd.defines(&kind.resource)) {
            let scope = if kind.namespaced { Scope::Namespaced } else { Scope::Cluster };
            let (resource, handlers) = (crd.resource(crd.stored()), kind.set.to_vec());
            *kind = Arc::new(self.setup.serve(kind.id, resource, scope, handlers));
        }
        Ok(())
    }
}
