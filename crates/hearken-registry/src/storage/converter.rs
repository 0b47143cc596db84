//! Brings a record that was written under one version of a kind into the object's own.

use std::cmp::Reverse;

use serde_json::Value;

use super::past::Past;
use crate::{
    Conversions, FieldPath, Handler, Object,
    baseline::{Baseline, digest},
    object::essence,
    path::{put, remove},
    record::{Entry, Record},
};

#[derive(Clone, Debug)]
pub(super) struct Converter {
    pub(super) operator: String,
    pub(super) kinds: Vec<Conversions>,
    /// They say what a followed field is called now.
    pub(super) handlers: Vec<Handler<()>>,
}

impl Converter {
    /// Returns whether the record was of another version. Early releases did not note the `version`.
    pub(super) fn convert(
        &self,
        record: &mut Record,
        version: Option<&str>,
        object: &Object,
    ) -> bool {
        if version == Some(object.kind_version()) {
            return false;
        }
        if version.is_none() {
            // Such a release keeps a key that it does not know, even as it moves on to other work.
            let unfinished = record.entries.iter_mut().filter_map(|entry| entry.progress.as_mut());
            unfinished.for_each(|progress| progress.key = None);
        }
        let mut all = Past::all(&self.kinds, object).into_iter();
        let past = match version {
            Some(version) => all.find(|past| past.version == version),
            None => all.min_by_key(|past| self.doubt(record, past)),
        };
        let Some(past) = past.filter(|past| !past.is_present()) else { return false };
        let Record { entries, salt, epoch, .. } = record;
        for entry in entries {
            let (was, is) = (field(entry), self.followed(entry));
            self.convert_progress(entry, epoch.as_deref(), &past, object, is.as_ref());
            entry.baseline = entry.baseline.take().map(|baseline| {
                let is_at = |then: &&Object| baseline.is(&essence::view(then, was.as_ref()), salt);
                let seen = match past.equivalent().filter(is_at) {
                    Some(_) => Some(object.clone()),
                    None => {
                        rewound(&baseline, was.as_ref(), &past).and_then(|it| past.forward(&it))
                    }
                };
                seen.map_or_else(Baseline::unknown, |seen| {
                    Baseline::Text(essence::view(&seen, is.as_ref()))
                })
            });
            entry.field = is.map(|field| field.to_string());
        }
        true
    }

    /// A retry keeps its time, its count and its idempotency key, and what gave up stays so.
    fn convert_progress(
        &self,
        entry: &mut Entry,
        epoch: Option<&str>,
        past: &Past<'_>,
        object: &Object,
        followed: Option<&FieldPath>,
    ) {
        let Some(then) = past.equivalent().filter(|then| self.was_tried(entry, then)) else {
            return;
        };
        let key =
            entry.key.split_once('/').filter(|(cause, _)| ["update", "field"].contains(cause));
        let key = key.map(|(cause, id)| {
            let work = essence::view(then, field(entry).as_ref());
            digest(&[object.uid(), cause, id, &entry.cycle(epoch), &work])
        });
        if let Some(progress) = &mut entry.progress {
            progress.on = essence::fingerprint(&self.operator, followed, object);
            progress.key = progress.key.take().or(key);
        }
    }

    fn was_tried(&self, entry: &Entry, version: &Object) -> bool {
        let fingerprint = || essence::fingerprint(&self.operator, field(entry).as_ref(), version);
        entry.progress.as_ref().is_some_and(|progress| progress.on == fingerprint())
    }

    /// The field that the entry's handler follows in this build.
    fn followed(&self, entry: &Entry) -> Option<FieldPath> {
        let was = field(entry)?;
        let handler = self.handlers.iter().find(|handler| entry.is(handler.cause, &handler.id));
        Some(handler.and_then(|handler| handler.field.clone()).unwrap_or(was))
    }

    /// Least for the version that the record was most likely written under: the one in which most
    /// of it describes the object as it is, or else the one whose type its baselines fit best.
    fn doubt(&self, record: &Record, past: &Past<'_>) -> (Reverse<usize>, usize) {
        let (mut matches, mut misfit) = (0, 0_usize);
        for entry in &record.entries {
            let then = past.then.as_ref();
            matches += usize::from(then.is_some_and(|then| self.was_tried(entry, then)));
            // A field is absent from every version that lacks it.
            let present = entry.baseline.as_ref().filter(|it| **it != Baseline::absent());
            let (Some(baseline), field) = (present, field(entry)) else { continue };
            let is_at = |then| baseline.is(&essence::view(then, field.as_ref()), &record.salt);
            matches += usize::from(then.is_some_and(is_at));
            if let Baseline::Text(_) = baseline {
                misfit =
                    misfit.saturating_add(past.misfit(rewound(baseline, field.as_ref(), past)));
            }
        }
        (Reverse(matches), misfit)
    }
}

fn field(entry: &Entry) -> Option<FieldPath> {
    entry.field.as_ref()?.parse().ok()
}

/// The object in the past version, with what a handler last saw put back.
fn rewound(baseline: &Baseline, field: Option<&FieldPath>, past: &Past<'_>) -> Option<Value> {
    let Baseline::Text(text) = baseline else { return None };
    let seen = hearken_json::parse(text).ok()?;
    let Some(field) = field else { return past.whole(&seen) };
    let mut json = past.then.as_ref()?.json().clone();
    match seen {
        Value::Null => remove(&mut json, field.keys()),
        seen => put(&mut json, field.keys(), seen),
    }
    Some(json)
}
