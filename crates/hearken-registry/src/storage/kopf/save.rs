//! From an entry for each handler to one diff-base and kopf's notes.
//!
//! Each handler is either still at the diff-base, or has a note that says it has finished. Once
//! all have finished, the diff-base moves on and the notes go.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    KopfStorage,
    diff_base::{NOT_CONTENT, same_text},
    id_of,
    note::{Note, Time},
    seal,
};
use crate::{
    Cause, Handler, Object,
    baseline::Baseline,
    object::essence,
    path::put,
    progress::Progress,
    record::{Entry, Record},
};

/// A handler that applies to the object.
struct Standing<'a> {
    handler: &'a Handler<()>,
    entry: &'a Entry,
    /// It has work to do. For kopf, one that has given up has finished.
    pending: bool,
}

impl Standing<'_> {
    fn follows(&self) -> bool {
        matches!(self.handler.cause, Cause::Update | Cause::Field)
    }

    /// Whether this version is the one that it last finished on.
    fn is_at(&self, version: &Object) -> bool {
        let view = essence::view(version, self.handler.field.as_ref());
        match &self.entry.baseline {
            Some(Baseline::Text(text)) => same_text(text, &view),
            Some(Baseline::Digest(_)) => false,
            None => self.handler.cause == Cause::Update || &*view == "null",
        }
    }
}

impl KopfStorage {
    pub(super) fn write(&self, record: &Record, object: &Object) -> Option<Value> {
        let all = self.standings(record, object);
        let mut notes = BTreeMap::new();
        if object.is_terminating() {
            for standing in all.iter().filter(|standing| standing.handler.cause.is_deletion()) {
                let finished = standing.entry.done.then(|| Note::succeeded("delete", None));
                self.add_note(&mut notes, standing, "delete", finished);
            }
            return self.patch(object, None, &notes);
        }
        if !all.iter().any(|standing| standing.pending) {
            return self.patch(object, Some(&self.essence(object.json(), object)), &notes);
        }

        let diff_base = self.diff_base_for(&all, object);
        let old = diff_base.as_ref().map(|diff_base| self.version(diff_base, object));
        let edited = all.iter().any(|s| s.pending && s.handler.cause == Cause::Update);
        // Create handlers come last, to win an id that they share with an update handler.
        let creates = all.iter().filter(|standing| standing.handler.cause == Cause::Create);
        for standing in all.iter().filter(|standing| standing.follows()).chain(creates) {
            let Standing { handler, entry, pending } = *standing;
            let view = |version| essence::view(version, handler.field.as_ref());
            let (purpose, finished) = match (handler.cause, &old) {
                (Cause::Update, None) => continue,
                (Cause::Create, _) => ("create", entry.done && old.is_none()),
                (_, None) => ("create", !pending && entry.baseline.is_some()),
                (_, Some(old)) => ("update", !pending && view(old) != view(object)),
            };
            let behind = edited && handler.cause == Cause::Create;
            let on = || if behind { String::new() } else { seal(handler, object) };
            let mut fallback = finished.then(|| Note::succeeded(purpose, Some(on())));
            // The edit that it finished on was undone, which the diff-base cannot show.
            if pending
                && standing.follows()
                && old.as_ref().is_some_and(|old| view(old) == view(object))
            {
                let on = self.fingerprint(handler, object);
                fallback = Some(unfinished(purpose, &Progress { on, ..Progress::default() }));
            }
            self.add_note(&mut notes, standing, purpose, fallback);
        }
        self.patch(object, diff_base.as_ref(), &notes)
    }

