//! Keeping memory and the stored record in step, whatever others do to the latter.

use super::{Parked, Situation, Tracker, Unsaved, baselines};
use crate::{
    Cause, HandlerSet, Object,
    baseline::Baseline,
    object::essence,
    record::{Entry, Record},
    storage::sealed::Stored,
};

impl Tracker {
    /// Reconciles memory with the record on the object, and says whether that is a restored backup.
    pub(super) fn adopt<A>(
        &mut self,
        set: &HandlerSet<A>,
        object: &Object,
        situation: Situation<'_>,
    ) -> Result<bool, Parked> {
        if self.record.as_ref().is_some_and(|record| is_as_noted(record, set, object)) {
            return Ok(false);
        }
        let mut stored = set.storage().load(object)?;
        if stored.is_none() && !self.met {
            set.storage().check_absent(object, situation.managed_fields)?;
        }
        let first_sight = !std::mem::replace(&mut self.met, true);
        if stored.take_if(|stored| is_copied(set, stored, object)).is_some() && first_sight {
            // A finalizer that came with the copy stands for nothing that was done for this object.
            self.copy = true;
            self.hold.observe(true);
            self.hold.want(false);
        }
        let is_overwritten = || set.is_overwritten(object, situation.managed_fields);
        let is_put_back = !first_sight && stored.is_some() && is_overwritten();
        let foreign = stored.as_ref().is_some_and(|stored| stored.foreign);
        let mut restored = false;
        match (&mut self.record, stored) {
            (Some(ours), Some(stored)) if stored.record.serial == ours.serial && !is_put_back => {}
            // Serials start anew with each record, so an old one may have a higher serial.
            (ours, Some(stored)) if is_put_back => {
                let is_ours = ours.as_ref().is_some_and(|ours| stored.record.is_same_as(ours));
                // Ours may be written to the other place, and must then be the later of the two.
                ours.iter_mut()
                    .for_each(|ours| ours.serial = ours.serial.max(stored.record.serial));
                self.mark(Unsaved::bookkeeping_if(!is_ours));
            }
            (None, Some(mut stored)) if self.unsaved == Unsaved::Nothing || foreign => {
                restored = stored.uid != object.uid();
                self.mark(Unsaved::bookkeeping_if(restored));
                if first_sight && !restored && may_predate_spec(&stored, object) && is_overwritten()
                {
                    distrust(&mut stored.record, object);
                    self.mark(Unsaved::Obligation);
                }
                if first_sight && !stored.record.is_unborn() {
                    self.recurring.owe_resumes(set, situation.now);
                }
                if !restored && !foreign {
                    note_text(&mut stored.record, set, object);
                }
                self.engaged = true;
                self.record = Some(stored.record.into());
                // It may have been deleted again before we first saw it.
                if restored {
                    self.forget_deletion_progress();
                }
            }
            (Some(ours), Some(stored)) if stored.record.serial > ours.serial => {
                match self.unsaved {
                    Unsaved::Results => ours.merge(stored.record),
                    _ => **ours = stored.record,
                }
            }
            // Somebody dropped the record, or put back an old copy. Memory knows better.
            (Some(ours), stored) if set.writes() => {
                self.saving.was_dropped |=
                    stored.is_none() && ours.serial > 0 && set.storage().uses_status(object);
                self.mark(Unsaved::Bookkeeping);
            }
            _ => {}
        }
        self.mark(Unsaved::bookkeeping_if(foreign));
        Ok(restored)
    }

    /// Reports that the cluster's storage was restored, and `object` is what it now holds.
    ///
    /// The restored record counts, since the results of later calls were lost with it. But the
    /// world outside still reflects those calls, so a handler that last saw something other than
    /// `object` keeps its baseline, and runs to get from there to here.
    pub fn roll_back<A>(&mut self, set: &HandlerSet<A>, object: &Object) {
        self.recurring.wake(|_| true);
        if !set.writes() {
            return;
        }
        self.unsaved = Unsaved::Nothing;
        let lost = std::mem::replace(&mut self.record, own_record(set, object));
        let (Some(lost), Some(record)) = (lost, &mut self.record) else { return };
        for handler in set.iter() {
            if let Some(entry) = lost.get(handler.cause, &handler.id)
                && let Some(baseline) = &entry.baseline
                && !baseline.is(&essence::view(object, handler.field.as_ref()), &lost.salt)
            {
                *record.entry(handler) = entry.clone();
                self.unsaved = Unsaved::Bookkeeping;
            }
        }
    }

