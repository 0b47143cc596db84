//! The handling cycle of one object, as a state machine that is told the time.

mod changes;
mod decision;
mod explain;
mod finish;
mod forecast;
mod recurring;
mod turn;

pub use decision::{Decision, Parked, Presence, Situation};
pub use explain::{Explanation, Standing};
pub use forecast::Forecast;
use serde_json::{Value, json};
use turn::Turn;

use crate::{HandlerSet, Object, essence, record::Record};

/// All that a process remembers about one object, which is one uid.
///
/// Ask it to [`decide`](Self::decide). If the decision has a write, perform that, report it as
/// [`saved`](Self::saved) and ask again. Otherwise make the first call, report it to
/// [`finish`](Self::finish) and ask again. Give it versions in order: it never goes back.
#[derive(Clone, Debug, Default)]
pub struct Tracker {
    /// Boxed, since an idle object's tracker has none, and there are many of those.
    record: Option<Box<Record>>,
    unsaved: Unsaved,
    /// The record was put away, since an object that the caller keeps has all of it.
    resting: bool,
    /// Whether any version has been decided on.
    met: bool,
    /// Whether the object may have had effects that a deletion should undo.
    engaged: bool,
    recurring: recurring::Recurring,
}

/// How far memory is ahead of the stored record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Unsaved {
    #[default]
    Nothing,
    /// Could be worked out again after a crash, so it can wait for the next write.
    Bookkeeping,
    /// A call's result: stored before anything else runs.
    Results,
}

impl Tracker {
    /// Decides what the object needs next.
    ///
    /// # Errors
    /// Nothing may be done for this version, because its state or its content cannot be read.
    pub fn decide<A>(
        &mut self,
        set: &HandlerSet<A>,
        object: &Object,
        situation: Situation<'_>,
    ) -> Result<Decision, Parked> {
        match self.adopt(set, object, &situation) {
            Err(parked) if situation.presence != Presence::Gone => return Err(parked),
            _ => {}
        }
        let seen = set.storage().lens(object);
        let mut turn = Turn::new(set, seen.as_ref().unwrap_or(object), &situation)?;
        let finalizer = set.storage().finalizer();
        let inherited = set.storage().inherited_finalizer();
        let is_ours = |name: &str| Some(name) == finalizer || Some(name) == inherited;
        let held = object.finalizers().any(is_ours);
        self.engaged |= held;

        let wanted = match situation.presence {
            _ if set.is_paused(object) => {
                turn.decision.paused = true;
                self.recurring.suspend(set);
                held
            }
            Presence::Gone => self.engaged && self.plan_deletion(&mut turn),
            // Observers cannot hold an object, so for them it lives until it is gone.
            _ if object.is_terminating() && set.writes() => {
                self.recurring.suspend(set);
                held && (self.recurring.plan_last_resumes(&mut turn)
                    | self.plan_deletion(&mut turn))
            }
            _ => {
                self.plan_changes(&mut turn);
                self.recurring.plan(&mut turn);
                // Nothing else may ever run for a delete handler that cannot hold its object.
                self.engaged |= turn.matching().any(|(_, handler)| {
                    handler.cause.is_deletion() && !(handler.finalizer && set.writes())
                });
                turn.matching().any(|(_, handler)| handler.finalizer)
            }
        };

        let mut decision = turn.decision;
        let let_go = object.is_terminating() && !held;
        if let Some(finalizer) =
            finalizer.filter(|_| situation.presence != Presence::Gone && !let_go)
        {
            // An object that is being deleted takes no new finalizer, so it keeps an inherited one.
            let replace =
                !object.is_terminating() && object.finalizers().any(|name| Some(name) == inherited);
            let refinalize = wanted != held || replace;
            // With the finalizer to add, nothing runs first: a deletion would go unnoticed.
            let urgent = refinalize || self.unsaved == Unsaved::Results;
            if urgent || decision.calls.is_empty() {
                decision.write = self.pending_state(set, object);
            }
            if refinalize {
                let others = object.finalizers().filter(|name| !is_ours(name));
                let list: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
                decision.write.get_or_insert(json!({}))["metadata"]["finalizers"] = list.into();
            }
        }
        if !set.writes() {
            self.unsaved = Unsaved::Nothing;
        }
        self.engaged |= decision.write.is_none() && !decision.calls.is_empty();
        Ok(decision)
    }

