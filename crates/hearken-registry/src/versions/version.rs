//! One version of a kind, with its Rust type erased.

use std::{fmt::Display, sync::Arc};

use kube_core::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::object::decode;

/// Why an object was not converted.
pub(super) enum Fault {
    /// It does not fit the Rust type. The text quotes no value.
    Unfit(String),
    /// The user's function returned this error, which may quote anything.
    Refused(String),
    Panicked,
}

type Step = Arc<dyn Fn(&Value) -> Result<Value, Fault> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Version {
    pub(super) name: String,
    pub(super) api_version: String,
    /// The Rust type's own schema, whatever the CRD has been edited to say.
    pub(super) schema: Value,
    /// An object as the Rust type writes it: with its defaults, and without what it does not know.
    pub(super) known: Step,
    pub(super) to_hub: Step,
    pub(super) from_hub: Step,
}

impl Version {
    pub(super) fn new<K, Hub, E: Display, F: Display>(
        to_hub: impl Fn(K) -> Result<Hub, E> + Send + Sync + 'static,
        from_hub: impl Fn(Hub) -> Result<K, F> + Send + Sync + 'static,
    ) -> Self
    where
        K: CustomResourceExt + Serialize + DeserializeOwned + 'static,
        Hub: Serialize + DeserializeOwned + 'static,
    {
        let resource = K::api_resource();
        let own = K::crd().spec.versions.into_iter().find(|own| own.name == resource.version);
        Self {
            name: resource.version,
            api_version: resource.api_version,
            schema: json!(own.and_then(|own| own.schema?.open_api_v3_schema)),
            known: step(Ok::<K, String>),
            to_hub: step(to_hub),
            from_hub: step(from_hub),
        }
    }
}

fn step<A: DeserializeOwned, B: Serialize, E: Display>(
    function: impl Fn(A) -> Result<B, E> + Send + Sync + 'static,
) -> Step {
    Arc::new(move |json| {
        let typed = decode(json).map_err(|error| Fault::Unfit(error.to_string()))?;
        let converted = function(typed).map_err(|error| Fault::Refused(error.to_string()))?;
        hearken_json::to_value(converted).map_err(|error| Fault::Refused(error.to_string()))
    })
}
