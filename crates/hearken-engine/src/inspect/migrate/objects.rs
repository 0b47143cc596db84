//! The objects of one CRD: what each still has of an old version, and rewriting one.

use std::{collections::BTreeSet, time::Duration};

use hearken_registry::Conversions;
use hearken_watch::RawObject;
use kube_client::Client;
use kube_core::ApiResource;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{crd::Crd, managed_fields::Mover};
use crate::{
    cluster::Api,
    handler::Callback,
    inspect::{InspectError, Inspector},
    model::{Failure, Name, Patch, Reply, Request, Served, Version, guard},
};

/// A replica that has just started, or whose CA was wiped from the CRD, is trusted within this.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Objects<'a> {
    client: &'a Client,
    crd: &'a Crd,
    operator: &'a str,
    /// The version that the handlers use, and so the one for their state. Else the stored one.
    resource: ApiResource,
    handled: Option<&'a Served<Callback>>,
    mover: Mover<'a>,
}

/// What a list says of one object.
pub(super) struct Listed {
    pub(super) name: Name,
    /// The old versions that its managed fields name.
    pub(super) managed_in: BTreeSet<String>,
    /// Also if that could not be told.
    pub(super) has_old_state: bool,
}

impl Listed {
    pub(super) fn is_clean(&self) -> bool {
        self.managed_in.is_empty() && !self.has_old_state
    }
}

/// The API server passes our webhook's own words on.
fn is_unconvertible(failure: &Failure) -> bool {
    failure.message.contains("failed: cannot convert ")
}

fn is_webhook_down(failure: &Failure) -> bool {
    failure.message.contains("conversion webhook for ") && !is_unconvertible(failure)
}

async fn patiently<T>(mut attempt: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(failure) if Instant::now() < deadline && may_pass(&failure) => {
                sleep(failure.retry_after.map_or(PAUSE, |asked| asked.min(PATIENCE))).await;
            }
            outcome => return outcome,
        }
    }
}

fn may_pass(failure: &Failure) -> bool {
    let is_busy = matches!(failure.code, None | Some(409 | 429 | 502..=504));
    is_webhook_down(failure) || (is_busy && !failure.refused && !is_unconvertible(failure))
}

impl<'a> Objects<'a> {
    pub(super) fn new(
        inspector: &'a Inspector<'_>,
        client: &'a Client,
        crd: &'a Crd,
        conversions: Option<&'a Conversions>,
    ) -> Self {
        let handled = inspector.handled().map(|kind| &**kind).find(|kind| {
            crd.defines(&kind.resource) && crd.served().any(|it| it == kind.resource.version)
        });
        let version = handled.map_or(crd.stored(), |kind| kind.resource.version.as_str());
        let mover = Mover::new(crd.json(), conversions, version, crd.stored());
        let (operator, resource) = (inspector.setup.name.as_str(), crd.resource(version));
        Self { client, crd, operator, resource, handled, mover }
    }

    /// The version that the handlers use, or else the stored one.
    pub(super) fn version(&self) -> &str {
        &self.resource.version
    }

    /// All of them, by name. It gives up at once if a request fails.
    pub(super) async fn look(&self) -> Result<Vec<Listed>, Failure> {
        self.look_through(&self.resource).await
    }

    /// All of them, by name, and the version that they can be read through. One object that cannot
    /// be converted fails a whole list, so other versions are tried too. Each such object can then
    /// be named.
    pub(super) async fn list(&self) -> Result<(Vec<Listed>, ApiResource), InspectError> {
        let failure = match patiently(async || self.look().await).await {
            Ok(listed) => return Ok((listed, self.resource.clone())),
            Err(failure) => failure,
        };
        let others = self.crd.served().filter(|version| *version != self.version());
        for version in others.filter(|_| is_unconvertible(&failure)) {
            let resource = self.crd.resource(version);
            if let Ok(listed) = self.look_through(&resource).await {
                return Ok((listed, resource));
            }
        }
        Err(self.cannot(format_args!("list {} in all namespaces", self.crd), &failure))
    }

    async fn look_through(&self, resource: &ApiResource) -> Result<Vec<Listed>, Failure> {
        let mut all = Vec::new();
        let describe = |raw: RawObject| {
            let has_old_state = *resource != self.resource
                || Version::parse(raw.clone()).is_ok_and(|it| self.new_state(&it).is_some());
            let managed_in = self.mover.old_versions(raw.managed_fields());
            all.push(Listed { name: Name::of(&raw), managed_in, has_old_state });
        };
        Api::new(self.client, resource).list(None, describe).await?;
        all.sort_by(|one, two| one.name.cmp(&two.name));
        Ok(all)
    }

