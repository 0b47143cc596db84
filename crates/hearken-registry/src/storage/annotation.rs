//! State as one string on each object: in an annotation, or for some kinds in the status.
//!
//! Both places are always read, and the later record counts. So a kind can change places on a live
//! installation, and a record that the status does not take can stay in the annotation.
//!
//! A reconciler uses the record only for its cleanup: for the progress of a deletion and, if it has
//! a filter and shares the finalizer, for whether it is owed. An object that matches no handler and
//! is owed nothing loses both the finalizer and the record, unless the record lists ids that this
//! build does not know.
//!
//! ReplicaSets have an annotation of another name, since the Deployment controller keeps copying
//! its own annotations over theirs.
//!
//! The value of `hearken-left` names what the operator serves. Whoever serves or releases the
//! object removes it, and the operator then lets go.
//!
//! | The record | The object is |
//! |---|---|
//! | names another kind, namespace, name or uid | new. Its create handlers run, and `cx.is_copy()` is true |
//! | names only another uid, and the object has the label `velero.io/restore-name` or the annotation `<operator>/hearken-restored` | a restored backup: it resumes, with a log line |
//! | was put back by somebody else while no operator ran, as `kubectl rollout undo` does | edited. Update and field handlers run, with `Old::Unknown`. The operator tells this from `managedFields`, for records that have a `generation` |
//! | was put back by somebody else while the operator runs | handled by what the operator remembers, which it stores again |
//! | does not parse, or has a higher `format` | parked, with an Event and a log line. The record is left as it is, and a deletion waits |

use std::sync::Arc;

use kube_core::ApiResource;
use serde_json::{Value, json};

use super::{
    StateError, Storage,
    converter::Converter,
    format::{self, Heading, Unreadable},
    sealed::{Codec, Move, Stored},
    status,
};
use crate::{Conversions, Handler, Object, is_custom_group, record::Record};

/// Baselines past this many bytes in all are stored as digests.
const BASELINE_BYTES: usize = 32 * 1024;
/// The API server's limit for all of an object's annotations, less room for our progress.
const ANNOTATION_BYTES: usize = 256 * 1024 - 16 * 1024;

/// Keeps state in the annotation `<operator>/hearken-state`, except for the kinds that have it
/// [in the status](Storage::in_status), and holds objects with the finalizer `<operator>/hearken`.
#[derive(Clone, Debug)]
pub struct AnnotationStorage {
    key: String,
    replica_set_key: String,
    finalizer: String,
    converter: Converter,
    in_status: Vec<ApiResource>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Annotation,
    Status,
}

/// A record as it stands on an object.
struct Found<'a> {
    place: Place,
    text: &'a str,
    heading: Heading,
    record: Record,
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
            in_status: Vec::new(),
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

    pub(super) fn with_status(&self, resource: &ApiResource) -> Self {
        Self {
            in_status: [&self.in_status[..], std::slice::from_ref(resource)].concat(),
            ..self.clone()
        }
    }

    pub(super) fn uses_any_status(&self) -> bool {
        !self.in_status.is_empty()
    }

    fn key(&self, object: &Object) -> &str {
        self.key_of(object.kind())
    }

    /// The Deployment controller keeps copying a Deployment's annotations over its ReplicaSets',
    /// so with a shared key it and we would overwrite each other for ever.
    fn key_of(&self, kind: &str) -> &str {
        if kind == "ReplicaSet" { &self.replica_set_key } else { &self.key }
    }

    /// Where the records of a kind belong.
    fn home(&self, group: &str, kind: &str) -> Place {
        match self.in_status.iter().any(|it| it.group == group && it.kind == kind) {
            true => Place::Status,
            false => Place::Annotation,
        }
    }

    /// What stands in a place of `json`, which is `object` or a patch for it.
    fn at<'a>(&self, place: Place, object: &Object, json: &'a Value) -> Option<&'a str> {
        match place {
            Place::Annotation => json["metadata"]["annotations"][self.key(object)].as_str(),
            Place::Status => json["status"][&self.key].as_str(),
        }
    }

    fn has(&self, place: Place, object: &Object) -> bool {
        self.at(place, object, object.head()).is_some()
    }

    fn patch(&self, place: Place, object: &Object, state: Option<&str>) -> Value {
        match (place, state) {
            (Place::Annotation, _) => {
                json!({ "metadata": { "annotations": { self.key(object): state } } })
            }
            (Place::Status, Some(_)) => json!({ "status": { &self.key: state } }),
            (Place::Status, None) => status::removal(object, &self.key),
        }
    }

    fn store(&self, place: Place, heading: Heading, record: &Record, object: &Object) -> Value {
        let text = format::write(heading, record, self.room_for_baselines(object));
        self.patch(place, object, Some(&text))
    }

    fn name(&self, place: Place, object: &Object) -> String {
        match place {
            Place::Annotation => format!("annotation {:?}", self.key(object)),
            Place::Status => format!("status field {:?}", self.key),
        }
    }

    fn read<'a>(&self, place: Place, object: &'a Object) -> Result<Option<Found<'a>>, StateError> {
        let Some(text) = self.at(place, object, object.head()) else { return Ok(None) };
        let (heading, record) = format::read(text).map_err(|fault| {
            let place = self.name(place, object);
            match fault {
                Unreadable::Corrupt(reason) => StateError::Corrupt { place, reason },
                Unreadable::Newer(format) => StateError::Newer { place, format },
            }
        })?;
        Ok(Some(Found { place, text, heading, record }))
    }

    /// The record that counts: the object's own before a copy of another's, and then the later.
    fn latest<'a>(&self, object: &'a Object) -> Result<Option<Found<'a>>, StateError> {
        let both = [self.read(Place::Annotation, object)?, self.read(Place::Status, object)?];
        let rank = |Found { place, heading, .. }: &Found<'_>| {
            let is_home = *place == self.home(object.group(), object.kind());
            (heading.object.uid == object.uid(), heading.serial, is_home)
        };
        Ok(both.into_iter().flatten().max_by(|one, other| rank(one).cmp(&rank(other))))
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
            || self.has(Place::Status, object)
    }

    fn annotation(&self, kind: &str) -> Option<&str> {
        Some(self.key_of(kind))
    }

    fn erase(&self, object: &Object) -> Option<Value> {
        let places = [Place::Annotation, Place::Status].into_iter();
        let removals =
            places.filter(|it| self.has(*it, object)).map(|it| self.patch(it, object, None));
        removals.reduce(|mut both, removal| {
            both["status"] = removal["status"].clone();
            both
        })
    }

    fn in_status(&self, resource: &ApiResource) -> Arc<dyn Storage> {
        Arc::new(self.with_status(resource))
    }

    fn declare_in(&self, crd: &mut Value) {
        let name = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, kind) = (name(&crd["spec"]["group"]), name(&crd["spec"]["names"]["kind"]));
        let versions = crd.pointer_mut("/spec/versions").and_then(Value::as_array_mut);
        for version in versions.into_iter().flatten() {
            if let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") {
                status::declare(schema, &self.key, self.home(&group, &kind) == Place::Status);
            }
        }
    }

    fn converting(&self, kinds: &[Conversions]) -> Arc<dyn Storage> {
        Arc::new(self.with_conversions(kinds))
    }

    /// The heading stays, so a running operator takes it for the record that it has in memory.
    fn convert(&self, object: &Object) -> Option<Value> {
        let Found { place, mut heading, mut record, .. } = self.latest(object).ok()??;
        let version = heading.object.version.replace(object.kind_version().to_owned());
        let is_converted = self.converter.convert(&mut record, version.as_deref(), object);
        is_converted.then(|| self.store(place, heading, &record, object))
    }
}

