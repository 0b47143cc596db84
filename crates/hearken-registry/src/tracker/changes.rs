//! Create, update, field and leave handlers: each compares the object with its own entry.

use super::{
    Tracker, Unsaved,
    draft::{Draft, Wake},
};
use crate::{
    Call, Cause, Handler, Object, Old,
    baseline::Baseline,
    object::essence,
    record::{Entry, Record},
};

impl Tracker {
    /// Makes the record if one is needed, brings each handler's entry up to date, and plans its
    /// call. A handler that a record does not name would later be taken for a newly deployed one.
    pub(super) fn plan_changes<A>(&mut self, draft: &mut Draft<'_, A>) {
        let is_new = self.record.is_none();
        if is_new && !is_tracked(draft) && !self.needs_deletion_entries(draft) {
            return;
        }
        let previous = self.unmatched.take();
        let record = self.record_for(draft.object);
        let mut unsaved = Unsaved::bookkeeping_if(is_new);
        if is_new && may_return(draft) {
            record.epoch = Some(draft.object.version().into());
            unsaved = Unsaved::Obligation;
        }
        let enrolled = enrol(record, draft, is_new, previous.as_ref());
        unsaved = unsaved
            .max(Unsaved::bookkeeping_if(enrolled))
            .max(plan_creates_and_leaves(record, draft))
            .max(Unsaved::bookkeeping_if(plan_updates(record, draft)));
        self.mark(unsaved);
    }

    /// An object that has left keeps nothing of ours, unless another build's handlers need it.
    pub(super) fn drop_spent_record<A>(&mut self, draft: &Draft<'_, A>) {
        let spent = |entry: &Entry| {
            entry.idle && draft.set.iter().any(|handler| entry.is(handler.cause, &handler.id))
        };
        if !is_tracked(draft) && self.record.take_if(|r| r.entries.iter().all(spent)).is_some() {
            self.mark(Unsaved::Bookkeeping);
        }
    }
}

/// Whether a handler that keeps state needs a record. An update handler's condition on the field
/// that it follows is about the change, so the values in between must be remembered too.
fn is_tracked<A>(draft: &Draft<'_, A>) -> bool {
    draft.all().any(|(_, handler, matches)| match (handler.cause, &handler.field) {
        (Cause::Update, Some(field)) if !matches && draft.in_scope => {
            handler.filter.accepts_apart_from(field, draft.object)
        }
        (cause, _) => matches && cause.keeps_state(),
    })
}

/// Whether a new record needs an epoch, because the object may have had an earlier one. It must
/// be the same after a crash, so it is of use only where it is stored, or where nothing is.
fn may_return<A>(draft: &Draft<'_, A>) -> bool {
    let mut stateful = draft.set.iter().filter(|handler| handler.cause.keeps_state());
    match draft.set.writes() {
        true => {
            draft.set.storage().is_lossless()
                && (draft.may_leave || stateful.all(|handler| !handler.filter.is_empty()))
        }
        false => !draft.first_sight,
    }
}

fn view<A>(handler: &Handler<A>, object: &Object) -> Baseline {
    Baseline::Text(essence::view(object, handler.field.as_ref()))
}

/// Gives an entry to each handler that the record does not know. On an object that has been
/// handled, that is a newly deployed handler: it starts from here and replays nothing.
///
/// `previous` is the last version that was seen while the object had no record.
fn enrol<A>(
    record: &mut Record,
    draft: &Draft<'_, A>,
    is_new: bool,
    previous: Option<&Object>,
) -> bool {
    let latecomer = !is_new && !record.is_unborn();
    let mut changed = false;
    for (_, handler, matches) in draft.all() {
        if !matches!(handler.cause, Cause::Create | Cause::Update | Cause::Field | Cause::Leave) {
            continue;
        }
        // A baseline of some other field says nothing about this one.
        let field = handler.field.as_ref().map(ToString::to_string);
        if record.get(handler.cause, &handler.id).is_some_and(|entry| entry.field == field) {
            continue;
        }
        let follows = matches!(handler.cause, Cause::Update | Cause::Field);
        let before = previous.filter(|_| handler.cause == Cause::Update);
        let start = before.or((latecomer && matches && follows).then_some(draft.object));
        *record.entry(handler) = Entry {
            idle: !matches || before.is_some(),
            done: latecomer && matches && handler.cause == Cause::Create,
            baseline: start.map(|version| view(handler, version)),
            ..Entry::new(handler)
        };
        changed = true;
    }
    changed
}