    fn standings<'a>(&'a self, record: &'a Record, object: &Object) -> Vec<Standing<'a>> {
        let standing = |handler: &'a Handler<()>| {
            let entry = record.get(handler.cause, &handler.id).filter(|entry| !entry.idle)?;
            let mut standing = Standing { handler, entry, pending: false };
            standing.pending = match (&entry.progress, handler.cause) {
                (_, Cause::Delete | Cause::Cleanup | Cause::Leave) => false,
                (Some(progress), _) => {
                    !progress.gave_up || progress.on != self.fingerprint(handler, object)
                }
                (None, Cause::Create) => !entry.done,
                (None, _) => !standing.is_at(object),
            };
            Some(standing)
        };
        self.recorded().filter_map(standing).collect()
    }

    /// The diff-base while some handlers are pending: if possible, one that is right for them all.
    fn diff_base_for(&self, all: &[Standing<'_>], object: &Object) -> Option<Value> {
        let stored = self.diff_base(object).ok().flatten();
        let pending = Vec::from_iter(all.iter().filter(|standing| standing.pending));
        let creating =
            |s: &&Standing<'_>| !s.follows() || (stored.is_none() && s.entry.baseline.is_none());
        let fits = |diff_base: &Value| {
            let version = self.version(diff_base, object);
            pending.iter().all(|standing| standing.is_at(&version))
        };
        if pending.iter().any(creating) || stored.as_ref().is_some_and(fits) {
            return stored;
        }
        let rebuilt = rewound(object, &pending).map(|json| self.essence(&json, object));
        // Without any, kopf would create again, so one that fits only some is better than none.
        match rebuilt {
            Some(rebuilt) if stored.is_none() || fits(&rebuilt) => Some(rebuilt),
            _ => stored,
        }
    }

    /// Notes a handler's progress, with its finished steps as sub-handlers, or else `fallback`.
    fn add_note(
        &self,
        notes: &mut BTreeMap<String, Note>,
        standing: &Standing<'_>,
        purpose: &str,
        fallback: Option<Note>,
    ) {
        let id = id_of(standing.handler);
        let Some(progress) = &standing.entry.progress else {
            return notes.extend(fallback.map(|note| (id, note)));
        };
        let subrefs = Vec::from_iter(progress.steps.keys().map(|step| format!("{id}/{step}")));
        notes.extend(subrefs.iter().map(|child| (child.clone(), Note::succeeded(purpose, None))));
        notes.insert(id, Note { subrefs, ..unfinished(purpose, progress) });
    }
}

fn unfinished(purpose: &str, progress: &Progress) -> Note {
    let steps = Some(&progress.steps).filter(|steps| !steps.is_empty());
    Note {
        started: progress.since.map(Time),
        delayed: progress.retry_at.map(Time),
        purpose: Some(purpose.to_owned()),
        retries: progress.failures,
        failure: progress.gave_up,
        message: progress.message.clone(),
        hearken_on: Some(progress.on.clone()),
        hearken_outdated: progress.outdated,
        hearken_steps: steps.and_then(|steps| serde_json::to_string(steps).ok()),
        ..Note::default()
    }
}

/// The object with what these handlers last saw put back, unless some of that is unknown.
fn rewound(object: &Object, handlers: &[&Standing<'_>]) -> Option<Value> {
    let seen = |standing: &Standing<'_>| match &standing.entry.baseline {
        Some(Baseline::Text(text)) => hearken_json::parse(text).ok(),
        Some(Baseline::Digest(_)) => None,
        None => Some(Value::Null),
    };
    let mut json = object.json().clone();
    if let Some(standing) = handlers.iter().find(|standing| standing.handler.field.is_none()) {
        let Value::Object(mut old) = seen(standing)? else { return None };
        let current = hearken_json::parse(object.essence()).ok()?;
        let was = old.remove("metadata").unwrap_or_default();
        // kopf counts some annotations that we do not, so those stay as they are.
        let mut annotations = object.meta("annotations").as_object().cloned().unwrap_or_default();
        annotations.retain(|key, _| current["metadata"]["annotations"].get(key).is_none());
        annotations.extend(was["annotations"].as_object().cloned().unwrap_or_default());

        let fields = json.as_object_mut()?;
        fields.retain(|key, _| NOT_CONTENT.contains(&key.as_str()));
        fields.extend(old);
        let metadata = fields.get_mut("metadata")?.as_object_mut()?;
        metadata.insert("labels".to_owned(), was["labels"].clone());
        metadata.insert("annotations".to_owned(), annotations.into());
    }
    for standing in handlers {
        if let Some(field) = &standing.handler.field {
            let value = seen(standing)?;
            if !value.is_null() || field.get(&json).is_some() {
                put(&mut json, field.keys(), value);
            }
        }
    }
    Some(json)
}
