//! Reading and writing the annotations and status fields that hold kopf's state.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    KopfStorage,
    diff_base::{get, same},
    id_of, keys,
    note::Note,
};
use crate::{FieldPath, Object, StateError, names, object, path::put};

type Path = Vec<String>;

fn annotation(key: &str) -> Path {
    ["metadata", "annotations", key].map(str::to_owned).into()
}

fn corrupt(path: &[String], reason: impl Into<String>) -> StateError {
    let place = match path {
        [metadata, _, key] if metadata == "metadata" => format!("kopf's annotation {key:?}"),
        _ => {
            format!("kopf's field {}", path.iter().fold(FieldPath::default(), |p, key| p.join(key)))
        }
    };
    StateError::Corrupt { place, reason: reason.into() }
}

fn parse(path: &[String], text: &str) -> Result<Value, StateError> {
    hearken_json::parse(text)
        .map_err(|error| corrupt(path, format!("it is not JSON, from column {}", error.column())))
}

/// The first of `paths` that has a value. Text is parsed, and the text `null` is no value.
fn first(object: &Object, paths: Vec<Path>) -> Result<Option<(Path, Value)>, StateError> {
    for path in paths {
        let value = match get(object.json(), &path) {
            Some(Value::String(text)) => parse(&path, text)?,
            other => other.cloned().unwrap_or_default(),
        };
        match value {
            Value::Null => {}
            Value::Object(_) => return Ok(Some((path, value))),
            _ => return Err(corrupt(&path, "it is not a JSON object")),
        }
    }
    Ok(None)
}

impl KopfStorage {
    pub(super) fn diff_base_keys(&self, object: &Object) -> Vec<String> {
        let kopf = &self.kopf;
        if !kopf.diff_base.has_annotations() {
            return Vec::new();
        }
        keys::keys(&kopf.diff_base_prefix, &keys::on(object, &kopf.diff_base_key), kopf.v1_keys)
    }

    fn diff_base_paths(&self, object: &Object) -> Vec<Path> {
        let status =
            self.kopf.diff_base.has_status().then(|| self.kopf.diff_base_field.keys().into());
        self.diff_base_keys(object).iter().map(|key| annotation(key)).chain(status).collect()
    }

    /// A step's name is the user's text, so it may not make a key.
    fn note_annotations(&self, object: &Object, id: &str) -> Vec<Path> {
        let keys = keys::keys(&self.kopf.progress_prefix, &keys::on(object, id), self.kopf.v1_keys);
        let usable =
            |key: &&String| self.kopf.progress.has_annotations() && names::is_qualified_name(key);
        keys.iter().filter(usable).map(|key| annotation(key)).collect()
    }

    fn note_field(&self, id: &str) -> Path {
        self.kopf.progress_field.join(id).keys().into()
    }

    pub(super) fn note_paths(&self, object: &Object, id: &str) -> Vec<Path> {
        self.note_annotations(object, id).into_iter().chain([self.note_field(id)]).collect()
    }

    /// Each place for the diff-base, with this one as kopf writes it there.
    pub(super) fn diff_base_texts(&self, object: &Object, new: &Value) -> Vec<(Path, Value)> {
        let text = |path: Path| {
            let end = if path[0] == "metadata" { "\n" } else { "" };
            (path, format!("{new}{end}").into())
        };
        self.diff_base_paths(object).into_iter().map(text).collect()
    }

    /// The diff-base, in the object's version of its kind.
    pub(super) fn diff_base(&self, object: &Object) -> Result<Option<Value>, StateError> {
        let stored = self.stored_diff_base(object)?;
        Ok(stored.map(|stored| self.converted_diff_base(&stored, object).unwrap_or(stored)))
    }

    pub(super) fn stored_diff_base(&self, object: &Object) -> Result<Option<Value>, StateError> {
        Ok(first(object, self.diff_base_paths(object))?.map(|(_, mut diff_base)| {
            self.drop_state(&mut diff_base, object);
            diff_base
        }))
    }

    pub(super) fn note(&self, object: &Object, id: &str) -> Result<Option<Note>, StateError> {
        let Some((path, value)) = first(object, self.note_paths(object, id))? else {
            return Ok(None);
        };
        object::decode(&value).map(Some).map_err(|error| corrupt(&path, error.to_string()))
    }