fn plan_creates_and_leaves<A>(record: &mut Record, draft: &mut Draft<'_, A>) -> Unsaved {
    let (epoch, mut unsaved) = (record.epoch.clone(), Unsaved::Nothing);
    for (position, handler, matches) in draft.all() {
        if !matches!(handler.cause, Cause::Create | Cause::Leave) {
            continue;
        }
        let entry = record.entry(handler);
        let (changed, owed) = match handler.cause {
            Cause::Create => (Unsaved::bookkeeping_if(entry.set_idle(!matches)), entry.is_owed()),
            _ if matches && entry.set_idle(false) => (Unsaved::Obligation, false),
            _ if matches => (Unsaved::bookkeeping_if(entry.progress.take().is_some()), false),
            // A leave handler turns idle only by finishing.
            _ => (Unsaved::Nothing, !entry.idle),
        };
        unsaved = unsaved.max(changed);
        if owed {
            draft.leaving |= handler.cause == Cause::Leave;
            let cycle = entry.cycle(epoch.as_deref());
            let progress = entry.progress.as_deref_mut();
            draft.offer(position, progress, None, Wake::No, |call| call.cycle = cycle);
        }
    }
    unsaved
}

fn plan_updates<A>(record: &mut Record, draft: &mut Draft<'_, A>) -> bool {
    let owed = |id: &str| record.get(Cause::Create, id).is_some_and(Entry::is_owed);
    let creates = draft.matching().filter(|(_, handler)| handler.cause == Cause::Create);
    let creating: Vec<_> = creates.map(|(_, handler)| &handler.id).filter(|id| owed(id)).collect();
    let unborn = !creating.is_empty() && record.is_unborn();
    let (salt, epoch) = (record.salt.clone(), record.epoch.clone());

    let mut changed = false;
    for (position, handler, matches) in draft.all() {
        if !matches!(handler.cause, Cause::Update | Cause::Field) {
            continue;
        }
        let entry = record.entry(handler);
        let toggled = entry.set_idle(!matches);
        changed |= toggled;
        let current = essence::view(draft.object, handler.field.as_ref());
        if !matches {
            // Kept up in passing, so that the edit which makes it match has the right `old`.
            entry.baseline = (handler.cause == Cause::Update).then_some(Baseline::Text(current));
            continue;
        }
        if toggled && !creating.is_empty() {
            // It began to match along with a create handler, which covers this edit.
            entry.baseline = None;
        }
        let baseline = match (&entry.baseline, handler.cause) {
            (Some(baseline), _) => baseline.clone(),
            (None, Cause::Field) => Baseline::absent(),
            (None, _) if creating.is_empty() => {
                (entry.baseline, changed) = (Some(Baseline::Text(current)), true);
                continue;
            }
            (None, _) => continue,
        };
        if handler.cause == Cause::Update && (unborn || creating.contains(&&handler.id)) {
            continue;
        }
        // A failed attempt may have had effects, so even an edit that is undone is still owed.
        let equivalent = || matches!(&baseline, Baseline::Text(old) if draft.set.storage().is_unchanged(old, &current));
        if entry.progress.is_none() && (baseline.is(&current, &salt) || equivalent()) {
            // After a restart this turns a digest back into a value that `old` can give.
            entry.baseline = entry.baseline.take().map(|_| Baseline::Text(current));
            continue;
        }
        let mut call = Call::new(position, handler, draft.object, draft.now);
        call.old = Some(baseline);
        if wants(handler, &call) {
            let cycle = entry.cycle(epoch.as_deref());
            draft.offer(position, entry.progress.as_deref_mut(), None, Wake::No, |due| {
                (due.old, due.cycle) = (call.old, cycle);
            });
        } else {
            (entry.baseline, entry.progress, changed) = (Some(Baseline::Text(current)), None, true);
        }
    }
    changed
}

/// Whether a change passes the handler's conditions. An unknown old value gets the benefit of
/// the doubt: a needless call is better than a missed one.
fn wants<A>(handler: &Handler<A>, call: &Call) -> bool {
    let old = handler.old.as_ref().is_none_or(|test| match call.old_value() {
        Old::Unknown => true,
        old => test.accepts(old.known().as_ref()),
    });
    old && handler.new.as_ref().is_none_or(|test| test.accepts(call.new_value().as_ref()))
}

impl Entry {
    /// Says whether that is news. An object that stops matching starts afresh if it returns.
    fn set_idle(&mut self, idle: bool) -> bool {
        if idle {
            (self.done, self.progress) = (false, None);
        }
        std::mem::replace(&mut self.idle, idle) != idle
    }
}