    /// The outer error would strike every other object too.
    pub(super) async fn rewrite(
        &self,
        name: &Name,
        readable: &ApiResource,
    ) -> Result<Result<(), InspectError>, InspectError> {
        let Err(failure) = patiently(async || self.attempt(name, readable).await).await else {
            return Ok(Ok(()));
        };
        let error = self.cannot(format_args!("rewrite {} {name}", self.crd), &failure);
        if is_webhook_down(&failure) || failure.code.is_none() {
            Err(error)
        } else {
            Ok(Err(error))
        }
    }

    /// For any write, the API server converts the object to each version that its managed fields
    /// name. If that fails, it erases them all and goes on. So the first write brings the moved
    /// entries with it, and no write is made on an object that we have not seen.
    async fn attempt(&self, name: &Name, readable: &ApiResource) -> Result<(), Failure> {
        let Some(raw) = self.read(name, readable).await? else { return Ok(()) };
        let seen = Version::parse(raw).map_err(Failure::invalid)?;
        let moved = self.mover.moved(seen.object.json(), seen.raw.managed_fields());
        let patch = match moved.map_err(Failure::invalid)? {
            Some(entries) => json!({ "metadata": { "managedFields": entries } }),
            // This changes nothing, yet the API server stores the object anew if its version is old.
            None => json!({}),
        };
        match self.write(name, &seen.raw, patch, false).await? {
            Some(raw) => self.move_state(name, raw).await,
            None => Ok(()),
        }
    }

    async fn move_state(&self, name: &Name, raw: RawObject) -> Result<(), Failure> {
        let version = Version::parse(raw).map_err(Failure::invalid)?;
        let Some(Value::Object(mut patch)) = self.new_state(&version) else { return Ok(()) };
        let mut base = version.raw.clone();
        if self.crd.has_status(self.version())
            && let Some(status) = patch.remove("status")
        {
            let written = self.write(name, &base, json!({ "status": status }), true).await?;
            let Some(written) = written else { return Ok(()) };
            base = written;
        }
        if !patch.is_empty() {
            self.write(name, &base, patch.into(), false).await?;
        }
        Ok(())
    }

    /// This read is a list too, which the API server refuses in a version that some object spoils.
    async fn read(
        &self,
        name: &Name,
        readable: &ApiResource,
    ) -> Result<Option<RawObject>, Failure> {
        match Api::new(self.client, readable).perform(name, Request::Read).await {
            Reply::Object(raw) => Ok(Some(raw)),
            Reply::Absent => Ok(None),
            Reply::Unserved => {
                Err(Failure::other(format_args!("{} is no longer served", readable.version)))
            }
            Reply::Failed(failure) => Err(failure),
        }
    }

    /// A storage may ask the user's filters.
    fn new_state(&self, version: &Version) -> Option<Value> {
        let kind = self.handled?;
        guard(|| kind.set.storage().convert(&version.object)).ok()?
    }

    /// It writes as the operator, or the state would look as if somebody had put it back.
    async fn write(
        &self,
        name: &Name,
        base: &RawObject,
        mut patch: Value,
        status: bool,
    ) -> Result<Option<RawObject>, Failure> {
        patch["metadata"]["resourceVersion"] = base.resource_version().into();
        let (patch, manager) = (Patch::Merge(patch), self.operator.to_owned());
        let (api, quoted) = (Api::new(self.client, &self.resource), format!("{:?}", name.name()));
        match api.perform(name, Request::Write { patch, status, manager }).await {
            Reply::Object(raw) => Ok(Some(raw)),
            // A version that is no longer served gives a 404 too, which does not name the object.
            Reply::Failed(it) if it.is(404) && !it.refused && it.message.contains(&quoted) => {
                Ok(None)
            }
            Reply::Failed(failure) => Err(failure),
            _ => Err(Failure::other("the answer is not an object")),
        }
    }

    fn cannot(&self, what: impl std::fmt::Display, failure: &Failure) -> InspectError {
        match is_webhook_down(failure) {
            true => InspectError::cannot(what, format_args!("{failure}; is the operator running?")),
            false => InspectError::cannot(what, failure),
        }
    }
}