    /// Where the object has notes of our handlers and their sub-handlers, or kopf's wake-up call.
    fn cycle_traces(&self, object: &Object) -> BTreeSet<Path> {
        let mut paths = BTreeSet::from_iter(self.note_annotations(object, keys::TOUCH));
        for id in self.recorded().map(id_of) {
            let note = self.note(object, &id).ok().flatten().unwrap_or_default();
            let ids = note.children(&id).map(|(child, _)| child).chain([&*id]);
            paths.extend(ids.flat_map(|id| self.note_paths(object, id)));
        }
        paths.retain(|path| get(object.json(), path).is_some());
        paths
    }

    /// Where the object has anything of kopf's, its finalizer aside.
    pub(super) fn traces(&self, object: &Object) -> BTreeSet<Path> {
        let (mut paths, progress) = (self.cycle_traces(object), self.kopf.progress_field.keys());
        paths.extend(self.diff_base_paths(object));
        if let [parent @ .., _] = progress {
            paths.insert([parent, &["dummy".to_owned()]].concat());
        }
        if get(object.json(), progress) == Some(&json!({})) {
            paths.insert(progress.into());
        }
        // Without the marker, whatever else is under the prefix would start to count as a change.
        let all = object.meta("annotations").as_object().into_iter().flatten();
        for prefix in self.kopf.prefixes() {
            let Some(marker) = keys::marker(prefix) else { continue };
            let hidden = |key: &String| {
                key.split_once('/')
                    .is_some_and(|(own, name)| own == prefix && !name.starts_with("hearken-"))
                    && *key != marker
                    && !paths.contains(&annotation(key))
            };
            if !all.clone().any(|(key, _)| hidden(key)) {
                paths.insert(annotation(&marker));
            }
        }
        paths.retain(|path| get(object.json(), path).is_some());
        paths
    }

    /// Adds the removal of kopf's state to a merge patch.
    pub(super) fn without_traces(
        &self,
        object: &Object,
        mut patch: Option<Value>,
    ) -> Option<Value> {
        for path in self.traces(object) {
            put(patch.get_or_insert_default(), &path, Value::Null);
        }
        if let Some(Value::Object(status)) =
            patch.as_mut().and_then(|patch| patch.get_mut("status"))
        {
            status.iter_mut().for_each(|(key, part)| prune(part, &object.json()["status"][key]));
        }
        patch
    }

    /// The merge patch that leaves the object with just these notes, and with this diff-base if
    /// one is given.
    pub(super) fn patch(
        &self,
        object: &Object,
        diff_base: Option<&Value>,
        notes: &BTreeMap<String, Note>,
    ) -> Option<Value> {
        let stale = self.cycle_traces(object).into_iter();
        let mut wanted: BTreeMap<_, _> = stale.map(|path| (path, Value::Null)).collect();
        for (id, note) in notes {
            let text = Value::from(serde_json::to_string(note).ok()?);
            wanted.extend(
                self.note_annotations(object, id).into_iter().map(|path| (path, text.clone())),
            );
            if self.kopf.progress.has_status() {
                wanted.insert(self.note_field(id), serde_json::to_value(note).ok()?);
            }
        }
        if let Some(new) = diff_base
            && !self.diff_base(object).is_ok_and(|old| old.is_some_and(|old| same(&old, new)))
        {
            wanted.extend(self.diff_base_texts(object, new));
        }
        if wanted.values().any(|value| !value.is_null()) {
            let markers = self.kopf.prefixes().filter_map(keys::marker);
            wanted.extend(markers.map(|marker| (annotation(&marker), "yes".into())));
        }

        let mut patch = None;
        for (path, mut value) in wanted {
            let old = get(object.json(), &path).unwrap_or(&Value::Null);
            if *old == value && !old.is_null() {
                continue;
            }
            // A merge would keep the fields that the new note lacks.
            if let (Value::Object(old), Value::Object(new)) = (old, &mut value) {
                old.keys().for_each(|key| _ = new.entry(key).or_insert(Value::Null));
            }
            put(patch.get_or_insert_default(), &path, value);
        }
        patch
    }
}

/// Has a patch remove the maps that it would leave empty.
fn prune(patch: &mut Value, old: &Value) {
    let (Value::Object(fields), Value::Object(before)) = (&mut *patch, old) else { return };
    fields.iter_mut().for_each(|(key, part)| prune(part, &old[key]));
    if before.keys().all(|key| fields.get(key).is_some_and(Value::is_null)) {
        *patch = Value::Null;
    }
}
