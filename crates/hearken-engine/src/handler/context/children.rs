//! Objects that an object owns.

use hearken_registry::Kind;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{Resource, discovery::Scope};
use serde::Serialize;

use super::Context;
use crate::{
    cache::Watchable,
    model::{Error, Name, Result, handler_annotation, owner_label},
};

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
        let (kind, operator) = (Kind::of::<C>(), self.0.host.operator());
        let cluster_scoped = matches!(kind, Some(Kind::Exact(_, Scope::Cluster)));
        let (owner, meta) = (self.object(), child.meta_mut());
        let references = meta.owner_references.get_or_insert_default();
        references.retain(|reference| reference.uid != owner.uid());
        references.push(self.owner_reference());
        meta.labels.get_or_insert_default().insert(owner_label(operator), owner.uid().to_owned());
        meta.annotations
            .get_or_insert_default()
            .insert(handler_annotation(operator), self.id().to_owned());
        if meta.name.is_none() && meta.generate_name.is_none() {
            meta.name = Some(owner.name().to_owned());
        }
        if meta.namespace.is_none() && !cluster_scoped {
            meta.namespace = owner.namespace().map(str::to_owned);
        }
        if let (Some(Kind::Exact(resource, _)), Some(name)) = (kind, &meta.name) {
            self.0.host.adopted(&resource, Name::new(meta.namespace.as_deref(), name));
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
        let (namespaced, mut bodies) = (scope == Scope::Namespaced, Vec::new());
        for mut child in children {
            self.adopt(&mut child);
            let meta = child.meta_mut();
            meta.namespace.take_if(|_| !namespaced);
            let name =
                meta.name.as_deref().ok_or_else(|| Error::permanent("a child needs a name"))?;
            let name = Name::new(meta.namespace.as_deref(), name);
            let mut body = serde_json::to_value(&child)?;
            body["apiVersion"] = resource.api_version.clone().into();
            body["kind"] = resource.kind.clone().into();
            bodies.push((name, body));
        }
        let applied = self.0.host.apply(resource, namespaced, bodies).await?;
        applied.iter().map(|child| Ok(child.decode()?)).collect()
    }
}
