//! Writes to one object that can land on no other, and overwrite nobody.

use std::sync::atomic::Ordering::Relaxed;

use hearken_registry::Object;
use hearken_watch::{DecodeError, RawObject};
use kube_core::params::{Patch, PatchParams};
use serde_json::{Value, json};

use super::{Api, Failure, Found, patch};
use crate::{context::Edits, core::Core, name::Name, plan::Served, work::Tenure};

/// After this many conflicts in a row, the object waits its turn again.
const MOST_CONFLICTS: u32 = 12;

/// One version of an object, both compact and parsed.
#[derive(Clone)]
pub(crate) struct Version {
    pub(crate) raw: RawObject,
    pub(crate) object: Object,
}

impl Version {
    pub(crate) fn parse(raw: RawObject) -> Result<Self, DecodeError> {
        let object = Object::lazy(raw.json()).map_or_else(|| raw.decode().map(Object::new), Ok)?;
        Ok(Self { object, raw })
    }
}

pub(crate) enum Attempt {
    /// `alone` if nobody else's change lies between the version written to and this one.
    Landed {
        version: Version,
        alone: bool,
    },
    /// The object had moved on, to this.
    Overtaken(Version),
    Gone,
}

#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub(crate) core: &'a Core,
    pub(crate) kind: &'a Served,
    pub(crate) tenure: &'a Tenure,
}

impl Writer<'_> {
    /// Writes a handler's edits, status first, applying them anew after each conflict. It never
    /// ends as overtaken.
    pub(crate) async fn edit(
        self,
        mut version: Version,
        edits: &Edits,
    ) -> Result<Attempt, Failure> {
        let (mut alone, mut status, mut conflicts) = (true, true, 0);
        loop {
            let json = &*edits.subject(&version.object);
            let wanted = edits.applied_to(json).map_err(Failure::invalid)?;
            let (part, mut more) = patch::part(patch::between(json, &wanted), status);
            if let Some(patch) = part {
                match self.attempt(&version, &patch, conflicts).await? {
                    Attempt::Gone => return Ok(Attempt::Gone),
                    Attempt::Overtaken(newer) => {
                        (version, alone, conflicts) = (newer, false, conflicts + 1);
                        continue;
                    }
                    Attempt::Landed { version: newer, alone: undisturbed } => {
                        (version, alone) = (newer, alone && undisturbed);
                        more |= !undisturbed;
                    }
                }
            }
            if !(status && more) {
                return Ok(Attempt::Landed { version, alone });
            }
            (status, conflicts) = (false, 0);
        }
    }

    /// Reads the object before it edits it, for a caller whose version may be behind its own writes.
    pub(crate) async fn edit_newest(self, known: &Version, edits: &Edits) -> Result<(), Failure> {
        match self.reread(known).await? {
            Some(Attempt::Overtaken(version)) => self.edit(version, edits).await.map(drop),
            _ => Ok(()),
        }
    }

    /// Sends a merge patch that was made for `base`, and has met `conflicts` so far.
    pub(crate) async fn attempt(
        self,
        base: &Version,
        patch: &Value,
        conflicts: u32,
    ) -> Result<Attempt, Failure> {
        if !self.kind.set.writes() {
            return Err(Failure::invalid("this kind is only observed, so it cannot be edited"));
        }
        if conflicts >= MOST_CONFLICTS {
            return Err(Failure {
                code: Some(409),
                ..Failure::other("it keeps being changed by others")
            });
        }
        // An object that is edited without pause would win every race for its version.
        let guarded = conflicts >= 2 && conflicts.is_multiple_of(2);
        let inline = patch.get("status").map(|_| self.kind.inline_status.load(Relaxed));
        let status = inline == Some(false);
        let failure = match self.send(base, patch, status.then_some("status"), guarded).await {
            // The 404 that told us that there is no subresource may have been a stray, or the CRD
            // has gained one since. Either way the status was ignored, so ask once more.
            Ok(raw)
                if inline == Some(true)
                    && conflicts < 2
                    && raw.resource_version() == base.raw.resource_version() =>
            {
                self.kind.inline_status.store(false, Relaxed);
                return Ok(Attempt::Overtaken(base.clone()));
            }
            Ok(raw) => return self.landed(base, patch, raw, !guarded),
            Err(failure) => failure,
        };
        // A failed JSON Patch test looks like any other invalid request.
        if !(failure.is(404) || failure.is(409) || (guarded && failure.is_rejection())) {
            return Err(failure);
        }
        let found = Box::pin(self.reread(base)).await?;
        if failure.is(404) && status && matches!(found, Some(Attempt::Overtaken(_))) {
            self.kind.inline_status.store(true, Relaxed);
        }
        found.ok_or(failure)
    }

    /// `None` if the kind is not served.
    async fn reread(self, base: &Version) -> Result<Option<Attempt>, Failure> {
        Ok(
            match Api::new(&self.tenure.gate, &self.kind.resource)
                .find(&Name::of(&base.raw))
                .await?
            {
                Found::Object(raw) if raw.uid() == base.raw.uid() => {
                    Some(Attempt::Overtaken(Version::parse(raw).map_err(Failure::invalid)?))
                }
                Found::Object(_) | Found::Absent => Some(Attempt::Gone),
                Found::Unserved => None,
            },
        )
    }

    async fn send(
        self,
        base: &Version,
        patch: &Value,
        subresource: Option<&str>,
        guarded: bool,
    ) -> Result<RawObject, Failure> {
        let mut conditional = patch.clone();
        let patch = if guarded {
            let operations = patch::guarded(base.object.json(), patch);
            Patch::Json(serde_json::from_value(operations).map_err(Failure::invalid)?)
        } else {
            let version = json!({ "resourceVersion": base.raw.resource_version() });
            match conditional.get_mut("metadata") {
                Some(metadata) => json_patch::merge(metadata, &version),
                None => json_patch::merge(&mut conditional, &json!({ "metadata": version })),
            }
            Patch::Merge(&conditional)
        };
        let manager = Some(self.core.operator.name.clone());
        let params = PatchParams { field_manager: manager, ..PatchParams::default() };
        let api = Api::new(&self.tenure.gate, &self.kind.resource);
        api.patch(&Name::of(&base.raw), subresource, &patch, &params).await
    }

    fn landed(
        self,
        base: &Version,
        patch: &Value,
        raw: RawObject,
        alone: bool,
    ) -> Result<Attempt, Failure> {
        let version = Version::parse(raw).map_err(Failure::invalid)?;
        let kept =
            version.object.covering(patch.as_object().into_iter().flat_map(|all| all.keys()));
        if let Some(path) = patch::first_dropped(patch, kept)
            && self.kind.is_first_pruning(&path)
        {
            let message =
                format!("the server dropped {path}: add it to the schema of {}", self.kind);
            self.core.complain(&self.tenure.access.client, &base.object, "FieldPruned", &message);
        }
        self.kind.expect_echo(&version);
        Ok(Attempt::Landed { version, alone })
    }
}
