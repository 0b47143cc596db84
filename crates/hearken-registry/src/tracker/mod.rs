//! The handling cycle of one object, as a state machine that is told the time.

mod baselines;
mod changes;
mod decision;
mod deletion;
mod draft;
mod explain;
mod finish;
mod memory;
mod recurring;
mod saving;

pub use decision::{Decision, Parked, Presence, Setback, SetbackKind, Situation};
use draft::Draft;
pub use explain::{Explanation, Standing};
use serde_json::json;

use crate::{Cause, HandlerSet, Object, record::Record};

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
    saving: saving::Saving,
    /// The last version of an object that has no record, which is the `old` of the edit that
    /// makes it match an update handler.
    unmatched: Option<Object>,
    unloaded: Option<memory::Unloaded>,
    /// Whether any version has been decided on.
    met: bool,
    /// Whether the object came with the record of another.
    copy: bool,
    /// Whether the object may have had effects that a deletion should undo.
    engaged: bool,
    hold: deletion::Hold,
    recurring: recurring::Recurring,
}

/// How far memory is ahead of the stored record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Unsaved {
    #[default]
    Nothing,
    /// Could be worked out again after a crash, so it can wait for the next write.
    Bookkeeping,
    /// What the next call relies on, or makes owed: stored before anything runs.
    Obligation,
    /// A call's result: stored before anything else runs.
    Results,
}

impl Unsaved {
    fn bookkeeping_if(changed: bool) -> Self {
        if changed { Self::Bookkeeping } else { Self::Nothing }
    }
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
        let (gone, first_sight) = (situation.presence == Presence::Gone, !self.met);
        let left_scope = situation.scope.filter(|_| situation.presence == Presence::OutOfScope);
        let marked = left_scope.is_some() && set.left_scope(object) == left_scope;
        if left_scope.is_some() && self.hold.marked && !marked {
            // Another installation has come to serve it, or somebody has released it.
            return Ok(Decision::default());
        }
        self.hold.marked = marked;
        let was_dropped = self.saving.was_dropped;
        let restored = match self.adopt(set, object, situation) {
            Err(_) if gone => false,
            adopted => adopted?,
        };
        let seen = set.storage().lens(object);
        let mut draft = Draft::new(set, seen.as_ref().unwrap_or(object), situation, first_sight)?;
        let held = object.finalizers().any(|name| set.owns_finalizer(name));
        self.engaged |= held;
        // The event of a deletion shows the version before the last finalizer was removed.
        if !gone {
            self.hold.observe(held);
        }

        let wanted = self.plan(&mut draft, gone, held);
        let dropped_from_status = self.saving.was_dropped && !was_dropped;
        let mut decision = Decision { restored, dropped_from_status, ..draft.decision };
        let is_writable = set.writes() && (held || !object.is_terminating());
        if is_writable && !gone {
            self.plan_write(&mut decision, set, object, wanted, left_scope);
        }
        if !is_writable {
            self.unsaved = Unsaved::Nothing;
        }
        self.engaged |= decision.write.is_none() && !decision.calls.is_empty();
        let copy = self.copy || self.record.as_ref().is_some_and(|record| record.copy);
        decision.calls.iter_mut().for_each(|call| call.copy = copy);

