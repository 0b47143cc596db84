//! One version of a stored object.

use serde_json::Value;

use super::{
    fields::{Fields, flatten},
    key::{Key, Target},
};

#[derive(Debug)]
pub(crate) struct Object {
    pub(crate) key: Key,
    pub(crate) json: Value,
    pub(crate) fields: Fields,
}

impl Object {
    pub(crate) fn new(key: Key, json: Value) -> Self {
        Self { key, fields: flatten(&json), json }
    }

    pub(crate) fn target(&self) -> Target {
        let api_version = self.json["apiVersion"].as_str().unwrap_or_default();
        Target::new(self.key.clone(), api_version.rsplit('/').next().unwrap_or_default())
    }

    pub(crate) fn uid(&self) -> &str {
        self.text("uid")
    }

    pub(crate) fn resource_version(&self) -> &str {
        self.text("resourceVersion")
    }

    pub(crate) fn generate_name(&self) -> &str {
        self.text("generateName")
    }

    pub(crate) fn is_terminating(&self) -> bool {
        !self.text("deletionTimestamp").is_empty()
    }

    pub(crate) fn finalizers(&self) -> &[Value] {
        self.list("finalizers")
    }

    pub(crate) fn owners(&self) -> &[Value] {
        self.list("ownerReferences")
    }

    fn text(&self, field: &str) -> &str {
        self.json["metadata"][field].as_str().unwrap_or_default()
    }

    fn list(&self, field: &str) -> &[Value] {
        self.json["metadata"][field].as_array().map_or(&[], Vec::as_slice)
    }
}
