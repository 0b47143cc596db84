//! Bringing one child in line.
//!
//! Each write names the object that it is meant for, so a stale cache costs a conflict and a read,
//! and never harms a stranger's object.

use hearken_watch::RawObject;
use kube_core::ApiResource;
use serde_json::{Value, json};

use super::{Relatives, tracker::Look};
use crate::{
    children::{
        Body, Existing, Managers, Plan, Sharing, forbidden_defaults, is_about_owner_deletion,
        is_immutable,
    },
    cluster::Api,
    deps::Cached,
    model::{Applied, Error, Failure, Generator, Name, Result, Set, Version},
};

/// Each try but the last has met a conflict, or has cleared the way for the next.
const MOST_TRIES: usize = 6;

/// The work on one child.
struct Attempt<'a> {
    relatives: &'a Relatives,
    set: &'a Set,
    name: &'a Name,
    resource: ApiResource,
    look: Look<'a>,
    /// What has the name, as far as we know.
    found: Option<RawObject>,
}

impl Relatives {
    /// Gives `None` if the child is absent, and is not to be created.
    pub(super) async fn converge(
        &self,
        set: &Set,
        name: &Name,
        content: Value,
        may_create: bool,
    ) -> Result<Option<RawObject>> {
        let body = self.owner.body(set, name, content);
        self.learn_secret(&set.of, || Some(body.json().clone()));
        let mut attempt = Attempt::begin(self, set, name).await?;
        for _ in 0..MOST_TRIES {
            let settled = match attempt.existing()? {
                None if !may_create => return Ok(None),
                None => attempt.apply(&body, None).await.map(|()| true),
                Some(existing) => attempt.update(&body, &existing).await,
            };
            if attempt.is_settled(settled).await? {
                return Ok(attempt.found);
            }
        }
        Err(attempt.contended())
    }

    pub(super) async fn generate(
        &self,
        set: &Set,
        name: &Name,
        make: Generator<'_>,
    ) -> Result<RawObject> {
        let (mut make, mut made) = (Some(make), None);
        let mut attempt = Attempt::begin(self, set, name).await?;
        for _ in 0..MOST_TRIES {
            let settled = match attempt.existing()? {
                Some(Existing { version, .. }) => attempt.remark(&version).await,
                None => {
                    if let Some(make) = make.take() {
                        let body = made.insert(self.owner.first_body(set, name, make()?));
                        self.learn_secret(&set.of, || Some(body.json().clone()));
                    }
                    attempt.apply(made.as_ref().ok_or("no child was made")?, None).await
                }
            };
            if attempt.is_settled(settled.map(|()| true)).await? {
                return attempt.found.take().ok_or_else(|| attempt.contended());
            }
        }
        Err(attempt.contended())
    }
}

impl<'a> Attempt<'a> {
    async fn begin(relatives: &'a Relatives, set: &'a Set, name: &'a Name) -> Result<Self> {
        let (look, cached) = Look::at_child(relatives.tracker.as_ref(), &set.of, name);
        let mut attempt =
            Self { relatives, set, name, resource: set.of.resource(), look, found: None };
        match cached {
            Cached::Absent => {}
            Cached::Present(raw) => attempt.found = Some(raw),
            Cached::Dropped => attempt.read().await?,
        }
        Ok(attempt)
    }

