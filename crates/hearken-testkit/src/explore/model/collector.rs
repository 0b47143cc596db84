//! What kube-controller-manager would do about deletions.
//!
//! The real one is missing from envtest's archives, needs up to 30 s to notice a CRD, and would
//! write where no journal sees it.

use http::Method;
use serde_json::{Value, json};

use super::{journal::Journal, key::Target, object::Object};

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";
/// These wait for the Pods that use a volume, and here there are none.
const PROTECTIONS: [&str; 2] = ["kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"];

/// A write that the kit makes itself.
#[derive(Debug)]
pub(crate) struct Chore {
    pub(crate) method: Method,
    pub(crate) target: Target,
    pub(crate) body: Value,
}

impl Chore {
    /// Deletes this very object, and leaves its dependents to the collector, as kubectl does.
    fn delete(object: &Object) -> Self {
        let body =
            json!({ "propagationPolicy": "Background", "preconditions": { "uid": object.uid() } });
        Self { method: Method::DELETE, target: object.target(), body }
    }

    fn set(object: &Object, field: &str, items: Vec<&Value>) -> Self {
        let metadata = json!({ "resourceVersion": object.resource_version(), field: items });
        Self {
            method: Method::PATCH,
            target: object.target(),
            body: json!({ "metadata": metadata }),
        }
    }
}

/// What is to be done now. Each chore may lead to more.
pub(crate) fn chores(journal: &Journal) -> Vec<Chore> {
    let chore = |object| {
        as_dependent(object, journal)
            .or_else(|| as_content(object, journal))
            .or_else(|| object.is_terminating().then(|| finish(object, journal))?)
    };
    journal.objects.values().filter_map(|object| chore(object)).collect()
}

fn as_dependent(object: &Object, journal: &Journal) -> Option<Chore> {
    let deleting = |owner: &Value, finalizer: &str| {
        let mut objects = journal.objects.values().filter(|it| it.is_terminating());
        objects.any(|it| owner["uid"] == it.uid() && it.finalizers().contains(&json!(finalizer)))
    };
    let lets_go = |owner: &Value| journal.is_gone(owner) || deleting(owner, FOREGROUND);
    let owners = object.owners();
    if !owners.is_empty() && owners.iter().all(lets_go) {
        return (!object.is_terminating()).then(|| Chore::delete(object));
    }
    let staying = Vec::from_iter(owners.iter().filter(|it| !lets_go(it) && !deleting(it, ORPHAN)));
    (staying.len() < owners.len()).then(|| Chore::set(object, "ownerReferences", staying))
}

fn as_content(object: &Object, journal: &Journal) -> Option<Chore> {
    let goes = journal.objects.values().any(|it| it.is_terminating() && contains(it, object));
    (goes && !object.is_terminating()).then(|| Chore::delete(object))
}

/// Removes the finalizers that Kubernetes itself has put on, once they have nothing to wait for.
fn finish(object: &Object, journal: &Journal) -> Option<Chore> {
    let references = journal.objects.values().flat_map(|dependent| dependent.owners());
    let references = Vec::from_iter(references.filter(|owner| owner["uid"] == object.uid()));
    let holds = |finalizer: &&Value| match finalizer.as_str().unwrap_or_default() {
        FOREGROUND => references.iter().any(|owner| owner["blockOwnerDeletion"] == true),
        ORPHAN => !references.is_empty(),
        other => !PROTECTIONS.contains(&other),
    };
    let holding = Vec::from_iter(object.finalizers().iter().filter(holds));
    if holding.len() < object.finalizers().len() {
        return Some(Chore::set(object, "finalizers", holding));
    }
    let is_emptied_namespace = object.key.kind.is("", "namespaces")
        && object.json["spec"]["finalizers"].is_array()
        && !journal.objects.values().any(|other| contains(object, other));
    is_emptied_namespace.then(|| {
        let mut body = object.json.clone();
        body["spec"] = json!({});
        Chore { method: Method::PUT, target: object.target().at("finalize"), body }
    })
}

fn contains(namespace: &Object, object: &Object) -> bool {
    namespace.key.kind.is("", "namespaces")
        && object.key.namespace.as_ref() == Some(&namespace.key.name)
}