        // Nothing can revive a handler that has given up on an object that is gone.
        let stuck = wanted || decision.setback.is_some() || (decision.paused && !self.is_blank());
        decision.owes =
            !decision.calls.is_empty() || decision.wake_at.is_some() || (stuck && !gone);
        Ok(decision)
    }

    /// Plans the calls, and says whether the object should have the finalizer.
    fn plan<A>(&mut self, draft: &mut Draft<'_, A>, gone: bool, held: bool) -> bool {
        let set = draft.set;
        if set.is_paused(draft.object) {
            draft.decision.paused = true;
            self.recurring.pause();
            return held;
        }
        if gone {
            return self.engaged && self.plan_deletion(draft);
        }
        // Observers cannot hold an object, so for them it lives until it is gone.
        if draft.object.is_terminating() && set.writes() {
            self.recurring.plan(draft, true);
            // A reconciler may have a finalizer of its own, but a resume runs only under ours.
            draft.decision.calls.retain(|call| held || call.cause != Cause::Resume);
            let resuming = draft.decision.calls.iter().any(|call| call.cause == Cause::Resume);
            return held && (self.plan_deletion(draft) || resuming);
        }

        self.forget_deletion_progress();
        self.plan_changes(draft);
        self.recurring.plan(draft, false);
        // Nothing else may ever run for a delete handler that cannot hold its object.
        self.engaged |= draft.matching().any(|(_, handler)| {
            handler.cause.is_deletion() && !(handler.finalizer && set.writes())
        });
        let matched = draft.matching().any(|(_, handler)| handler.finalizer);
        let wanted = self.owed_deletions(draft).iter().any(|owed| set[*owed].finalizer) || matched;
        draft.decision.left = wanted && !matched;
        // While the copied record is there, a new owner would take the finalizer for copied too.
        if self.copy && wanted && self.hold.is_releasing() {
            self.mark(Unsaved::Obligation);
        }
        self.hold.want(wanted);
        // While the finalizer is on, an idle entry is what says that it is not for that handler.
        if !(draft.decision.left || (wanted && self.has_deletion_entries())) {
            self.drop_spent_record(draft);
        }
        let follows = self.record.is_none() && draft.in_scope && set.has(Cause::Update);
        self.unmatched = follows.then(|| draft.object.clone());
        wanted && set.writes()
    }

    fn plan_write<A>(
        &mut self,
        decision: &mut Decision,
        set: &HandlerSet<A>,
        object: &Object,
        wanted: bool,
        left_scope: Option<&str>,
    ) {
        let Some(finalizer) = set.storage().finalizer() else { return };
        let inherited = set.storage().inherited_finalizer();
        // An object that is being deleted takes no new finalizer, so it keeps an inherited one.
        let replace =
            !object.is_terminating() && object.finalizers().any(|name| Some(name) == inherited);
        let held = object.finalizers().any(|name| set.owns_finalizer(name));
        let (refinalize, left_scope) = (wanted != held || replace, left_scope.filter(|_| wanted));
        let remark = set.left_scope(object) != left_scope;
        // After a crash, only the record would tell whose the finalizer is, and what it is for.
        let explains = wanted && !held && (self.copy || self.has_deletion_entries());
        let is_due = self.unsaved >= Unsaved::Obligation || decision.calls.is_empty() || explains;
        let is_apart = self.saves_in_status(set, object);
        self.saving.begin_write();
        // In the annotation, the record goes along with another write, unless that only prepares for
        // a call: it would make each write until the call's own larger. In the status it takes a
        // request, which is of no use to an object that is about to go.
        let goes = object.is_terminating() && !wanted && object.finalizers().count() == 1;
        let saves = match is_apart {
            true => is_due && !goes,
            false => is_due || (refinalize && !wanted) || remark,
        };
        if saves {
            decision.write = self.pending_state(set, object);
        }
        // The record says what the finalizer is for, and whether a deletion has been dealt with. So
        // it comes first, unless it would say that a leave handler has run while the finalizer is on.
        if is_apart && (wanted || object.is_terminating()) && decision.write.is_some() {
            return;
        }
        if remark {
            set.set_left_scope(&mut decision.write, left_scope);
        }
        // With the finalizer to add, nothing runs first: a deletion would go unnoticed.
        if refinalize {
            let others = object.finalizers().filter(|name| !set.owns_finalizer(name));
            let list: Vec<_> = others.chain(wanted.then_some(finalizer)).collect();
            decision.write.get_or_insert(json!({}))["metadata"]["finalizers"] = list.into();
        }
        if decision.write.is_none() && decision.calls.is_empty() && !decision.paused {
            decision.write = self.next_move(set, object);
        }
    }

    fn mark(&mut self, unsaved: Unsaved) {
        self.unsaved = self.unsaved.max(unsaved);
    }

    /// The record, made if there is none.
    fn record_for(&mut self, object: &Object) -> &mut Record {
        let copy = self.copy;
        self.record.get_or_insert_with(|| Record { copy, ..Record::new(object) }.into())
    }

    /// Reports that one write of ours, and nothing else, turned one version into another. It then
    /// does not wake its author: the handler at the position `by`, or any if it wrote only state.
    pub fn wrote(&mut self, from: &str, to: &str, by: Option<usize>) {
        self.recurring.wrote(from, to, by);
    }

    /// Makes the reconciler at this position due, and its cleanup. A call that has already begun
    /// does not count as the answer.
    pub fn wake<A>(&mut self, set: &HandlerSet<A>, reconciler: usize) {
        self.recurring.wake(|position| set[position].id == set[reconciler].id);
    }

    /// Whether any version has been decided on.
    pub fn has_begun(&self) -> bool {
        self.met
    }

    /// Whether a call's result has yet to be stored.
    pub fn has_unsaved_results(&self) -> bool {
        self.unsaved == Unsaved::Results
    }

    /// Whether it has no record, and no handler is under way.
    pub fn is_blank(&self) -> bool {
        let unloaded = matches!(self.unloaded, Some(memory::Unloaded::Record));
        self.record.is_none() && !unloaded && self.recurring.is_empty()
    }
}
