//! The handled kind, and the Secrets that it refers to.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::server::{Key, Kind};

pub(crate) const OPERATOR: &str = "op.example.com";
pub(crate) const FINALIZER: &str = "op.example.com/hearken";
pub(crate) const STATE: &str = "op.example.com/hearken-state";
pub(crate) const PAUSE: &str = "op.example.com/hearken-pause";
pub(crate) const RETRY: &str = "op.example.com/hearken-retry";
pub(crate) const RESTORED: &str = "op.example.com/hearken-restored";
/// The finalizer of a reconciler that was written for kube-runtime.
pub(crate) const CONTROLLERS_FINALIZER: &str = "example.com/controller";
pub(crate) const NAMESPACE: &str = "shop";
pub(crate) const NAMES: [&str; 3] = ["a", "b", "c"];
pub(crate) const LABEL: (&str, &str) = ("tier", "gold");
pub(crate) const BAD_SIZE: i64 = 3;

/// How every Secret's value begins, plain and in base64.
pub(crate) const PASSWORD: [&str; 2] = ["swordfish", "c3dvcmRmaXNo"];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Widget {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Spec,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Spec {
    pub(crate) size: i64,
    pub(crate) secret: u8,
}

impl k8s_openapi::Resource for Widget {
    const API_VERSION: &str = "simulation.example.com/v1";
    const GROUP: &str = "simulation.example.com";
    const KIND: &str = "Widget";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "widgets";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Widget {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub(crate) fn secret_key(secret: u8) -> Key {
    Key::new(Kind::Secret, if secret == 0 { NAMESPACE } else { "ops" }, &format!("s{secret}"))
}

pub(crate) fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// What the oracle needs of one version of a Widget.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub(crate) version: u64,
    pub(crate) essence: Essence,
    pub(crate) approved: bool,
    /// The keys of each handler's field in the status. It writes one at a time.
    pub(crate) results: BTreeMap<usize, Vec<i64>>,
    pub(crate) paused: bool,
    pub(crate) retry: Option<String>,
    pub(crate) terminating: bool,
    /// Whether it has the operator's finalizer.
    pub(crate) held: bool,
    pub(crate) held_by_controller: bool,
    /// The state, or the later one if it is in both the annotation and the status.
    pub(crate) record: Option<String>,
}

/// What an edit changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Essence {
    pub(crate) size: i64,
    pub(crate) secret: u8,
    pub(crate) replicas: Option<i64>,
    pub(crate) labelled: bool,
}

impl Essence {
    pub(crate) fn of(widget: &Value) -> Self {
        let spec = &widget["spec"];
        Self {
            size: spec["size"].as_i64().unwrap_or(0),
            secret: u8::from(spec["secret"] == 1),
            replicas: spec["replicas"].as_i64(),
            labelled: widget["metadata"]["labels"][LABEL.0] == LABEL.1,
        }
    }
}

impl View {
    pub(crate) fn of(widget: &Value) -> Self {
        let metadata = &widget["metadata"];
        let annotation = |key| metadata["annotations"][key].as_str().map(str::to_owned);
        let has = |name: &str| {
            metadata["finalizers"].as_array().is_some_and(|all| all.iter().any(|f| f == name))
        };
        let result = |(id, field): (&String, &Value)| {
            let keys = field.as_object()?.keys().filter_map(|key| key.parse().ok());
            Some((id.strip_prefix('h')?.parse().ok()?, keys.collect()))
        };
        let records = [annotation(STATE), widget["status"][STATE].as_str().map(str::to_owned)];
        let rank = |text: &String| {
            let state: Value = serde_json::from_str(text).unwrap_or_default();
            (state["object"]["uid"] == metadata["uid"], state["serial"].as_u64())
        };
        Self {
            version: version_of(widget),
            essence: Essence::of(widget),
            approved: widget["status"]["approved"] == true,
            results: widget["status"]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(result)
                .collect(),
            paused: annotation(PAUSE).is_some(),
            retry: annotation(RETRY),
            terminating: metadata.get("deletionTimestamp").is_some(),
            held: has(FINALIZER),
            held_by_controller: has(CONTROLLERS_FINALIZER),
            record: records.into_iter().flatten().max_by_key(rank),
        }
    }
}

/// All but the record.
impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Essence { size, secret, replicas, labelled } = self.essence;
        write!(f, "v{} size={size} secret={secret}", self.version)?;
        replicas.iter().try_for_each(|replicas| write!(f, " replicas={replicas}"))?;
        self.retry.iter().try_for_each(|retry| write!(f, " retry={retry}"))?;
        self.results.iter().try_for_each(|(id, keys)| write!(f, " status.h{id}={keys:?}"))?;
        let flags = [
            (labelled, "labelled"),
            (self.approved, "approved"),
            (self.paused, "paused"),
            (self.held, "finalizer"),
            (self.held_by_controller, "controller's-finalizer"),
            (self.terminating, "terminating"),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, name)| write!(f, " {name}"))
    }
}
