//! kopf's state under another version of the kind. It never says which one it is of.

use serde_json::Value;

use super::{
    KopfStorage,
    diff_base::{get, same},
    id_of,
    note::Note,
    seal,
};
use crate::{Handler, Object, path::put, storage::past::Past};

impl KopfStorage {
    /// The diff-base in the object's version, if it was stored under another.
    pub(super) fn converted_diff_base(&self, stored: &Value, object: &Object) -> Option<Value> {
        if self.own.conversions().is_empty() {
            return None;
        }
        let current = self.essence(object.json(), object);
        if same(stored, &current) {
            return None;
        }
        let all = Past::all(self.own.conversions(), object);
        let mut equivalents = all.iter().filter_map(Past::equivalent);
        if equivalents.any(|then| same(stored, &self.essence(then.json(), object))) {
            return Some(current);
        }
        // Where two types fit alike it is the present one, as it is for all that we write.
        let past = all.iter().min_by_key(|it| (it.misfit(it.whole(stored)), !it.is_present()))?;
        let then = past.whole(stored).filter(|_| !past.is_present())?;
        Some(self.essence(past.forward(&then)?.json(), object))
    }

    /// What a note should say that it is about, if it names this object in another version.
    pub(super) fn converted_mark(
        &self,
        handler: &Handler<()>,
        note: &Note,
        object: &Object,
    ) -> Option<String> {
        let on = note.hearken_on.as_ref().filter(|_| !self.own.conversions().is_empty())?;
        let mark = |version: &Object| match note.success {
            true => seal(handler, version),
            false => self.fingerprint(handler, version),
        };
        let current = Some(mark(object)).filter(|current| current != on)?;
        let all = Past::all(self.own.conversions(), object);
        let mut equivalents = all.iter().filter_map(Past::equivalent);
        equivalents.any(|then| mark(&self.seen(then)) == *on).then_some(current)
    }

    /// Adds to a merge patch what stores both of those.
    pub(super) fn store_converted(&self, object: &Object, patch: &mut Option<Value>) {
        let stored = self.stored_diff_base(object).ok().flatten();
        if let Some(new) = stored.and_then(|stored| self.converted_diff_base(&stored, object)) {
            for (path, text) in self.diff_base_texts(object, &new) {
                put(patch.get_or_insert_default(), &path, text);
            }
        }
        for handler in self.recorded() {
            let id = id_of(handler);
            let Ok(Some(mut note)) = self.note(object, &id) else { continue };
            let Some(mark) = self.converted_mark(handler, &note, object) else { continue };
            note.hearken_on = Some(mark);
            let Ok(note) = serde_json::to_value(note) else { continue };
            for path in self.note_paths(object, &id) {
                let value = match get(object.json(), &path) {
                    None => continue,
                    Some(Value::String(_)) => note.to_string().into(),
                    Some(_) => note.clone(),
                };
                put(patch.get_or_insert_default(), &path, value);
            }
        }
    }
}
