//! What to do about a child: create it, apply it, leave it, refuse it or prune it.
//!
//! Nothing here predicts what the server makes of a body. A child is up to date if it carries the
//! hash of what we want, and we still own every field of that, since whoever changes a field
//! takes it from us. When unsure, the answer is to apply.

mod body;
mod fields;
mod refusal;
#[cfg(test)]
mod tests;

pub(crate) use body::Body;
pub(crate) use fields::{Managers, Sharing};
use hearken_registry::Object;
pub(crate) use refusal::{forbidden_defaults, is_about_owner_deletion, is_immutable};
use serde_json::Value;

use crate::model::{Applied, Mark, Name, Set, Type, Version, handler_annotation, owner_label};

/// One handler's call on one object, as the maker of children.
pub(crate) struct Owner {
    operator: String,
    handler: String,
    object: Object,
}

/// What has a child's name, with what this process remembers of that uid.
pub(crate) struct Existing {
    pub(crate) version: Version,
    /// The uid of the owner that it was last seen with.
    pub(crate) owner: Option<Box<str>>,
    pub(crate) applied: Option<Applied>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Plan {
    /// It is up to date, or it is being deleted and must go first.
    Leave,
    /// What we want of it has changed.
    Update,
    /// Somebody has changed what we applied.
    Repair,
    /// We have not applied it before, so others may share its fields.
    TakeOver,
}

impl Owner {
    pub(crate) fn new(operator: &str, handler: &str, object: &Object) -> Self {
        Self { operator: operator.to_owned(), handler: handler.to_owned(), object: object.clone() }
    }

    /// Whether an owner reference can reach a child there. The garbage collector deletes a child
    /// whose owner it cannot find in the same namespace.
    pub(crate) fn is_beside(&self, child: &Name) -> bool {
        child.is_within(self.object.namespace())
    }

    /// The label selector by which a list finds all that may be children.
    pub(crate) fn selector(&self) -> String {
        format!("{}={}", owner_label(&self.operator), self.object.uid())
    }

    /// Whether we may write to what has a child's name.
    pub(crate) fn may_write(&self, set: &Set, existing: &Existing) -> bool {
        let (child, uid) = (&existing.version.object, self.object.uid());
        // The reference is enough, so that a ported operator finds its children again.
        if self.is_referred_to_by(child) {
            return true;
        }
        if references(child).any(|owner| owner["controller"] == true) {
            return false;
        }
        let handler = child.annotation(&handler_annotation(&self.operator));
        let is_marked = match (Mark::on(child, &self.operator), self.label_on(child)) {
            // A restore changes every uid, and so does an owner's rebirth.
            (Some(mark), _) => return mark.owner == Mark::name_of(&self.object),
            (None, Some(_)) if child.annotation(&Mark::key(&self.operator)).is_some() => false,
            (None, Some(_)) => handler == Some(&self.handler),
            // `kubectl replace` has taken the marks, but not the uid or all of our fields.
            (None, None) => match existing.owner.as_deref() {
                Some(owner) => owner == uid,
                None => Managers::of(&existing.version.raw, &self.operator).has_ours(),
            },
        };
        is_marked || set.policy.adopt_unowned
    }

    /// For a child that we [may write](Self::may_write).
    pub(crate) fn plan(&self, body: &Body, existing: &Existing, managers: &Managers<'_>) -> Plan {
        let object = &existing.version.object;
        if object.is_terminating() {
            return Plan::Leave;
        }
        let mark = Mark::on(object, &self.operator);
        // Another replica's apply, or one whose reply was lost, leaves us the same fields.
        let is_superseded = mark.as_ref().is_some_and(|mark| mark.hash != body.hash());
        let remembered =
            existing.applied.as_ref().filter(|it| *it.hash == *body.hash() && !is_superseded);
        if remembered.is_some_and(|applied| applied.fields == managers.digest()) {
            return Plan::Leave;
        }
        match mark {
            Some(mark)
                if mark.hash == body.hash() && managers.own_all(body.json(), object.json()) =>
            {
                Plan::Leave
            }
            _ if remembered.is_some() => Plan::Repair,
            Some(mark) if managers.has_ours() && mark.hash == body.hash() => Plan::Repair,
            Some(_) if managers.has_ours() && !managers.has_our_patch() => Plan::Update,
            _ => Plan::TakeOver,
        }
    }

    /// The mark of a child that is this handler's to delete. One from before sets had names is in
    /// the set that has none. Labels get copied, so the mark or the owner reference must agree.
    pub(crate) fn mark_on(&self, child: &Object) -> Option<Mark> {
        let is_ours = self.label_on(child) == Some(self.object.uid())
            && child.annotation(&handler_annotation(&self.operator)) == Some(&self.handler);
        let unnamed = || self.is_referred_to_by(child).then(Mark::default);
        is_ours.then(|| Mark::on(child, &self.operator).or_else(unnamed)).flatten()
    }

    /// Where children of a type may be, given the other `namespaces` that we have used. `None`
    /// stands for everywhere.
    pub(crate) fn places<'a>(
        &'a self,
        of: &Type,
        namespaces: impl Iterator<Item = &'a str>,
    ) -> Vec<Option<&'a str>> {
        match self.object.namespace().filter(|_| of.namespaced) {
            Some(own) => namespaces.filter(|it| !it.is_empty()).chain([own]).map(Some).collect(),
            None => vec![None],
        }
    }

    fn label_on<'a>(&self, child: &'a Object) -> Option<&'a str> {
        child.head()["metadata"]["labels"][owner_label(&self.operator)].as_str()
    }

    fn is_referred_to_by(&self, child: &Object) -> bool {
        references(child).any(|owner| owner["uid"] == self.object.uid())
    }
}

fn references(child: &Object) -> impl Iterator<Item = &Value> {
    child.head()["metadata"]["ownerReferences"].as_array().into_iter().flatten()
}