    /// Frees the memory of all that `object` can give back, and says whether there was any. If so,
    /// keep that version, and pass it to [`reload`](Self::reload) before any other use.
    pub fn unload<A>(&mut self, set: &HandlerSet<A>, object: &Object) -> bool {
        self.record.iter_mut().for_each(|record| record.written = None);
        if let (Some(ours), Unsaved::Nothing) = (&self.record, self.unsaved)
            && own_record(set, object).is_some_and(|stored| stored.is_same_as(ours))
        {
            (self.record, self.unloaded) = (None, Some(Unloaded::Record));
        } else if self.unmatched.take_if(|last| last.version() == object.version()).is_some() {
            self.unloaded = Some(Unloaded::Version);
        } else if self.record.as_mut().is_some_and(|ours| baselines::unload(ours, set, object)) {
            self.unloaded = Some(Unloaded::Baselines);
        }
        self.unloaded.is_some()
    }

    /// Whether it must be [reloaded](Self::reload) before use.
    pub fn is_unloaded(&self) -> bool {
        self.unloaded.is_some()
    }

    /// Takes back what was [unloaded](Self::unload), from the same version.
    pub fn reload<A>(&mut self, set: &HandlerSet<A>, object: &Object) {
        match self.unloaded.take() {
            Some(Unloaded::Record) => {
                self.record = own_record(set, object);
                self.record.iter_mut().for_each(|record| note_text(record, set, object));
            }
            Some(Unloaded::Version) => self.unmatched = Some(object.clone()),
            Some(Unloaded::Baselines) => {
                self.record.iter_mut().for_each(|record| baselines::reload(record, set, object));
            }
            None => {}
        }
    }
}

/// What a tracker has given up, to take it back from the object.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unloaded {
    Record,
    Version,
    Baselines,
}

/// Notes the text that a record was read from, so that the same text is not parsed again.
pub(super) fn note_text<A>(record: &mut Record, set: &HandlerSet<A>, object: &Object) {
    let text = set.storage().text(object, object.head());
    record.written = text.map(|text| (record.serial, text.into()));
}

/// Whether the object still has the text that this record was last read or written as.
pub(super) fn is_as_noted<A>(record: &Record, set: &HandlerSet<A>, object: &Object) -> bool {
    record.written.as_ref().is_some_and(|(serial, text)| {
        *serial == record.serial && set.storage().text(object, object.head()) == Some(text)
    })
}

pub(super) fn own_record<A>(set: &HandlerSet<A>, object: &Object) -> Option<Box<Record>> {
    let stored = set.storage().load(object).ok().flatten();
    stored.filter(|stored| !is_copied(set, stored, object)).map(|stored| stored.record.into())
}

/// Under another uid a record counts only if the object says that it is a restored backup.
fn is_copied<A>(set: &HandlerSet<A>, stored: &Stored, object: &Object) -> bool {
    stored.elsewhere || (stored.uid != object.uid() && !set.is_restored(object))
}

/// Whether the record may be from before the object's present spec.
fn may_predate_spec(stored: &Stored, object: &Object) -> bool {
    stored.generation.is_some_and(|then| object.generation().is_none_or(|now| then < now))
}

/// An old record came back with an old spec, so what the handlers did in between is unknown.
fn distrust(record: &mut Record, object: &Object) {
    // Its counts of runs have been used before. A creation that is under way keeps its key.
    if !record.entries.iter().any(|entry| entry.has(Cause::Create) && entry.is_owed()) {
        record.epoch = Some(object.version().into());
    }
    let follows = |entry: &&mut Entry| entry.baseline.is_some() || entry.has(Cause::Update);
    let entries = record.entries.iter_mut().filter(follows);
    entries.for_each(|entry| entry.baseline = Some(Baseline::unknown()));
}