    fn api(&self) -> Api<'_> {
        Api::new(&*self.relatives.client, &self.resource)
    }

    fn failed(&self, verb: &str, failure: Failure) -> Error {
        self.relatives.failed(verb, &self.set.of, self.name, failure)
    }

    fn contended(&self) -> Error {
        let failure = Failure::other("it keeps being changed by others");
        self.failed("apply", Failure { code: Some(409), ..failure })
    }

    fn note(&mut self, found: Option<RawObject>) {
        self.look.note(found.as_ref());
        self.found = found;
    }

    async fn read(&mut self) -> Result<()> {
        let found = self.api().get(self.name).await;
        found.map(|found| self.note(found)).map_err(|failure| self.failed("read", failure))
    }

    /// What has the name, which must be ours to write.
    fn existing(&self) -> Result<Option<Existing>> {
        let Some(raw) = self.found.clone() else { return Ok(None) };
        let (owner, applied) = self.look.memory().map(|it| (it.owner, it.applied)).unzip();
        let existing =
            Existing { version: Version::parse(raw)?, owner, applied: applied.flatten() };
        if !self.relatives.owner.may_write(self.set, &existing) {
            let (kind, name) = (&self.set.of.kind, self.name);
            return Err(format!("{kind} {name} exists, and this object does not own it").into());
        }
        Ok(Some(existing))
    }

    /// Takes the result of a try, and says whether that was the last.
    async fn is_settled(&mut self, result: Result<bool, Failure>) -> Result<bool> {
        match result {
            Ok(settled) => Ok(settled),
            Err(failure) if is_about_owner_deletion(&failure) && self.look.stop_blocking() => {
                Ok(false)
            }
            Err(failure) if failure.is_overtaken() && (self.found.is_some() || failure.is(409)) => {
                self.read().await.map(|()| false)
            }
            Err(failure) => Err(self.failed("apply", failure)),
        }
    }

    /// Says whether the child is now as we want it, as opposed to ready for another try.
    async fn update(&mut self, body: &Body, existing: &Existing) -> Result<bool, Failure> {
        let Version { raw, object } = &existing.version;
        let managers = Managers::of(raw, &self.relatives.operator);
        let plan = self.relatives.owner.plan(body, existing, &managers);
        if plan == Plan::Leave {
            if !object.is_terminating() {
                self.look.applied(Applied { hash: body.hash().into(), fields: managers.digest() });
            }
            return Ok(true);
        }
        let applied = async {
            if plan == Plan::TakeOver && managers.has_other_authors() {
                self.take_shared_fields(body, raw).await?;
            }
            if self.set.of.is("v1", "Secret")
                && let Some(patch) = managers.dropped_string_data(body.json())
            {
                self.patch(patch).await?;
            }
            self.apply(body, Some(raw.uid())).await
        };
        let Err(refusal) = applied.await else {
            if plan == Plan::Repair {
                self.look.repaired(managers.rival());
            }
            return Ok(true);
        };
        if self.set.policy.replace_if_immutable && is_immutable(&refusal) {
            return self.make_way(body, &existing.version).await.map(|()| false);
        }
        let patch = forbidden_defaults(&refusal, body.json(), object.json()).ok_or(refusal)?;
        self.patch(patch).await.map(|()| false)
    }

    async fn apply(&mut self, body: &Body, uid: Option<&str>) -> Result<(), Failure> {
        let (json, operator) =
            (body.to_apply(uid, self.look.may_block()), &self.relatives.operator);
        let raw = self.api().apply(self.name, &json, operator, false).await?;
        let fields = Managers::of(&raw, operator).digest();
        self.note(Some(raw));
        self.look.applied(Applied { hash: body.hash().into(), fields });
        Ok(())
    }

    /// A merge patch of the version that was found.
    async fn patch(&mut self, mut patch: Value) -> Result<(), Failure> {
        patch["metadata"]["resourceVersion"] =
            self.found.as_ref().map(RawObject::resource_version).into();
        let patched = self.api().merge(self.name, patch, &self.relatives.operator).await?;
        self.note(Some(patched));
        Ok(())
    }

    /// A dry run tells which fields the apply will own. This comes before the apply, which marks
    /// the child as taken over, so that a crash cannot leave it half done.
    async fn take_shared_fields(&mut self, body: &Body, raw: &RawObject) -> Result<(), Failure> {
        let (json, operator) = (body.to_apply(Some(raw.uid()), false), &self.relatives.operator);
        let rehearsed = self.api().apply(self.name, &json, operator, true).await?;
        match Managers::of(&rehearsed, operator).sharing() {
            Sharing::None => Ok(()),
            Sharing::Ended(managed) => {
                self.patch(json!({ "metadata": { "managedFields": managed } })).await
            }
        }
    }

    /// Deletes a child that cannot be changed, if its successor is valid.
    async fn make_way(&mut self, body: &Body, old: &Version) -> Result<(), Failure> {
        // The server validates before it finds the name taken.
        match self.api().rehearse_creation(self.name, &body.to_send(false)).await {
            Err(failure) if failure.refused || !failure.is(409) => return Err(failure),
            _ => {}
        }
        let remains = self.api().delete(&old.raw, false).await?;
        tracing::info!(kind = self.set.of.kind, child = self.name.to_string(), "replacing");
        self.note(remains);
        Ok(())
    }

    /// Gives a child that is never applied again its marks back.
    async fn remark(&mut self, Version { object, .. }: &Version) -> Result<(), Failure> {
        let owner = &self.relatives.owner;
        match owner.remarking(self.set, self.name, object).filter(|_| !object.is_terminating()) {
            Some(marks) => self.patch(marks.to_send(self.look.may_block())).await,
            None => Ok(()),
        }
    }
}
