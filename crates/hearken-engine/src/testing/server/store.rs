//! The objects of the stand-in server, and what a write does to them.

use std::collections::{BTreeMap, BTreeSet};

use http::StatusCode;
use serde_json::{Value, json};

use crate::model::{Name, Type};

/// The immutable fields that operators most often run into, so that a test meets them too.
const IMMUTABLE: [(&str, &str); 9] = [
    ("jobs", "spec.template"),
    ("deployments", "spec.selector"),
    ("daemonsets", "spec.selector"),
    ("replicasets", "spec.selector"),
    ("statefulsets", "spec.selector"),
    ("statefulsets", "spec.serviceName"),
    ("statefulsets", "spec.volumeClaimTemplates"),
    ("rolebindings", "roleRef"),
    ("clusterrolebindings", "roleRef"),
];

pub(super) type Answer = Result<Value, (StatusCode, String)>;

/// Gives an object's status.
pub(super) type Report = Box<dyn FnOnce(&Value) -> Value + Send>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::testing) struct Address {
    pub(super) api_version: String,
    pub(super) plural: String,
    pub(in crate::testing) name: Name,
}

impl Address {
    pub(in crate::testing) fn new(of: &Type, name: Name) -> Self {
        Self { api_version: of.api_version.clone(), plural: of.plural.clone(), name }
    }
}

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<Address, Value>,
    /// What was last applied to each, which is what a later apply can take back.
    applied: BTreeMap<Address, Value>,
    /// For objects that do not exist yet.
    reports: BTreeMap<Address, Report>,
    pub(super) deleted: Vec<Value>,
    version: u64,
}

impl Store {
    pub(super) fn list(&self, within: &Address, name: Option<&str>) -> Vec<Value> {
        let is_wanted = |(at, _): &(&Address, _)| {
            (&at.api_version, &at.plural) == (&within.api_version, &within.plural)
                && at.name.is_within(within.name.namespace())
                && name.is_none_or(|name| name == at.name.name())
        };
        self.objects.iter().filter(is_wanted).map(|(_, object)| object.clone()).collect()
    }

    pub(super) fn types(&self) -> Vec<Type> {
        let type_of = |(at, object): (&Address, &Value)| Type {
            api_version: at.api_version.clone(),
            kind: object["kind"].as_str().unwrap_or_default().to_owned(),
            plural: at.plural.clone(),
            namespaced: at.name.namespace().is_some(),
        };
        Vec::from_iter(BTreeSet::from_iter(self.objects.iter().map(type_of)))
    }

    /// Stores an object, with the metadata that a server gives it.
    pub(super) fn put(&mut self, address: Address, mut object: Value) -> Value {
        self.version += 1;
        let old = self.objects.get(&address).unwrap_or_default();
        let uid = [&object, old].into_iter().find_map(|it| it["metadata"]["uid"].as_str());
        let uid = uid.map_or_else(|| format!("uid-{}", self.version), str::to_owned);
        let generation = match old["metadata"]["generation"].as_u64() {
            Some(known) => Some(known.saturating_add(u64::from(old["spec"] != object["spec"]))),
            None => object["metadata"]["generation"].as_u64().or_else(|| {
                (address.api_version != "v1" && object.get("spec").is_some()).then_some(1)
            }),
        };
        let metadata = json!({
            "namespace": address.name.namespace(), "uid": uid,
            "generation": generation, "resourceVersion": self.version.to_string(),
        });
        json_patch::merge(&mut object, &json!({ "metadata": metadata }));
        if let Some(report) = self.reports.remove(&address) {
            object["status"] = report(&object);
        }
        self.objects.insert(address, object.clone());
        object
    }

    pub(super) fn report(&mut self, address: Address, status: Report) {
        self.reports.insert(address.clone(), status);
        if let Some(object) = self.objects.get(&address).cloned() {
            self.put(address, object);
        }
    }

