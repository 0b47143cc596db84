//! Handing out the writes of the record, and hearing what became of them.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Tracker, Unsaved,
    memory::{is_as_noted, note_text, own_record},
};
use crate::{Call, Cause, HandlerSet, Object, Outcome, storage::sealed::Move};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Saving {
    out: Out,
    /// The status did not take the record, so its next write goes to the annotation.
    avoids_status: bool,
    /// A record in the wrong place stays there until it next changes. So two processes that
    /// disagree about the place do not pass it back and forth.
    stays: bool,
    /// A client that replaces the whole status would drop the record each time that it came back.
    pub(super) was_dropped: bool,
}

/// What the last write that was handed out does to the record.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Out {
    #[default]
    Nothing,
    Updates,
    EndsMove,
}

impl Saving {
    pub(super) fn begin_write(&mut self) {
        self.out = Out::Nothing;
    }
}

impl Tracker {
    /// The merge patch that brings the stored record up to date, if it is behind.
    pub fn pending_state<A>(&mut self, set: &HandlerSet<A>, object: &Object) -> Option<Value> {
        let patch = match (&self.record, self.unsaved) {
            (_, Unsaved::Nothing) => return None,
            (Some(record), _) if self.saves_in_status(set, object) => {
                set.storage().save_in_status(record, object)
            }
            (Some(record), _) => set.storage().save(record, object),
            (None, _) => set.storage().erase(object),
        };
        let Some(patch) = patch else {
            self.unsaved = Unsaved::Nothing;
            return None;
        };
        if let Some(record) = &mut self.record {
            let text = set.storage().text(object, &patch);
            record.written = text.map(|text| (record.serial.saturating_add(1), text.into()));
        }
        self.saving.out = Out::Updates;
        Some(patch)
    }

    /// Reports that the last write which was handed out has landed.
    pub fn saved(&mut self) {
        match std::mem::take(&mut self.saving.out) {
            Out::Nothing => {}
            Out::Updates => self.count_write(),
            Out::EndsMove => self.saving.stays = true,
        }
    }

    /// Reports, in place of [`saved`](Self::saved), that the API server dropped or refused the state
    /// that the last write had for the status. The next write then has it for the annotation.
    pub fn status_refused(&mut self) {
        self.saving = Saving { out: Out::Nothing, avoids_status: true, stays: true, ..self.saving };
    }

    /// A merge patch for the status of `object` that records `call` as a success, if the record
    /// is kept there. Send it in one request with the call's own status. If that lands, report the
    /// call to [`finish`](Self::finish), and then the new version to [`saved_in`](Self::saved_in).
    pub fn state_after<A>(
        &self,
        set: &HandlerSet<A>,
        call: &Call,
        object: &Object,
    ) -> Option<Value> {
        // The end of any other handler may release the finalizer, which must come first.
        let is_plain = matches!(call.cause, Cause::Create | Cause::Update | Cause::Field);
        let record =
            self.record.as_ref().filter(|_| is_plain && self.saves_in_status(set, object))?;
        let stored = || own_record(set, object).map_or(0, |stored| stored.serial);
        if !is_as_noted(record, set, object) && stored() != record.serial {
            return None;
        }
        let mut ahead = Self { record: Some(record.clone()), ..Self::default() };
        ahead.complete(set, call, &Outcome::done(), Timestamp::UNIX_EPOCH);
        set.storage().save_in_status(ahead.record.as_ref()?, object)
    }

    /// Reports that `object` holds what [`state_after`](Self::state_after) gave.
    pub fn saved_in<A>(&mut self, set: &HandlerSet<A>, object: &Object) {
        self.count_write();
        self.record.iter_mut().for_each(|record| note_text(record, set, object));
    }

    fn count_write(&mut self) {
        self.saving.stays = std::mem::take(&mut self.saving.avoids_status);
        if std::mem::take(&mut self.unsaved) != Unsaved::Nothing
            && let Some(record) = &mut self.record
        {
            record.serial = record.serial.saturating_add(1);
        }
    }

    /// Whether the record is written by a request that cannot change the metadata too.
    pub(super) fn saves_in_status<A>(&self, set: &HandlerSet<A>, object: &Object) -> bool {
        let Saving { avoids_status, was_dropped, .. } = self.saving;
        self.record.is_some()
            && !(avoids_status || was_dropped)
            && set.storage().uses_status(object)
    }

    /// The next write that takes the record to where it belongs. It is removed from the old place
    /// only once the new one shows it.
    pub(super) fn next_move<A>(&mut self, set: &HandlerSet<A>, object: &Object) -> Option<Value> {
        self.record.as_ref().filter(|_| !(self.saving.stays || self.saving.was_dropped))?;
        let (step, patch) = set.storage().next_move(object)?;
        if let Move::Remove = step {
            self.saving.out = Out::EndsMove;
        }
        Some(patch)
    }
}
