//! Creating, changing and deleting objects.

use std::sync::Arc;

use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::{Value, json};

use super::{Key, Kind, Managers, Refusal, Request, Server, Stored, Verb};

/// etcd's default limit on a request.
const LARGEST: usize = 1536 * 1024;

/// The metadata that only the server sets.
const SERVERS_OWN: [&str; 6] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

impl Server {
    pub(super) fn create(
        &mut self,
        request: &Request,
        mut new: Value,
        now: Timestamp,
    ) -> Result<Arc<Stored>, Refusal> {
        let (mut key, serial) = (request.key.clone(), self.version() + 1);
        let metadata = &mut new["metadata"];
        key.name = match (metadata["name"].as_str(), metadata["generateName"].as_str()) {
            (Some(name), _) => name.to_owned(),
            (None, Some(prefix)) => format!("{prefix}{serial}"),
            (None, None) => return Err(Refusal::invalid("name or generateName is required")),
        };
        if self.objects.contains_key(&key) {
            return Err(Refusal::new(
                409,
                "AlreadyExists",
                format!("{:?} already exists", key.name),
            ));
        }
        SERVERS_OWN.iter().for_each(|field| set(metadata, field, None));
        metadata["namespace"] = key.namespace.clone().into();
        metadata["name"] = key.name.clone().into();
        metadata["uid"] =
            format!("{}-{serial}", if request.dry_run { "dry" } else { "uid" }).into();
        metadata["creationTimestamp"] = now.to_string().into();
        if key.kind == Kind::Widget {
            metadata["generation"] = 1.into();
            set(&mut new, "status", None);
        }
        new["apiVersion"] = key.kind.api_version().into();
        new["kind"] = format!("{:?}", key.kind).into();
        normalise(&mut new)?;
        let managers = managers_after(&Managers::default(), request, &json!({}), &new, now);
        if request.dry_run {
            return Ok(Stored::unsaved(key.kind, new, managers));
        }
        self.store(&key, new, managers)
    }

    pub(super) fn update(
        &mut self,
        request: &Request,
        now: Timestamp,
    ) -> Result<Arc<Stored>, Refusal> {
        let (key, old) = (&request.key, self.existing(&request.key)?);
        let mut new = match &request.verb {
            Verb::Replace(body) => body.clone(),
            Verb::Apply { body, force } => old.managers.apply(request, &old.json, body, *force)?,
            Verb::JsonPatch(operations) => patched(old.json.clone(), operations)?,
            Verb::Merge(patch) => {
                let mut new = old.json.clone();
                json_patch::merge(&mut new, patch);
                new
            }
            _ => old.json.clone(),
        };
        let before = &old.json["metadata"];
        if differs(&new["metadata"], before, "resourceVersion") {
            return Err(Refusal::conflict("the object has been modified"));
        }
        if differs(&new["metadata"], before, "uid") {
            match request.verb {
                Verb::Replace(_) => return Err(Refusal::conflict("Precondition failed: UID")),
                _ if request.to_status => {}
                _ => return Err(Refusal::invalid("metadata.uid: Invalid value: it is immutable")),
            }
        }
        if request.to_status {
            let status = new.get_mut("status").map(Value::take);
            new = old.json.clone();
            set(&mut new, "status", status);
        } else {
            SERVERS_OWN.iter().for_each(|f| set(&mut new["metadata"], f, before.get(f).cloned()));
            new["metadata"]["namespace"] = key.namespace.clone().into();
            for field in ["apiVersion", "kind", "status"] {
                set(&mut new, field, old.json.get(field).cloned());
            }
        }
        let given = Managers::parse(&new["metadata"]["managedFields"]);
        normalise(&mut new)?;
        if new["spec"] != old.json["spec"] {
            count_generation(&mut new);
        }
        let managers = given.as_ref().unwrap_or(&old.managers);
        let managers = managers_after(managers, request, &old.json, &new, now);
        let is_terminating = before.get("deletionTimestamp").is_some();
        let is_added = |name: &Value| !finalizers(&old.json).contains(name);
        if is_terminating && finalizers(&new).iter().any(is_added) {
            return Err(Refusal::invalid(
                "no new finalizers can be added if the object is being deleted",
            ));
        }
        if request.dry_run {
            return Ok(Stored::unsaved(key.kind, new, managers));
        }
        // This version is never stored. The writer gets it back with the old resourceVersion,
        // and watches get the version before it, which still has the finalizer.
        if is_terminating && finalizers(&new).is_empty() {
            self.commit(key, None);
            return Ok(Stored::unsaved(key.kind, new, managers));
        }
        if new == old.json && managers.is_same_as(&old.managers) {
            return Ok(old);
        }
        self.store(key, new, managers)
    }

