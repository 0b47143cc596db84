//! Namespaces, and kinds that belong to one test, which may then change them or see them all.

use hearken_tests::{Lab, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};

pub(crate) const GROUP: &str = "scope.example.com";

pub(crate) fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind))
}

/// Creates an object that has nothing but a name.
pub(crate) async fn put(lab: &Lab, kind: &str, namespace: &str, name: &str) -> Result<()> {
    lab.plane().apply(namespace, &DynamicObject::new(name, &resource(kind))).await?;
    Ok(())
}

pub(crate) async fn put_namespace(lab: &Lab, name: &str, labels: Value) -> Result<()> {
    let metadata = json!({ "name": name, "labels": labels });
    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
    lab.plane().apply("", &namespace).await?;
    Ok(())
}
