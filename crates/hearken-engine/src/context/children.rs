//! Objects that an object owns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hearken_registry::{Kind, Object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{ApiResource, Resource, discovery::Scope};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use crate::{
    Context, Error, Result, Watchable,
    caches::{Relation, owner_label},
    cluster::{Api, Found},
    name::Name,
};

/// The children that a test with no cluster has applied, by API version, kind and name.
pub(crate) type Rehearsal = Mutex<BTreeMap<(String, String, Name), Value>>;

/// The children of one kind that a call wants; the rest go once it has succeeded.
pub(crate) struct Prune {
    resource: ApiResource,
    namespaced: bool,
    keep: BTreeSet<Name>,
}

impl Context {
    /// A controlling owner reference to this object.
    pub fn owner_reference(&self) -> OwnerReference {
        let owner = self.object();
        OwnerReference {
            api_version: owner.head()["apiVersion"].as_str().unwrap_or_default().to_owned(),
            kind: owner.kind().to_owned(),
            name: owner.name().to_owned(),
            uid: owner.uid().to_owned(),
            controller: Some(true),
            // Setting this needs a right on the owner's finalizers under some admission plugins.
            block_owner_deletion: None,
        }
    }

    /// Makes `child` this object's: it gets the owner reference, the marks of this operator and
    /// this handler and, where it has none, this object's name and namespace.
    pub fn adopt<C: Resource<Scope: 'static>>(&self, child: &mut C) {
        let cluster_scoped = matches!(Kind::of::<C>(), Some(Kind::Exact(_, Scope::Cluster)));
        let (owner, meta) = (self.object(), child.meta_mut());
        let references = meta.owner_references.get_or_insert_default();
        references.retain(|reference| reference.uid != owner.uid());
        references.push(self.owner_reference());
        meta.labels.get_or_insert_default().insert(self.owner_label(), owner.uid().to_owned());
        meta.annotations
            .get_or_insert_default()
            .insert(self.handler_annotation(), self.id().to_owned());
        if meta.name.is_none() && meta.generate_name.is_none() {
            meta.name = Some(owner.name().to_owned());
        }
        if meta.namespace.is_none() && !cluster_scoped {
            meta.namespace = owner.namespace().map(str::to_owned);
        }
    }

    /// Whether `object` names this object as an owner, as [`adopt`](Self::adopt) makes it do.
    pub fn is_child(&self, object: &impl Resource) -> bool {
        let mut owners = object.meta().owner_references.iter().flatten();
        owners.any(|owner| owner.uid == self.object().uid())
    }

    /// Makes `children` this handler's whole set of `C` for this object: each is [adopted](Self::adopt) and
    /// applied server-side, and is returned as the server now has it. If the call then succeeds,
    /// any other `C` that a handler with this id last applied for this object is deleted.
    ///
    /// # Errors
    /// A child could not be applied, or its name is taken by something that this object does not
    /// own. The others are applied all the same, and nothing is pruned.
    pub async fn apply_children<C>(&self, children: impl IntoIterator<Item = C>) -> Result<Vec<C>>
    where
        C: Watchable<DynamicType = ()> + Serialize,
    {
        let kind = Kind::of::<C>().ok_or("a typed resource has a kind")?;
        self.apply_children_of_kind(kind, children).await
    }

    /// [`apply_children`](Self::apply_children), for a [`Kind::Exact`] that has no Rust type.
    pub async fn apply_children_of_kind<C: Watchable + Serialize>(
        &self,
        kind: Kind,
        children: impl IntoIterator<Item = C>,
    ) -> Result<Vec<C>> {
        let Kind::Exact(resource, scope) = kind else {
            return Err(Error::permanent(format!("children need an exact kind, not {kind}")));
        };
        let children = Vec::from_iter(children);
        let mut prune =
            Prune { resource, namespaced: scope == Scope::Namespaced, keep: BTreeSet::new() };
        let known = self.known_children(&prune.resource).unwrap_or_default();
        let (mut applied, mut first_error) = (Vec::new(), None);
        for child in children {
            match self.apply_child(&mut prune, &known, child).await {
                Ok(child) => applied.push(child),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        if let Some(error) = first_error {
            return Err(error);
        }
        let prunes = &mut self.0.pending.lock().prunes;
        match prunes.iter_mut().find(|other| other.resource == prune.resource) {
            Some(other) => other.keep.append(&mut prune.keep),
            None => prunes.push(prune),
        }
        Ok(applied)
    }

    async fn apply_child<C: Watchable + Serialize>(
        &self,
        prune: &mut Prune,
        known: &[Name],
        mut child: C,
    ) -> Result<C> {
        self.adopt(&mut child);
        let meta = child.meta_mut();
        meta.namespace.take_if(|_| !prune.namespaced);
        let name = meta.name.as_deref().ok_or_else(|| Error::permanent("a child needs a name"))?;
        let name = Name::new(meta.namespace.as_deref(), name);
        let subject = format!("{} {name}", prune.resource.kind);
        // The garbage collector deletes a child whose owner it cannot find in the same namespace.
        let misplaced = !name.is_within(self.object().namespace())
            || name.namespace().is_some() != prune.namespaced;
        // A test's object may well have been given no namespace.
        if misplaced && !(self.0.rehearsal.is_some() && name.namespace().is_none()) {
            let rule = "a child is in its owner's namespace, or names one if its owner has none";
            return Err(Error::permanent(format!("cannot own {subject}: {rule}")));
        }

        let mut body = serde_json::to_value(&child)?;
        body["apiVersion"] = prune.resource.api_version.clone().into();
        body["kind"] = prune.resource.kind.clone().into();
        if let Some(rehearsal) = &self.0.rehearsal {
            rehearsal.lock().insert(
                (prune.resource.api_version.clone(), prune.resource.kind.clone(), name),
                body,
            );
            return Ok(child);
        }

        // The owner reference is enough, so that a ported operator finds its children again.
        let api = Api::new(&self.0.access.client, &prune.resource);
        if !known.contains(&name)
            && let Found::Object(existing) = api.find(&name).await?
            && !owners(&Object::new(existing.decode()?)).any(|uid| uid == self.object().uid())
        {
            return Err(format!("{subject} exists, and this object does not own it").into());
        }
        let applied = api.apply(&name, &body, &self.0.operator.name).await.map_err(|failure| {
            crate::report::redact(&format!("cannot apply {subject}: {failure}"), &Object::new(body))
        })?;
        prune.keep.insert(name);
        Ok(applied.decode()?)
    }

    /// Whether the call has declared any set of children.
    pub(crate) fn has_children(&self) -> bool {
        !self.0.pending.lock().prunes.is_empty()
    }

    /// Deletes the children that a successful call no longer wants. The cache only nominates:
    /// each deletion rests on a fresh read, and on the object still being that version.
    pub(crate) async fn prune(&self) -> Result<()> {
        let prunes = std::mem::take(&mut self.0.pending.lock().prunes);
        for Prune { resource, keep, .. } in prunes {
            let api = Api::new(&self.0.access.client, &resource);
            let mut candidates = self.known_children(&resource);
            if candidates.is_none() {
                let selector = format!("{}={}", self.owner_label(), self.object().uid());
                let listed =
                    api.list_metadata(self.object().namespace(), Some(&selector), |_| true);
                candidates = Some(listed.await?.iter().map(Name::of).collect());
            }
            for name in candidates.into_iter().flatten().filter(|name| !keep.contains(name)) {
                if let Found::Object(raw) = api.find(&name).await?
                    && let child = Object::new(raw.decode()?)
                    && self.made(&child)
                    && !child.is_terminating()
                {
                    api.delete(&raw).await?;
                    tracing::info!(kind = resource.kind, child = name.to_string(), "pruned");
                }
            }
        }
        Ok(())
    }

    fn owner_label(&self) -> String {
        owner_label(&self.0.operator.name)
    }

    fn handler_annotation(&self) -> String {
        format!("{}/hearken-handler", self.0.operator.name)
    }

    /// Labels get copied, so the owner reference must agree.
    fn made(&self, child: &Object) -> bool {
        let uid = self.object().uid();
        child.head()["metadata"]["labels"][self.owner_label()] == uid
            && child.annotation(&self.handler_annotation()) == Some(self.id())
            && owners(child).any(|owner| owner == uid)
    }

    /// What the watch has shown of this object's children, if the handler owns their kind. Any
    /// that it has yet to show will wake the handler again.
    fn known_children(&self, resource: &ApiResource) -> Option<Vec<Name>> {
        let owns = |relation: &&Arc<Relation>| matches!(&relation.owned, Some(Kind::Exact(owned, _)) if owned == resource);
        Some(self.0.relations.iter().find(owns)?.children_of(self.object().uid()))
    }
}

/// The uids of an object's owners.
fn owners(child: &Object) -> impl Iterator<Item = &str> {
    let references = child.head()["metadata"]["ownerReferences"].as_array();
    references.into_iter().flatten().filter_map(|owner| owner["uid"].as_str())
}
