//! A kind with two versions.

mod conversions;
mod state;

use hearken_registry::Versions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", root = "V1", namespaced)]
struct V1Spec {
    size: i64,
    note: Option<String>,
}

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v2", kind = "Widget", root = "V2", namespaced)]
struct V2Spec {
    replicas: i64,
    note: Option<String>,
    /// v1 keeps it in an annotation.
    colour: Option<String>,
}

const COLOUR: &str = "example.com/colour";

impl From<V1> for V2 {
    fn from(V1 { mut metadata, spec }: V1) -> Self {
        let colour = metadata.annotations.as_mut().and_then(|all| all.remove(COLOUR));
        Self { metadata, spec: V2Spec { replicas: spec.size, note: spec.note, colour } }
    }
}

impl From<V2> for V1 {
    fn from(V2 { mut metadata, spec }: V2) -> Self {
        if let Some(colour) = spec.colour {
            metadata.annotations.get_or_insert_default().insert(COLOUR.to_owned(), colour);
        }
        Self { metadata, spec: V1Spec { size: spec.replicas, note: spec.note } }
    }
}

fn versions() -> Versions<V2> {
    Versions::new().version::<V1>()
}

/// Builds v1 afresh, with no metadata and no colour.
fn forgetful() -> Versions<V2> {
    let down = |V2 { spec, .. }| {
        Ok::<_, String>(V1::new("other", V1Spec { size: spec.replicas, note: spec.note }))
    };
    Versions::new().version_with(|old: V1| Ok::<V2, String>(old.into()), down)
}
