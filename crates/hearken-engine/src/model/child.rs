//! What is asked of a set of children, and the marks that they and their owner carry.
//!
//! Each child in a set has the annotation `hearken-child`:
//!
//! ```json
//! { "format": 1, "owner": "Widget.example.com/shop/a", "child": "ConfigMap/shop/a", "set": "app", "hash": "9f2c…" }
//! ```
//!
//! | Field | Meaning |
//! |---|---|
//! | `owner` | The owner's kind, group, namespace and name. These outlast a restore, which a uid does not |
//! | `child` | The same for the child. An annotation that names another object is a copy, and is ignored |
//! | `set` | The name of the set. It is empty for `apply_children` |
//! | `hash` | The hash of the set's name and of what was applied. A child from `create_once` has none |
//! | `kept` | True if the set has `keep`. Otherwise it is left out |
//!
//! A child that has the label, the handler's id and an owner reference, but not this annotation, is
//! in the set that has no name. A hash is the first 16 bytes, in hexadecimal, of SHA-256 over
//! compact JSON with sorted keys.
//!
//! The owner's annotation `hearken-children` holds what a later process could not learn from the
//! children:
//!
//! ```json
//! {
//!   "format": 1,
//!   "uid": "fd98…",
//!   "handlers": {
//!     "tenant": {
//!       "kinds": [{ "apiVersion": "batch/v1", "kind": "Job", "plural": "jobs", "namespaced": true }],
//!       "namespaces": ["monitoring"],
//!       "finished": { "migration": { "shop/a": { "hash": "41b0…" } } }
//!     }
//!   }
//! }
//! ```
//!
//! | Field | Meaning |
//! |---|---|
//! | `uid` | The owner that it was written on. A copy of that owner starts afresh, and a restored backup keeps the record |
//! | `handlers` | One entry for each reconciler, by id. Fields that are empty are left out |
//! | `kinds` | The kinds that the reconciler owns, and those that it once owned and has yet to prune |
//! | `namespaces` | Where it has children that no owner reference can reach. The empty name stands for cluster-scoped ones |
//! | `finished` | Finished Jobs that have a TTL, by set and by name. `hash` is of the Job's content, and `failure` says why it failed, if it did |

use std::collections::{BTreeMap, BTreeSet};

use hearken_registry::Object;
use kube_core::{ApiResource, GroupVersion};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::{Name, Result};

/// Of both annotations below. Later releases may add fields.
pub(crate) const CHILD_FORMAT: u32 = 1;

/// The label that marks a child as made by this operator. Its value is the owner's uid.
pub(crate) fn owner_label(operator: &str) -> String {
    format!("{operator}/hearken-owner")
}

/// The annotation that names the handler whose set a child is in.
pub(crate) fn handler_annotation(operator: &str) -> String {
    format!("{operator}/hearken-handler")
}

/// A kind at one version, and where its objects live.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Type {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) plural: String,
    pub(crate) namespaced: bool,
}

impl Type {
    pub(crate) fn new(resource: &ApiResource, namespaced: bool) -> Self {
        let ApiResource { api_version, kind, plural, .. } = resource.clone();
        Self { api_version, kind, plural, namespaced }
    }

    pub(crate) fn resource(&self) -> ApiResource {
        let (group, version) = split_api_version(&self.api_version);
        let gvk = GroupVersion::gv(group, version).with_kind(&self.kind);
        ApiResource::from_gvk_with_plural(&gvk, &self.plural)
    }

    /// Whether both have the same objects, in whichever versions.
    pub(crate) fn is_same_kind(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| split_api_version(&it.api_version).0);
        ours == theirs && self.plural == other.plural
    }

    pub(crate) fn is(&self, api_version: &str, kind: &str) -> bool {
        self.api_version == api_version && self.kind == kind
    }
}

fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// All children of one kind that one action declares.
#[derive(Clone)]
pub(crate) struct Set {
    /// Empty for the set of `apply_children`.
    pub(crate) name: String,
    pub(crate) of: Type,
    pub(crate) policy: Policy,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Policy {
    pub(crate) keep: bool,
    pub(crate) adopt_unowned: bool,
    pub(crate) replace_if_immutable: bool,
}

/// Makes the content of a child that is created once, and only if it is absent.
pub(crate) type Generator<'a> = Box<dyn FnOnce() -> Result<Value> + Send + 'a>;

/// What a child was last known to be up to date with.
#[derive(Clone, Debug)]
pub(crate) struct Applied {
    pub(crate) hash: Box<str>,
    /// A digest of the fields that we owned then.
    pub(crate) fields: u64,
}

/// The annotation on a child that is in a set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Mark {
    pub(crate) format: u32,
    /// By kind and name, which outlast a restore as a uid does not.
    pub(crate) owner: String,
    /// Annotations get copied, as from a Deployment to its ReplicaSets. A copy names another.
    pub(crate) child: String,
    pub(crate) set: String,
    /// Of what was applied. A child that is created once has none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) hash: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) kept: bool,
}

impl Mark {
    pub(crate) fn key(operator: &str) -> String {
        format!("{operator}/hearken-child")
    }

    pub(crate) fn read(text: &str) -> Option<Self> {
        hearken_json::from_str(text).ok()
    }