impl Codec for AnnotationStorage {
    fn load(&self, object: &Object) -> Result<Option<Stored>, StateError> {
        let Some(Found { heading, mut record, .. }) = self.latest(object)? else { return Ok(None) };
        let Heading { object: written_on, generation, .. } = heading;
        self.converter.convert(&mut record, written_on.version.as_deref(), object);
        let elsewhere = !written_on.names(object);
        Ok(Some(Stored { record, uid: written_on.uid, elsewhere, generation, foreign: false }))
    }

    fn check_absent(&self, object: &Object, managed_fields: &str) -> Result<(), StateError> {
        match status::is_owned(object, &self.key, managed_fields) {
            true => Err(StateError::Hidden { place: self.name(Place::Status, object) }),
            false => Ok(()),
        }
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

    fn mistakes(&self, handlers: &mut dyn Iterator<Item = Handler<()>>) -> Vec<String> {
        let handlers = Vec::from_iter(handlers);
        let mistake = |resource: &ApiResource| {
            let ApiResource { group, kind, .. } = resource;
            let fault = if !is_custom_group(group) {
                "the status of Kubernetes' own kinds belongs to its own controllers"
            } else if !handlers.iter().any(|handler| handler.kind.may_be(group, kind)) {
                "no handler is for that kind"
            } else {
                return None;
            };
            Some(format!("the state of {kind} cannot be kept in its status: {fault}"))
        };
        self.in_status.iter().filter_map(mistake).collect()
    }

    /// With a record in both places, only `load` can tell which of them counts.
    fn text<'a>(&self, object: &Object, json: &'a Value) -> Option<&'a str> {
        self.at(Place::Annotation, object, json).xor(self.at(Place::Status, object, json))
    }

    fn save(&self, record: &Record, object: &Object) -> Option<Value> {
        Some(self.store(Place::Annotation, Heading::next(record, object), record, object))
    }

    fn uses_status(&self, object: &Object) -> bool {
        self.home(object.group(), object.kind()) == Place::Status
    }

    fn save_in_status(&self, record: &Record, object: &Object) -> Option<Value> {
        Some(self.store(Place::Status, Heading::next(record, object), record, object))
    }

    fn next_move(&self, object: &Object) -> Option<(Move, Value)> {
        let (home, away) = match self.uses_status(object) {
            true => (Place::Status, Place::Annotation),
            false => (Place::Annotation, Place::Status),
        };
        if !self.has(away, object) {
            return None;
        }
        let Found { place, text, .. } = self.latest(object).ok()??;
        Some(match place == home {
            true => (Move::Remove, self.patch(away, object, None)),
            false => (Move::Copy, self.patch(home, object, Some(text))),
        })
    }
}
