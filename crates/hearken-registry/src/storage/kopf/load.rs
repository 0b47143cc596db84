//! From one diff-base and kopf's notes to an entry for each handler.

use super::{KopfStorage, id_of, note::Note, seal};
use crate::{
    Cause, Handler, Object, StateError,
    baseline::Baseline,
    object::essence,
    progress::{Progress, abridged},
    record::{Entry, Record},
};

/// Whether the handler is known to have finished on another version than this one.
fn is_outdated(note: &Note, handler: &Handler<()>, object: &Object) -> bool {
    note.hearken_on.as_ref().is_some_and(|on| *on != seal(handler, object))
}

fn baseline(handler: &Handler<()>, object: &Object) -> Baseline {
    Baseline::Text(essence::view(object, handler.field.as_ref()))
}

impl KopfStorage {
    pub(super) fn read(&self, object: &Object) -> Result<Option<Record>, StateError> {
        let old = self.diff_base(object)?.map(|diff_base| self.version(&diff_base, object));
        let mut notes = Vec::new();
        for handler in self.recorded() {
            let note = self.note(object, &id_of(handler))?.map(|mut note| {
                note.hearken_on = self.converted_mark(handler, &note, object).or(note.hearken_on);
                note
            });
            notes.push((handler, note));
        }
        if old.is_none() && notes.iter().all(|(_, note)| note.is_none()) {
            return Ok(None);
        }
        // An id may serve several causes, so only its purpose tells whose a note is.
        let notes_of = |cause: Cause, purpose: &'static str| {
            let notes = notes.iter().filter(move |(handler, _)| handler.cause == cause);
            notes
                .map(move |(handler, note)| (*handler, note.as_ref().filter(|n| n.is_for(purpose))))
        };

        let mut record = Record::new(object);
        let (mut begun, mut edited) = (false, false);
        for (handler, note) in notes_of(Cause::Create, "create") {
            // kopf creates only before the diff-base; we also do when a filter begins to match.
            let note = note.filter(|note| old.is_none() || note.is_ours());
            let entry = record.entry(handler);
            entry.done = note.map_or(old.is_some(), |note| note.success);
            if let Some(note) = note {
                entry.progress = self.progress(handler, note, object)?;
                begun |=
                    note.success || entry.progress.as_ref().is_some_and(|p| !p.steps.is_empty());
                edited |= note.success && is_outdated(note, handler, object);
            }
        }

        for (handler, note) in notes_of(Cause::Update, "update") {
            let creating = record.get(Cause::Create, &handler.id).is_some_and(Entry::is_owed);
            let entry = record.entry(handler);
            match &old {
                Some(_) if creating => {}
                Some(old) => {
                    self.follow(entry, handler, Some(baseline(handler, old)), note, object)?
                }
                // What the create handlers saw is lost, but not that it was something else.
                None if edited => entry.baseline = Some(Baseline::unknown()),
                None => entry.baseline = begun.then(|| baseline(handler, object)),
            }
        }
        for (handler, note) in
            notes_of(Cause::Field, if old.is_some() { "update" } else { "create" })
        {
            let from = old.as_ref().map(|old| baseline(handler, old));
            self.follow(record.entry(handler), handler, from, note, object)?;
        }

        for (handler, note) in
            notes_of(Cause::Delete, "delete").chain(notes_of(Cause::Cleanup, "delete"))
        {
            if let Some(note) = note.filter(|_| object.is_terminating()) {
                let entry = record.entry(handler);
                // kopf lets an object go when its handler has given up, and we do not.
                entry.done = note.success || (note.failure && !note.is_ours());
                entry.progress = self.progress(handler, note, object)?.filter(|_| !entry.done);
            }
        }
        Ok(Some(record))
    }

    /// Fills in an update or field handler that starts at `from`, unless it has finished.
    fn follow(
        &self,
        entry: &mut Entry,
        handler: &Handler<()>,
        from: Option<Baseline>,
        note: Option<&Note>,
        object: &Object,
    ) -> Result<(), StateError> {
        let current = baseline(handler, object);
        let changed = from.clone().unwrap_or_else(Baseline::absent) != current;
        entry.baseline = from;
        // kopf abandons its notes, unpurged, when an edit is undone.
        match note.filter(|note| changed || note.is_ours()) {
            Some(note) if !note.success => entry.progress = self.progress(handler, note, object)?,
            Some(note) if !is_outdated(note, handler, object) => entry.baseline = Some(current),
            _ => {}
        }
        Ok(())
    }

    /// The unfinished work that a note describes, if any has been attempted.
    fn progress(
        &self,
        handler: &Handler<()>,
        note: &Note,
        object: &Object,
    ) -> Result<Option<Box<Progress>>, StateError> {
        if note.success || !(note.retries > 0 || note.failure || note.is_ours()) {
            return Ok(None);
        }
        let mut progress = Progress {
            on: note.hearken_on.clone().unwrap_or_else(|| self.fingerprint(handler, object)),
            since: note.started.map(|time| time.0),
            failures: note.retries,
            outdated: note.hearken_outdated,
            steps: note.steps().unwrap_or_default(),
            ..Progress::default()
        };
        let (id, mut message) = (id_of(handler), note.message.clone());
        if !note.is_ours() && !note.subrefs.is_empty() {
            // A parent counts every pass, and has the message "None" while it only waits.
            (progress.failures, message) = (0, message.filter(|text| text != "None"));
            for (child, step) in note.children(&id) {
                let Some(note) = self.note(object, child)? else { continue };
                if note.is_finished() {
                    progress.steps.insert(step.to_owned(), object.json()["status"][child].clone());
                } else {
                    progress.failures = progress.failures.max(note.retries);
                    message = message.or(note.message);
                }
            }
        }
        // kopf does not keep a Secret's data out of its messages.
        let message = message.filter(|_| note.is_ours() || !object.is_secret());
        progress.message = message.as_deref().map(abridged);
        progress.gave_up = note.failure;
        progress.retry_at = note.delayed.map(|time| time.0).filter(|_| !note.failure);
        Ok(Some(Box::new(progress)))
    }
}
