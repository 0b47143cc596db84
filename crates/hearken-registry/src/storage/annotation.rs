//! State in one annotation on each object.

use serde_json::{Value, json};

use super::{
    StateError, Storage,
    format::{self, Unreadable},
    sealed::{Codec, Stored},
};
use crate::{Object, record::Record};

/// Baselines past this many bytes in all are stored as digests.
const BASELINE_BYTES: usize = 32 * 1024;
/// The API server's limit for all of an object's annotations, less room for our progress.
const ANNOTATION_BYTES: usize = 256 * 1024 - 16 * 1024;

/// Keeps state in the annotation `<operator>/hearken-state`, and holds objects with the
/// finalizer `<operator>/hearken`.
#[derive(Clone, Debug)]
pub struct AnnotationStorage {
    key: String,
    replica_set_key: String,
    finalizer: String,
}

impl AnnotationStorage {
    /// The storage of the operator with this name.
    pub fn new(operator: &str) -> Self {
        Self {
            key: format!("{operator}/hearken-state"),
            replica_set_key: format!("{operator}/hearken-state-replicaset"),
            finalizer: format!("{operator}/hearken"),
        }
    }

    fn key(&self, object: &Object) -> &str {
        self.key_of(object.kind())
    }

    /// The Deployment controller keeps copying a Deployment's annotations over its ReplicaSets',
    /// so with a shared key it and we would overwrite each other for ever.
    fn key_of(&self, kind: &str) -> &str {
        if kind == "ReplicaSet" { &self.replica_set_key } else { &self.key }
    }

    fn patch(&self, object: &Object, state: Option<String>) -> Value {
        json!({ "metadata": { "annotations": { self.key(object): state } } })
    }

    fn room_for_baselines(&self, object: &Object) -> usize {
        if object.is_secret() {
            return 0;
        }
        let all = object.meta("annotations").as_object().into_iter().flatten();
        let others = all.filter(|(key, _)| *key != self.key(object));
        let used = others.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
        ANNOTATION_BYTES.saturating_sub(used).min(BASELINE_BYTES)
    }
}

impl Storage for AnnotationStorage {
    fn finalizer(&self) -> Option<&str> {
        Some(&self.finalizer)
    }

    fn marks(&self, object: &Object) -> bool {
        object.finalizers().any(|name| name == self.finalizer)
            || [&self.key, &self.replica_set_key].iter().any(|key| object.annotation(key).is_some())
    }

    fn annotation(&self, kind: &str) -> Option<&str> {
        Some(self.key_of(kind))
    }

    fn erase(&self, object: &Object) -> Option<Value> {
        object.annotation(self.key(object)).map(|_| self.patch(object, None))
    }
}

impl Codec for AnnotationStorage {
    fn load(&self, object: &Object) -> Result<Option<Stored>, StateError> {
        let Some(text) = object.annotation(self.key(object)) else { return Ok(None) };
        let (written_on, generation, record) = format::read(text).map_err(|fault| {
            let place = format!("annotation {:?}", self.key(object));
            match fault {
                Unreadable::Corrupt(reason) => StateError::Corrupt { place, reason },
                Unreadable::Newer(format) => StateError::Newer { place, format },
            }
        })?;
        let elsewhere = !written_on.names(object);
        Ok(Some(Stored { record, uid: written_on.uid, elsewhere, generation, foreign: false }))
    }

    fn is_lossless(&self) -> bool {
        true
    }

    fn text<'a>(&self, object: &Object, json: &'a Value) -> Option<&'a str> {
        json["metadata"]["annotations"][self.key(object)].as_str()
    }

    fn save(&self, record: &Record, object: &Object) -> Option<Value> {
        let text = format::write(object, record, self.room_for_baselines(object));
        Some(self.patch(object, Some(text)))
    }
}
