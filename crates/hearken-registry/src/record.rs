//! What is remembered about an object across restarts.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{Cause, Handler, Object, baseline::Baseline, progress::Progress};

/// Every known handler's standing with one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Grows with every write, so that a stale copy of the record can be told from a newer one.
    pub(crate) serial: u64,
    /// The uid of the object that the record was made for. It outlives a restore from backup.
    pub(crate) salt: String,
    /// The object's version when the record was made. It tells this record's work from that of
    /// an earlier one, which was erased when the object left.
    pub(crate) epoch: Option<Box<str>>,
    /// The object was made from a copy of a handled one.
    pub(crate) copy: bool,
    /// A handful at most, so a list is both smaller and faster than a map.
    pub(crate) entries: Vec<Entry>,
    pub(crate) unknown: Map<String, Value>,
    /// The serial and the text that it was last read or written as, which need not be parsed again.
    pub(crate) written: Option<(u64, Box<str>)>,
}

/// One handler's standing with one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Entry {
    /// `<cause>/<id>`, as text because a newer build may know other causes.
    pub(crate) key: String,
    /// How many cycles the handler has completed.
    pub(crate) runs: u64,
    /// A create or delete handler needs no further call.
    pub(crate) done: bool,
    /// The object did not match the handler's filter when last seen, and nothing is owed to it.
    pub(crate) idle: bool,
    /// The field that `baseline` is a value of.
    pub(crate) field: Option<String>,
    pub(crate) baseline: Option<Baseline>,
    pub(crate) progress: Option<Box<Progress>>,
    pub(crate) unknown: Map<String, Value>,
}

impl Record {
    pub(crate) fn new(object: &Object) -> Self {
        Self { salt: object.uid().to_owned(), ..Self::default() }
    }

    pub(crate) fn get(&self, cause: Cause, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.is(cause, id))
    }

    /// The handler's entry, made if it has none.
    pub(crate) fn entry<A>(&mut self, handler: &Handler<A>) -> &mut Entry {
        let known = self.entries.iter().position(|entry| entry.is(handler.cause, &handler.id));
        let position = known.unwrap_or_else(|| {
            self.entries.reserve_exact(1);
            self.entries.push(Entry::new(handler));
            self.entries.len() - 1
        });
        &mut self.entries[position]
    }

    /// Whether create handlers are owed and none has ever succeeded.
    pub(crate) fn is_unborn(&self) -> bool {
        let creates = || self.entries.iter().filter(|entry| entry.has(Cause::Create));
        creates().any(Entry::is_owed) && !creates().any(|entry| entry.done)
    }

    /// Equality, whatever the order of the entries.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.serial, &self.salt, self.entries.len())
            == (other.serial, &other.salt, other.entries.len())
            && (&self.epoch, self.copy, &self.unknown) == (&other.epoch, other.copy, &other.unknown)
            && self.entries.iter().all(|entry| other.entries.contains(entry))
    }

    /// Takes over a newer record, keeping whatever unsaved work of ours is not behind it.
    pub(crate) fn merge(&mut self, newer: Self) {
        for theirs in newer.entries {
            match self.entries.iter_mut().find(|ours| ours.key == theirs.key) {
                Some(ours) if ours.runs >= theirs.runs => {}
                Some(ours) => *ours = theirs,
                None => self.entries.push(theirs),
            }
        }
        (self.serial, self.unknown) = (newer.serial, newer.unknown);
    }
}

impl Entry {
    pub(crate) fn new<A>(handler: &Handler<A>) -> Self {
        let field = handler.field.as_ref().map(ToString::to_string);
        Self { key: format!("{}/{}", handler.cause, handler.id), field, ..Self::default() }
    }

    pub(crate) fn is(&self, cause: Cause, id: &str) -> bool {
        self.id_if(cause) == Some(id)
    }

    pub(crate) fn has(&self, cause: Cause) -> bool {
        self.id_if(cause).is_some()
    }

    /// Each decision asks this for every pair of a handler and an entry, so it must not search.
    fn id_if(&self, cause: Cause) -> Option<&str> {
        self.key.strip_prefix(cause.as_str())?.strip_prefix('/')
    }

    /// Names the handler's present cycle, for the idempotency key.
    pub(crate) fn cycle(&self, epoch: Option<&str>) -> Arc<str> {
        let runs = self.runs;
        epoch.map_or_else(|| runs.to_string(), |epoch| format!("{epoch}/{runs}")).into()
    }

    pub(crate) fn is_owed(&self) -> bool {
        !self.done && !self.idle
    }
}