    /// Whether it was written for a child of this name, of whichever kind.
    pub(crate) fn is_for(&self, child: &Name) -> bool {
        self.child.split_once('/').is_some_and(|(_, name)| Name::new(None, name) == *child)
    }

    /// The mark that was written for this very object, if it has one.
    pub(crate) fn on(child: &Object, operator: &str) -> Option<Self> {
        let mark = Self::read(child.annotation(&Self::key(operator))?)?;
        (mark.child == Self::name_of(child)).then_some(mark)
    }

    /// `Kind.group/namespace/name`, without the parts that it lacks.
    pub(crate) fn name(api_version: &str, kind: &str, name: &Name) -> String {
        let (group, _) = split_api_version(api_version);
        let kind = if group.is_empty() { kind.to_owned() } else { format!("{kind}.{group}") };
        let parts = [Some(kind.as_str()), name.namespace(), Some(name.name())];
        Vec::from_iter(parts.into_iter().flatten()).join("/")
    }

    pub(crate) fn name_of(object: &Object) -> String {
        let api_version = object.head()["apiVersion"].as_str().unwrap_or_default();
        Self::name(api_version, object.kind(), &Name::new(object.namespace(), object.name()))
    }

    /// The owner's name, if it is of this kind.
    pub(crate) fn owner_among(&self, kind: &ApiResource) -> Option<Name> {
        let prefix = Self::name(&kind.api_version, &kind.kind, &Name::new(None, ""));
        self.owner.strip_prefix(&prefix).map(|name| Name::new(None, name))
    }
}

/// The annotation on an owner, with what its children cannot tell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Inventories {
    format: u32,
    uid: String,
    handlers: BTreeMap<String, Inventory>,
}

/// One reconciler's part of that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Inventory {
    /// What it owns, and what it owned and has yet to prune.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) kinds: BTreeSet<Type>,
    /// Where it has children, other than beside the owner. The empty name is the cluster's scope.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) namespaces: BTreeSet<String>,
    /// The Jobs that must not run again once they are removed, by set and by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) finished: BTreeMap<String, BTreeMap<String, FinishedJob>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FinishedJob {
    pub(crate) hash: String,
    /// Why it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<String>,
}

impl Inventories {
    /// A copy of an owner has none of its children, so it starts afresh.
    fn on(owner: &Object, operator: &str) -> Self {
        let (uid, text) = (owner.uid().to_owned(), owner.annotation(&Inventory::key(operator)));
        let stored = text.and_then(|text| hearken_json::from_str::<Self>(text).ok());
        let own = stored.filter(|it| it.uid == uid || owner.is_restored(operator));
        let handlers = own.map(|it| it.handlers);
        Self { format: CHILD_FORMAT, handlers: handlers.unwrap_or_default(), uid }
    }
}

impl Inventory {
    pub(crate) fn key(operator: &str) -> String {
        format!("{operator}/hearken-children")
    }

    pub(crate) fn on(owner: &Object, operator: &str, handler: &str) -> Self {
        Inventories::on(owner, operator).handlers.remove(handler).unwrap_or_default()
    }

    /// Puts this on an owner, beside those of its other handlers.
    pub(crate) fn store(&self, owner: &mut Value, operator: &str, handler: &str) -> Result<()> {
        let metadata = Object::new(serde_json::json!({ "metadata": owner["metadata"] }));
        let mut all = Inventories::on(&metadata, operator);
        all.handlers.insert(handler.to_owned(), self.clone());
        all.handlers.retain(|_, inventory| *inventory != Self::default());
        let text = (!all.handlers.is_empty()).then(|| serde_json::to_string(&all)).transpose()?;
        let annotations = serde_json::json!({ "annotations": { Self::key(operator): text } });
        json_patch::merge(&mut owner["metadata"], &annotations);
        Ok(())
    }
}

/// The same for equal values, in whatever order their keys are. It is stored, so it cannot change.
pub(crate) fn digest(value: &mut Value) -> String {
    value.sort_all_objects();
    // Serialising fails only for maps whose keys are not strings.
    let hash = Sha256::digest(serde_json::to_vec(value).unwrap_or_default());
    format!("{:032x}", hash.iter().take(16).fold(0, |all, byte| all << 8 | u128::from(*byte)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_inventory_counts_under_another_uid_only_on_a_restored_owner() {
        let inventory = Inventory { namespaces: ["shop".into()].into(), ..Inventory::default() };
        let mut owner = json!({ "metadata": { "uid": "1" } });
        inventory.store(&mut owner, "op.io", "h").unwrap();
        for (metadata, counts) in [
            (json!({}), true),
            (json!({ "uid": "2" }), false),
            (json!({ "uid": "2", "labels": { "velero.io/restore-name": "r" } }), true),
            (json!({ "uid": "2", "annotations": { "op.io/hearken-restored": "true" } }), true),
            (json!({ "uid": "2", "annotations": { "op.io/hearken-restored": "false" } }), false),
        ] {
            let mut owner = owner.clone();
            json_patch::merge(&mut owner["metadata"], &metadata);
            let found = Inventory::on(&Object::new(owner), "op.io", "h");
            assert_eq!(found == inventory, counts, "{metadata}");
        }
    }
}