    pub(super) fn apply(&mut self, address: Address, mut body: Value, dry_run: bool) -> Answer {
        // The engine's preconditions always hold, since nothing else writes during a call.
        let ignored =
            json!({ "metadata": { "uid": null, "resourceVersion": null }, "status": null });
        json_patch::merge(&mut body, &ignored);
        let old = self.objects.get(&address);
        let mut object = old.cloned().unwrap_or_default();
        if let Some(earlier) = self.applied.get(&address) {
            take_back(&mut object, earlier);
        }
        json_patch::merge(&mut object, &body);
        if let Some(field) = old.and_then(|old| changed_immutable(&address, old, &object)) {
            return Err((StatusCode::UNPROCESSABLE_ENTITY, format!("{field}: field is immutable")));
        }
        if dry_run || old == Some(&object) {
            return Ok(object);
        }
        self.applied.insert(address.clone(), body);
        Ok(self.put(address, object))
    }

    /// `within` has the namespace, and an empty name.
    pub(super) fn create(&mut self, within: Address, object: Value) -> Answer {
        let unnamed = || (StatusCode::UNPROCESSABLE_ENTITY, "metadata.name is required".to_owned());
        let name = object["metadata"]["name"].as_str().ok_or_else(unnamed)?;
        let address = Address { name: Name::new(within.name.namespace(), name), ..within };
        if self.objects.contains_key(&address) {
            return Err((StatusCode::CONFLICT, format!("{} already exists", address.name)));
        }
        Ok(self.put(address, object))
    }

    pub(super) fn replace(&mut self, address: Address, object: Value) -> Answer {
        let old = self.find(&address)?;
        let [known, based_on] = [&old, &object].map(|it| &it["metadata"]["resourceVersion"]);
        if !based_on.is_null() && based_on != known {
            return Err((StatusCode::CONFLICT, format!("{} has been modified", address.name)));
        }
        Ok(self.put(address, object))
    }

    pub(super) fn merge(&mut self, address: Address, patch: &Value) -> Answer {
        let mut object = self.find(&address)?;
        json_patch::merge(&mut object, patch);
        Ok(self.put(address, object))
    }

    pub(super) fn delete(&mut self, address: &Address, foreground: bool) -> Answer {
        let mut object = self.find(address)?;
        self.deleted.push(object.clone());
        if !foreground {
            self.remove(address);
            return Ok(object);
        }
        object["metadata"]["deletionTimestamp"] = "1970-01-01T00:00:00Z".into();
        object["metadata"]["finalizers"] = json!(["foregroundDeletion"]);
        Ok(self.put(address.clone(), object))
    }

    pub(super) fn collect_garbage(&mut self) {
        self.objects.retain(|_, it| it["metadata"]["finalizers"][0] != "foregroundDeletion");
        self.applied.retain(|address, _| self.objects.contains_key(address));
    }

    pub(super) fn remove(&mut self, address: &Address) -> Option<Value> {
        self.applied.remove(address);
        self.objects.remove(address)
    }

    pub(super) fn find(&self, address: &Address) -> Answer {
        let absent = || (StatusCode::NOT_FOUND, format!("{} not found", address.name));
        self.objects.get(address).cloned().ok_or_else(absent)
    }
}

/// Takes the fields of `applied` out of `object`, and the maps that this empties.
fn take_back(object: &mut Value, applied: &Value) {
    let Value::Object(fields) = object else { return };
    fields.retain(|key, field| match applied.get(key) {
        None => true,
        Some(below) => {
            take_back(field, below);
            field.as_object().is_some_and(|rest| !rest.is_empty())
        }
    });
}

fn changed_immutable(address: &Address, old: &Value, new: &Value) -> Option<&'static str> {
    let of_kind = IMMUTABLE.into_iter().filter(|(plural, _)| *plural == address.plural);
    let sealed =
        ["data", "binaryData", "immutable"].into_iter().filter(|_| old["immutable"] == true);
    of_kind.map(|(_, path)| path).chain(sealed).find(|path| {
        let [old, new] = [old, new].map(|it| path.split('.').fold(it, |value, key| &value[key]));
        old != new
    })
}
