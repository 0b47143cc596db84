//! The conditions that are derived for a reconciler, from how its calls end and from what keeps it
//! from being called.

use hearken_registry::{Call, Cause, Decision, Object, Outcome};

use super::{Invocation, Machine, Purpose, lifecycle::Outbox};
use crate::model::{Code, Edits, Phase, guard};

impl<A: Code> Machine<'_, A> {
    /// What the end of a call makes of the conditions.
    pub(super) fn conditions_after(&self, invocation: &Invocation, outcome: &Outcome) -> Edits {
        let (call, handler) = (&invocation.call, &self.kind.set[invocation.call.handler]);
        if !handler.action.derives_conditions() || !matches!(invocation.purpose, Purpose::Handler) {
            return Edits::default();
        }
        Phase::edits_after(call, &handler.retry, outcome, self.now)
    }

    /// Puts in the outbox what no call will write in time: that the object is paused, or that its
    /// cleanup is about to begin. Says whether it has.
    pub(super) fn announce_phase(&mut self, decision: &Decision, object: &Object) -> bool {
        let set = &self.kind.set;
        let derives = |position: &usize| set[*position].action.derives_conditions();
        let mut cleanups = decision.calls.iter().filter(|call| call.cause == Cause::Cleanup);
        let (position, phase, message) = if decision.paused {
            let matches = |at: &usize| guard(|| set[*at].filter.accepts(object) == Ok(true));
            let position = (0..set.len()).filter(derives).find(|at| matches(at).unwrap_or(false));
            (position, Phase::Paused, "it has the annotation that pauses it")
        } else {
            let position = cleanups.find(|call| derives(&call.handler)).map(|call| call.handler);
            (position, Phase::Deleting, "its cleanup is under way")
        };
        let Some(position) = position else { return false };
        let is_due =
            !(self.conditions.held || self.life.memory.is_gone() || self.is_out_of_scope());
        // Once in a turn, since the server may refuse it or drop it.
        if !is_due
            || phase.is_shown_on(object.head())
            || std::mem::replace(&mut self.tally.announced, true)
        {
            return false;
        }
        let call = Call::new(position, &set[position], object, self.now);
        self.life.memory.pending().outbox = Some(Outbox {
            invocation: Invocation { call: call.into(), purpose: Purpose::Announcement },
            outcome: Outcome::done(),
            edits: phase.edits(message, object.generation(), self.now),
        });
        true
    }
}
