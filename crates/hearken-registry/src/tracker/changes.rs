//! Create, update, field and leave handlers: each compares the object with its own entry.

use super::{Tracker, Turn, Unsaved};
use crate::{
    Call, Cause, Handler, Object, Old,
    baseline::Baseline,
    essence,
    record::{Entry, Record},
};

impl Tracker {
    pub(super) fn plan_changes<A>(&mut self, turn: &mut Turn<'_, A>) {
        let tracked = turn.matching().any(|(_, handler)| handler.cause.keeps_state());
        let is_new = self.record.is_none();
        if is_new && !tracked {
            return;
        }
        let record = self.record.get_or_insert_with(|| Record::new(turn.object).into());

        let mut changed = is_new;
        // Only a backup that was taken during a deletion has these. The next deletion is another.
        let entries = record.entries.len();
        record.entries.retain(|entry| !(entry.has(Cause::Delete) || entry.has(Cause::Cleanup)));
        changed |= record.entries.len() < entries;
        changed |= enrol(record, turn, is_new);
        changed |= plan_creates_and_leaves(record, turn);
        changed |= plan_updates(record, turn);

        // An object that has left keeps nothing of ours, unless another build's handlers need it.
        let spent = |entry: &Entry| {
            entry.idle && turn.set.iter().any(|handler| entry.is(handler.cause, &handler.id))
        };
        if !tracked && record.entries.iter().all(spent) {
            (self.record, changed) = (None, true);
        }
        if changed {
            self.mark(Unsaved::Bookkeeping);
        }
    }
}

fn view<A>(handler: &Handler<A>, object: &Object) -> Baseline {
    Baseline::Text(essence::view(object, handler.field.as_ref()))
}

/// Gives an entry to each handler that the record does not know. On an object that has been
/// handled, that is a newly deployed handler: it starts from here and replays nothing.
fn enrol<A>(record: &mut Record, turn: &Turn<'_, A>, is_new: bool) -> bool {
    let latecomer = !is_new && !record.is_unborn();
    let mut changed = false;
    for (_, handler, matches) in turn.all() {
        if !matches!(handler.cause, Cause::Create | Cause::Update | Cause::Field | Cause::Leave) {
            continue;
        }
        // A baseline of some other field says nothing about this one.
        let field = handler.field.as_ref().map(ToString::to_string);
        if record.get(handler.cause, &handler.id).is_some_and(|entry| entry.field == field) {
            continue;
        }
        let follows = matches!(handler.cause, Cause::Update | Cause::Field);
        *record.entry(handler) = Entry {
            idle: !matches,
            done: latecomer && matches && handler.cause == Cause::Create,
            baseline: (latecomer && matches && follows).then(|| view(handler, turn.object)),
            ..Entry::new(handler)
        };
        changed = true;
    }
    changed
}

fn plan_creates_and_leaves<A>(record: &mut Record, turn: &mut Turn<'_, A>) -> bool {
    let mut changed = false;
    for (position, handler, matches) in turn.all() {
        if !matches!(handler.cause, Cause::Create | Cause::Leave) {
            continue;
        }
        let entry = record.entry(handler);
        let owed = if handler.cause == Cause::Create {
            changed |= entry.set_idle(!matches);
            entry.is_owed()
        } else if matches {
            changed |= entry.set_idle(false) | entry.progress.take().is_some();
            false
        } else {
            // A leave handler turns idle only by finishing.
            !entry.idle
        };
        if owed {
            let cycle = entry.runs.to_string().into();
            turn.offer(position, entry.progress.as_deref_mut(), None, |call| call.cycle = cycle);
        }
    }
    changed
}

fn plan_updates<A>(record: &mut Record, turn: &mut Turn<'_, A>) -> bool {
    let owed = |id: &str| record.get(Cause::Create, id).is_some_and(Entry::is_owed);
    let creates = turn.matching().filter(|(_, handler)| handler.cause == Cause::Create);
    let creating: Vec<_> = creates.map(|(_, handler)| &handler.id).filter(|id| owed(id)).collect();
    let unborn = !creating.is_empty() && record.is_unborn();
    let salt = record.salt.clone();

    let mut changed = false;
    for (position, handler, matches) in turn.all() {
        if !matches!(handler.cause, Cause::Update | Cause::Field) {
            continue;
        }
        let entry = record.entry(handler);
        let toggled = entry.set_idle(!matches);
        changed |= toggled;
        let current = essence::view(turn.object, handler.field.as_ref());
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
        let equivalent = || matches!(&baseline, Baseline::Text(old) if turn.set.storage().is_unchanged(old, &current));
        if entry.progress.is_none() && (baseline.is(&current, &salt) || equivalent()) {
            // After a restart this turns a digest back into a value that `old` can give.
            entry.baseline = entry.baseline.take().map(|_| Baseline::Text(current));
            continue;
        }
        let mut call = Call::new(position, handler, turn.object, turn.now);
        call.old = Some(baseline);
        if wants(handler, &call) {
            let cycle = entry.runs.to_string().into();
            turn.offer(position, entry.progress.as_deref_mut(), None, |due| {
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
