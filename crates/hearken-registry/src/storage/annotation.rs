//! State in one annotation on each object.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    StateError, Storage,
    converter::Converter,
    format::{self, Heading, Unreadable},
    sealed::{Codec, Stored},
};
use crate::{Conversions, Handler, Object, record::Record};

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
    converter: Converter,
}

impl AnnotationStorage {
    /// The storage of the operator with this name.
    pub fn new(operator: &str) -> Self {
        Self {
            key: format!("{operator}/hearken-state"),
            replica_set_key: format!("{operator}/hearken-state-replicaset"),
            finalizer: format!("{operator}/hearken"),
            converter: Converter {
                operator: operator.to_owned(),
                kinds: Vec::new(),
                handlers: Vec::new(),
            },
        }
    }

    pub(super) fn conversions(&self) -> &[Conversions] {
        &self.converter.kinds
    }

    pub(super) fn with_conversions(&self, kinds: &[Conversions]) -> Self {
        let converter = Converter { kinds: kinds.into(), ..self.converter.clone() };
        Self { converter, ..self.clone() }
    }

    pub(super) fn with_handlers(&self, handlers: Vec<Handler<()>>) -> Self {
        Self { converter: Converter { handlers, ..self.converter.clone() }, ..self.clone() }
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

    fn converting(&self, kinds: &[Conversions]) -> Arc<dyn Storage> {
        Arc::new(self.with_conversions(kinds))
    }

    /// The heading stays, so a running operator takes it for the record that it has in memory.
    fn convert(&self, object: &Object) -> Option<Value> {
        let (mut heading, mut record) = format::read(object.annotation(self.key(object))?).ok()?;
        let version = heading.object.version.replace(object.kind_version().to_owned());
        self.converter.convert(&mut record, version.as_deref(), object).then(|| {
            self.patch(
                object,
                Some(format::write(heading, &record, self.room_for_baselines(object))),
            )
        })
    }
}

impl Codec for AnnotationStorage {
    fn load(&self, object: &Object) -> Result<Option<Stored>, StateError> {
        let Some(text) = object.annotation(self.key(object)) else { return Ok(None) };
        let (Heading { object: written_on, generation, .. }, mut record) = format::read(text)
            .map_err(|fault| {
                let place = format!("annotation {:?}", self.key(object));
                match fault {
                    Unreadable::Corrupt(reason) => StateError::Corrupt { place, reason },
                    Unreadable::Newer(format) => StateError::Newer { place, format },
                }
            })?;
        self.converter.convert(&mut record, written_on.version.as_deref(), object);
        let elsewhere = !written_on.names(object);
        Ok(Some(Stored { record, uid: written_on.uid, elsewhere, generation, foreign: false }))
    }

    fn for_handlers(
        &self,
        handlers: &mut dyn Iterator<Item = Handler<()>>,
    ) -> Option<Arc<dyn Storage>> {
        Some(Arc::new(self.with_handlers(handlers.collect())))
    }

    fn is_lossless(&self) -> bool {
        true
    }

    fn text<'a>(&self, object: &Object, json: &'a Value) -> Option<&'a str> {
        json["metadata"]["annotations"][self.key(object)].as_str()
    }

    fn save(&self, record: &Record, object: &Object) -> Option<Value> {
        let text =
            format::write(Heading::next(record, object), record, self.room_for_baselines(object));
        Some(self.patch(object, Some(text)))
    }
}
