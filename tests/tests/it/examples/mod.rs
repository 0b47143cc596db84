//! The operators in `examples/`, each under the RBAC that its `manifests` prints.

mod copier;
mod images;
#[expect(dead_code, reason = "nothing here calls its `main`")]
#[path = "../../../../examples/secret-exporter/main.rs"]
mod secret_exporter;
mod sidecar;
// For its unit tests, which then need no test binary of their own.
#[expect(dead_code, reason = "nothing here calls its `main`")]
#[path = "../../../../examples/tenant-operator/main.rs"]
mod tenant_operator;
mod tenants;

use std::fmt::Debug;

use hearken_tests::{Result, eventually};
use kube::{Api, api::Patch};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

trait Object: Clone + Debug + DeserializeOwned + Serialize {}
impl<K: Clone + Debug + DeserializeOwned + Serialize> Object for K {}

/// The object, or null.
async fn read(api: &Api<impl Object>, name: &str) -> Result<Value> {
    Ok(json!(api.get_opt(name).await?))
}

async fn patch(api: &Api<impl Object>, name: &str, patch: Value) -> Result<()> {
    api.patch(name, &Default::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

async fn delete(api: &Api<impl Object>, name: &str) -> Result<()> {
    api.delete(name, &Default::default()).await?;
    Ok(())
}

/// Waits until the field at `pointer` has this value, where null is absent, and gives the object.
async fn becomes(
    api: &Api<impl Object>,
    name: &str,
    pointer: &str,
    value: impl Into<Value>,
) -> Result<Value> {
    let value = value.into();
    eventually(format!("{pointer} of {name} is {value}"), || async {
        let object = read(api, name).await?;
        Ok((*object.pointer(pointer).unwrap_or_default() == value).then_some(object))
    })
    .await
}
