//! Applies and prunes the children of one call.

use std::collections::BTreeSet;

use hearken_registry::{Call, Object};
use hearken_watch::RawObject;
use kube_client::Client;
use kube_core::ApiResource;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    children::Owner,
    cluster::Api,
    model::{Error, Failure, Name, Redactor, Result, Version},
};

pub(crate) struct Children {
    client: Client,
    operator: String,
    redactor: Redactor,
    owner: Mutex<Owner>,
}

/// The children of one kind that watches have shown.
pub(super) struct Known {
    pub(super) names: Vec<Name>,
    /// They cover every namespace that a child may be in.
    pub(super) complete: bool,
}

impl Children {
    pub(crate) fn new(client: Client, operator: &str, call: &Call, redactor: Redactor) -> Self {
        let owner = Owner::new(operator, call.id(), &call.object).into();
        Self { client, operator: operator.to_owned(), redactor, owner }
    }

    pub(crate) fn check_place(
        &self,
        resource: &ApiResource,
        namespaced: bool,
        name: &Name,
    ) -> Result<()> {
        let misplaced =
            |rule| Error::permanent(format!("cannot own {} {name}: {rule}", resource.kind));
        self.owner.lock().check_place(name, namespaced).map_err(misplaced)
    }

    /// Applies all that it can of a set, and gives the first error. `known` are the names that
    /// the watch has shown to be ours. `written` hears of each write, before it and after it.
    pub(crate) async fn apply(
        &self,
        resource: ApiResource,
        namespaced: bool,
        children: Vec<(Name, Value)>,
        known: Vec<Name>,
        written: impl Fn(&ApiResource, &Name),
    ) -> Result<Vec<RawObject>> {
        let (mut applied, mut names) = (Vec::new(), BTreeSet::new());
        for (name, body) in children {
            let one = async {
                self.check_place(&resource, namespaced, &name)?;
                written(&resource, &name);
                let child = self.apply_one(&resource, &name, body, known.contains(&name)).await;
                written(&resource, &name);
                child
            };
            applied.push(one.await);
            names.insert(name);
        }
        let applied = applied.into_iter().collect::<Result<_>>()?;
        self.owner.lock().wants(&resource, names);
        Ok(applied)
    }

    async fn apply_one(
        &self,
        resource: &ApiResource,
        name: &Name,
        body: Value,
        known: bool,
    ) -> Result<RawObject> {
        let (api, subject) =
            (Api::new(&self.client, resource), format!("{} {name}", resource.kind));
        if !known
            && let Some(existing) = api.get(name).await?
            && !self.owner.lock().owns(&Version::parse(existing)?.object)
        {
            return Err(format!("{subject} exists, and this object does not own it").into());
        }
        api.apply(name, &body, &self.operator).await.map_err(|failure| {
            let message = format!("cannot apply {subject}: {}", failure.message);
            let message = self.redactor.redact(&message, &Object::new(body));
            match (failure.retry_after, Failure { message, ..failure }) {
                (Some(delay), failure) => Error::retry_after(delay, failure),
                (None, failure) => failure.into(),
            }
        })
    }

    /// Whether the call has declared any set of children.
    pub(super) fn has_sets(&self) -> bool {
        !self.owner.lock().kinds().is_empty()
    }

    /// Deletes the children that a successful call no longer wants. `known` gives those that a
    /// watch has shown, which only nominates: each deletion rests on a fresh read, and on the
    /// object still being that version.
    pub(super) async fn prune(&self, known: impl Fn(&ApiResource) -> Option<Known>) -> Result<()> {
        let (kinds, (namespace, selector)) = {
            let owner = self.owner.lock();
            (owner.kinds(), owner.search())
        };
        for resource in kinds {
            let api = Api::new(&self.client, &resource);
            let list = || api.list_metadata(namespace.as_deref(), Some(&selector), |_| true);
            let seen = match known(&resource) {
                Some(Known { names, complete: true }) => names,
                known => match (list().await, known) {
                    // With rights in some namespaces only, the watches of those must do.
                    (Err(failure), Some(known)) if failure.is(403) => known.names,
                    (listed, _) => listed?.iter().map(Name::of).collect(),
                },
            };
            let unwanted = self.owner.lock().unwanted(&resource, seen);
            for name in unwanted {
                let Some(child) = api.get(&name).await?.map(Version::parse).transpose()? else {
                    continue;
                };
                if self.owner.lock().may_prune(&child.object) {
                    api.delete(&child.raw).await?;
                    tracing::info!(kind = resource.kind, child = name.to_string(), "pruned");
                }
            }
        }
        Ok(())
    }
}
