//! Which children may be applied, and which are pruned.

use std::collections::BTreeSet;

use hearken_registry::Object;
use kube_core::ApiResource;

use crate::model::{Name, handler_annotation, owner_label};

/// One handler's call on one object, as the maker of children.
pub(crate) struct Owner {
    operator: String,
    handler: String,
    uid: String,
    namespace: Option<String>,
    /// For each kind of which the call has declared a whole set, the names in it.
    wanted: Vec<(ApiResource, BTreeSet<Name>)>,
}

impl Owner {
    pub(crate) fn new(operator: &str, handler: &str, object: &Object) -> Self {
        Self {
            operator: operator.to_owned(),
            handler: handler.to_owned(),
            uid: object.uid().to_owned(),
            namespace: object.namespace().map(str::to_owned),
            wanted: Vec::new(),
        }
    }

    /// The garbage collector deletes a child whose owner it cannot find in the same namespace.
    pub(crate) fn check_place(&self, child: &Name, namespaced: bool) -> Result<(), &'static str> {
        match child.is_within(self.namespace.as_deref())
            && child.namespace().is_some() == namespaced
        {
            true => Ok(()),
            false => Err("a child is in its owner's namespace, or names one if its owner has none"),
        }
    }

    /// Whether a child may be applied over what has its name. The owner reference is enough, so
    /// that a ported operator finds its children again.
    pub(crate) fn owns(&self, existing: &Object) -> bool {
        let references = existing.head()["metadata"]["ownerReferences"].as_array();
        references.into_iter().flatten().any(|owner| owner["uid"] == self.uid.as_str())
    }

    /// Notes a set that has been applied whole. Several of one kind add up.
    pub(crate) fn wants(&mut self, resource: &ApiResource, mut names: BTreeSet<Name>) {
        match self.wanted.iter_mut().find(|(known, _)| known == resource) {
            Some((_, earlier)) => earlier.append(&mut names),
            None => self.wanted.push((resource.clone(), names)),
        }
    }

    /// The kinds that a successful call prunes.
    pub(crate) fn kinds(&self) -> Vec<ApiResource> {
        self.wanted.iter().map(|(resource, _)| resource.clone()).collect()
    }

    /// Where, and by which label selector, a list finds all that may be children.
    pub(crate) fn search(&self) -> (Option<String>, String) {
        (self.namespace.clone(), format!("{}={}", owner_label(&self.operator), self.uid))
    }

    /// Those of the children that were seen which the call has not asked for.
    pub(crate) fn unwanted(&self, resource: &ApiResource, mut seen: Vec<Name>) -> Vec<Name> {
        for (_, wanted) in self.wanted.iter().filter(|(kind, _)| kind == resource) {
            seen.retain(|name| !wanted.contains(name));
        }
        seen
    }

    /// Whether an unwanted child is this handler's to delete. Labels get copied, so the owner
    /// reference must agree.
    pub(crate) fn may_prune(&self, child: &Object) -> bool {
        child.head()["metadata"]["labels"][owner_label(&self.operator)] == self.uid.as_str()
            && child.annotation(&handler_annotation(&self.operator)) == Some(&self.handler)
            && self.owns(child)
            && !child.is_terminating()
    }
}