    /// Reconciles memory with the record on the object.
    fn adopt<A>(
        &mut self,
        set: &HandlerSet<A>,
        object: &Object,
        situation: &Situation<'_>,
    ) -> Result<(), Parked> {
        if let Some(Record { serial, written: Some((written, text)), .. }) = self.record.as_deref()
            && serial == written
            && set.storage().text(object, object.head()) == Some(text)
        {
            return Ok(());
        }
        let stored = set.storage().load(object)?;
        // Under another uid it is a restored backup, unless we saw the original being deleted.
        let stored = stored.filter(|s| s.uid == object.uid() || !(situation.was_deleted)(&s.uid));
        let first_sight = !std::mem::replace(&mut self.met, true);
        let foreign = stored.as_ref().is_some_and(|stored| stored.foreign);
        match (&mut self.record, stored) {
            (None, Some(stored)) if self.unsaved == Unsaved::Nothing || foreign => {
                if stored.uid != object.uid() {
                    self.mark(Unsaved::Bookkeeping);
                }
                if first_sight && !stored.record.is_unborn() {
                    self.recurring.owe_resumes(set, situation.now);
                }
                self.engaged = true;
                self.record = Some(stored.record.into());
            }
            (Some(ours), Some(stored)) if stored.record.serial > ours.serial => {
                match self.unsaved {
                    Unsaved::Results => ours.merge(stored.record),
                    _ => **ours = stored.record,
                }
            }
            (Some(ours), Some(stored)) if stored.record.serial == ours.serial => {}
            // Somebody dropped the record, or put back an old copy. Memory knows better.
            (Some(_), _) if set.writes() => self.mark(Unsaved::Bookkeeping),
            _ => {}
        }
        if foreign {
            self.mark(Unsaved::Bookkeeping);
        }
        Ok(())
    }

    fn mark(&mut self, unsaved: Unsaved) {
        self.unsaved = self.unsaved.max(unsaved);
    }

    /// The merge patch that brings the stored record up to date, if it is behind.
    pub fn pending_state<A>(&mut self, set: &HandlerSet<A>, object: &Object) -> Option<Value> {
        let patch = match (&self.record, self.unsaved) {
            (_, Unsaved::Nothing) => return None,
            (Some(record), _) => set.storage().save(record, object),
            (None, _) => set.storage().erase(object),
        };
        if patch.is_none() {
            self.unsaved = Unsaved::Nothing;
        }
        if let (Some(record), Some(patch)) = (&mut self.record, &patch) {
            let text = set.storage().text(object, patch);
            record.written = text.map(|text| (record.serial.saturating_add(1), text.into()));
        }
        patch
    }

    /// Reports that the last write which was handed out has landed.
    pub fn saved(&mut self) {
        if std::mem::take(&mut self.unsaved) != Unsaved::Nothing
            && let Some(record) = &mut self.record
        {
            record.serial = record.serial.saturating_add(1);
        }
    }

    /// Reports that our own write, and nothing else, turned one version into another, so that
    /// it does not wake reconcilers.
    pub fn wrote(&mut self, from: &str, to: &str) {
        self.recurring.wrote(from, to);
    }

    /// Makes the object's reconcilers due.
    pub fn wake(&mut self) {
        self.recurring.wake();
    }

    /// Reports that the cluster's storage was restored, and `object` is what it now holds.
    ///
    /// The restored record counts, since the results of later calls were lost with it. But the
    /// world outside still reflects those calls, so a handler that last saw something other than
    /// `object` keeps its baseline, and runs to get from there to here.
    pub fn roll_back<A>(&mut self, set: &HandlerSet<A>, object: &Object) {
        self.recurring.wake();
        if !set.writes() {
            return;
        }
        let restored = Self::stored(set, object);
        self.unsaved = Unsaved::Nothing;
        let lost = std::mem::replace(&mut self.record, restored);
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

    /// Frees the record's memory if `object` carries all of it, and says whether it did. If so,
    /// keep that version, and pass it to [`recall`](Self::recall) before the next decision.
    #[doc(hidden)]
    pub fn rest<A>(&mut self, set: &HandlerSet<A>, object: &Object) -> bool {
        self.record.iter_mut().for_each(|record| record.written = None);
        if let (Some(ours), Unsaved::Nothing) = (&self.record, self.unsaved)
            && Self::stored(set, object).is_some_and(|stored| stored.is_same_as(ours))
        {
            (self.record, self.resting) = (None, true);
        }
        self.resting
    }

    /// Takes the record back from the version that was given to [`rest`](Self::rest).
    #[doc(hidden)]
    pub fn recall<A>(&mut self, set: &HandlerSet<A>, object: &Object) {
        if std::mem::take(&mut self.resting) {
            self.record = Self::stored(set, object);
        }
    }

    fn stored<A>(set: &HandlerSet<A>, object: &Object) -> Option<Box<Record>> {
        set.storage().load(object).ok().flatten().map(|stored| stored.record.into())
    }

    /// Whether a call's result has yet to be stored.
    pub fn has_unsaved_results(&self) -> bool {
        self.unsaved == Unsaved::Results
    }

    /// Whether a new tracker would do as well as this one.
    pub fn is_blank(&self) -> bool {
        self.record.is_none() && !self.resting && self.recurring.is_empty()
    }

    /// Plans the delete handlers and cleanups, and says whether any is unfinished.
    fn plan_deletion<A>(&mut self, turn: &mut Turn<'_, A>) -> bool {
        let mut unfinished = false;
        for (position, handler) in turn.matching() {
            if !handler.cause.is_deletion() {
                continue;
            }
            let entry =
                self.record.get_or_insert_with(|| Record::new(turn.object).into()).entry(handler);
            if !entry.done {
                turn.offer(position, entry.progress.as_deref_mut(), None, |call| {
                    call.cycle = "".into()
                });
                unfinished = true;
            }
        }
        unfinished
    }
}
