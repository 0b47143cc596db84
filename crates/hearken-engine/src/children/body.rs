//! What is sent for a child: the user's content, with our marks.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use hearken_registry::Object;
use serde_json::{Value, json};

use super::{Owner, references};
use crate::model::{CHILD_FORMAT, Mark, Name, Set, digest, handler_annotation, owner_label};

/// What the server sets, and an object that was read has.
const SERVERS_FIELDS: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "generateName"];

pub(crate) struct Body {
    json: Value,
    hash: String,
    owner_uid: String,
}

impl Owner {
    /// A child that is kept as it is given here.
    pub(crate) fn body(&self, set: &Set, name: &Name, content: Value) -> Body {
        let mut both =
            Value::Array(vec![set.name.as_str().into(), self.with_marks(set, name, content)]);
        let (hash, mut json) = (digest(&mut both), both[1].take());
        self.sign(&mut json, set, name, &hash);
        Body { json, hash, owner_uid: self.object.uid().to_owned() }
    }

    /// A child that is only created as it is given here. It has no hash, which could betray it.
    pub(crate) fn first_body(&self, set: &Set, name: &Name, content: Value) -> Body {
        let mut json = self.with_marks(set, name, content);
        self.sign(&mut json, set, name, "");
        Body { json, hash: String::new(), owner_uid: self.object.uid().to_owned() }
    }

    /// A merge patch that gives such a child its marks back, if it lacks any.
    pub(crate) fn remarking(&self, set: &Set, name: &Name, child: &Object) -> Option<Body> {
        let known = &child.head()["metadata"];
        let others = references(child).filter(|owner| owner["uid"] != self.object.uid());
        let metadata = json!({ "ownerReferences": Vec::from_iter(others) });
        let mut body = self.first_body(set, name, json!({ "metadata": metadata }));
        let wanted = &mut body.json["metadata"];
        let has = |among: &str| {
            let mut wanted = wanted[among].as_object().into_iter().flatten();
            wanted.all(|(key, value)| known[among][key] == *value)
        };
        let is_attached = self.attaches(set, name);
        // The garbage collector cannot follow a reference to a version that has been dropped.
        let mut ours = references(child).filter(|owner| owner["uid"] == self.object.uid());
        let is_current = ours.all(|owner| owner["apiVersion"] == self.object.head()["apiVersion"]);
        let is_linked = is_current && self.is_referred_to_by(child) == is_attached;
        if has("labels") && has("annotations") && is_linked {
            return None;
        }
        // In a merge patch, only `null` takes the last reference away.
        wanted.as_object_mut()?.entry("ownerReferences").or_insert(Value::Null);
        Some(body)
    }

    fn attaches(&self, set: &Set, name: &Name) -> bool {
        self.is_beside(name) && !set.policy.keep
    }

    fn with_marks(&self, set: &Set, name: &Name, mut json: Value) -> Value {
        let (owner, given) = (&self.object, &json["metadata"]["ownerReferences"]);
        let given = given.as_array().into_iter().flatten().filter(|it| it["uid"] != owner.uid());
        let ours = json!({
            "apiVersion": owner.head()["apiVersion"], "kind": owner.kind(),
            "name": owner.name(), "uid": owner.uid(), "controller": true,
        });
        let owners = Vec::from_iter(given.chain(self.attaches(set, name).then_some(&ours)));
        let mut marks = json!({
            "apiVersion": set.of.api_version,
            "kind": set.of.kind,
            "metadata": {
                "name": name.name(),
                "namespace": name.namespace(),
                "ownerReferences": (!owners.is_empty()).then_some(owners),
                "labels": { owner_label(&self.operator): owner.uid() },
                "annotations": {
                    handler_annotation(&self.operator): self.handler,
                    Mark::key(&self.operator): null,
                },
            },
        });
        SERVERS_FIELDS.into_iter().for_each(|field| marks["metadata"][field] = Value::Null);
        // The server does not record who wrote through `stringData`, so it could never take back.
        if set.of.is("v1", "Secret") {
            for (key, text) in json["stringData"].as_object().into_iter().flatten() {
                marks["data"][key] = text.as_str().map(|text| STANDARD.encode(text)).into();
            }
            marks["stringData"] = Value::Null;
        }
        json_patch::merge(&mut json, &marks);
        json
    }

    fn sign(&self, json: &mut Value, set: &Set, name: &Name, hash: &str) {
        let mark = Mark {
            format: CHILD_FORMAT,
            owner: Mark::name_of(&self.object),
            child: Mark::name(&set.of.api_version, &set.of.kind, name),
            set: set.name.clone(),
            hash: hash.to_owned(),
            kept: set.policy.keep,
        };
        let text = serde_json::to_string(&mark).unwrap_or_default();
        json["metadata"]["annotations"][Mark::key(&self.operator)] = text.into();
    }
}

impl Body {
    pub(crate) fn json(&self) -> &Value {
        &self.json
    }

    pub(crate) fn hash(&self) -> &str {
        &self.hash
    }

    /// With `blocking`, a foreground deletion of the owner waits for the child.
    pub(crate) fn to_send(&self, blocking: bool) -> Value {
        let mut json = self.json.clone();
        let owners = json.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
        let ours = owners.into_iter().flatten().find(|owner| owner["uid"] == *self.owner_uid);
        if let Some(reference) = ours.filter(|_| blocking) {
            reference["blockOwnerDeletion"] = true.into();
        }
        json
    }

    /// An apply that reaches only the object with this uid or, with none, only creates one.
    pub(crate) fn to_apply(&self, uid: Option<&str>, blocking: bool) -> Value {
        let mut json = self.to_send(blocking);
        match uid {
            Some(uid) => json["metadata"]["uid"] = uid.into(),
            // No object has this version, and the server ignores it when it creates.
            None => json["metadata"]["resourceVersion"] = "1".into(),
        }
        json
    }
}