    /// Gives the object, if finalizers hold it.
    pub(super) fn delete(
        &mut self,
        key: &Key,
        preconditions: &Value,
        now: Timestamp,
    ) -> Result<Option<Arc<Stored>>, Refusal> {
        let old = self.existing(key)?;
        let metadata = &old.json["metadata"];
        if ["uid", "resourceVersion"].iter().any(|field| differs(preconditions, metadata, field)) {
            return Err(Refusal::conflict("Precondition failed"));
        }
        if finalizers(&old.json).is_empty() {
            self.commit(key, None);
            return Ok(None);
        }
        if metadata.get("deletionTimestamp").is_some() {
            return Ok(Some(old));
        }
        let mut new = old.json.clone();
        new["metadata"]["deletionTimestamp"] = now.to_string().into();
        new["metadata"]["deletionGracePeriodSeconds"] = 0.into();
        count_generation(&mut new);
        self.store(key, new, old.managers.clone()).map(Some)
    }

    /// Deletes each object whose owners have all gone, as the garbage collector does. An owner of a
    /// kind that the model does not serve is always there.
    pub(crate) fn collect_garbage(&mut self, now: Timestamp) {
        let is_gone = |owner: &Value| {
            owner["kind"] == "Widget"
                && !self.objects.values().any(|other| other.json["metadata"]["uid"] == owner["uid"])
        };
        let orphans = self.objects.iter().filter(|(_, object)| {
            let owners = object.json["metadata"]["ownerReferences"].as_array();
            owners.is_some_and(|owners| owners.iter().all(is_gone))
        });
        for key in Vec::from_iter(orphans.map(|(key, _)| key.clone())) {
            let _exists = self.delete(&key, &Value::Null, now);
        }
    }

    fn store(
        &mut self,
        key: &Key,
        json: Value,
        managers: Managers,
    ) -> Result<Arc<Stored>, Refusal> {
        let stored = Stored::new(key.kind, json, managers, self.version() + 1);
        let (metadata, rest) = stored.text();
        if metadata.len() + rest.len() > LARGEST {
            return Err(Refusal::new(500, "", "etcdserver: request is too large"));
        }
        self.commit(key, Some(Arc::clone(&stored)));
        Ok(stored)
    }
}

/// Nobody reads the managers of Leases and Events, and most writes are to Leases.
fn managers_after(
    before: &Managers,
    request: &Request,
    old: &Value,
    new: &Value,
    now: Timestamp,
) -> Managers {
    match request.key.kind {
        Kind::Lease | Kind::Event => Managers::default(),
        _ => before.after(request, old, new, now),
    }
}

fn patched(mut object: Value, operations: &json_patch::Patch) -> Result<Value, Refusal> {
    for operation in operations.iter() {
        // Against the RFC, the API server lets a test for null pass on a missing key.
        if let PatchOperation::Test(test) = operation
            && test.value.is_null()
            && object.pointer(test.path.as_str()).is_none()
            && test.path.parent().is_some_and(|parent| object.pointer(parent.as_str()).is_some())
        {
            continue;
        }
        json_patch::patch(&mut object, std::slice::from_ref(operation)).map_err(|_| {
            Refusal::invalid("the server rejected our request due to an error in our request")
        })?;
    }
    Ok(object)
}

/// Drops what Go leaves out when it is empty, and checks the owners.
fn normalise(object: &mut Value) -> Result<(), Refusal> {
    let is_empty = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null(),
    };
    if object.get("data").is_some_and(is_empty) {
        set(object, "data", None);
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, value| !is_empty(value) && key != "managedFields");
    }
    let owners = object["metadata"].get("ownerReferences").and_then(Value::as_array);
    match owners.into_iter().flatten().filter(|owner| owner["controller"] == true).count() {
        0 | 1 => Ok(()),
        _ => Err(Refusal::invalid("Only one reference can have Controller set to true")),
    }
}

/// Whether `asked` names another value than `actual` has.
fn differs(asked: &Value, actual: &Value, field: &str) -> bool {
    !asked[field].is_null() && asked[field] != actual[field]
}

fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

fn count_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"].get_mut("generation") {
        *generation = (generation.as_u64().unwrap_or(0) + 1).into();
    }
}

fn set(object: &mut Value, key: &str, value: Option<Value>) {
    match (object.as_object_mut(), value) {
        (Some(fields), Some(value)) => drop(fields.insert(key.to_owned(), value)),
        (Some(fields), None) => drop(fields.remove(key)),
        (None, _) => {}
    }
}
