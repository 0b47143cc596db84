//! A turn that ends early, and when the next one comes.

use std::{
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use hearken_registry::{Decision, Retry};
use jiff::Timestamp;

use super::{Machine, Step, step::Halt};
use crate::model::{Code, Failure, Next, Reason, Wait, after, elapsed, is_terminating, redact};

impl<A: Code> Machine<'_, A> {
    /// News does not cut short a wait that the server asked for.
    pub(super) fn throttled(&mut self) -> Option<Halt> {
        let until =
            self.life.memory.pending.as_mut()?.throttled.take().filter(|at| *at > self.now)?;
        let retry_after = Some(elapsed(self.now, until));
        Some(Halt::Request(Failure {
            retry_after,
            ..Failure::other("the server asked us to wait")
        }))
    }

    pub(super) fn halted(&mut self, halt: Halt) -> Step {
        // However the turn ends: there may be no more news of this object to stop them.
        if (self.is_departing() || self.has_left())
            && let Some(stop) = self.stop_daemons(&Decision::default())
        {
            self.halt = Some(halt);
            return stop;
        }
        let gone = self.life.memory.is_gone();
        let (next, trouble) = match halt {
            Halt::Request(failure) => return Step::Wait(self.after_failure(&failure)),
            Halt::Parked(reason, mut message) => {
                if is_terminating(&self.life.object) && !gone {
                    message = format!("its deletion is blocked until it is repaired: {message}");
                }
                self.tell_once([Some((reason, message.clone()))]);
                (Next::Idle, Reason::Parked.because(message))
            }
            Halt::Filter(error) => {
                let message = redact(&format!("a filter {error}"), &self.subject());
                self.complain("FilterFailed", &message);
                let next =
                    if gone { Next::Idle } else { Next::At(self.back_off(Retry::default())) };
                (next, Reason::Failing.because(message))
            }
        };
        let next = match self.life.memory.has_events() {
            true if self.conditions.held => Next::Admission(self.class),
            true => self.slowed_until().map_or(Next::Turn(self.class), Next::At),
            // Nothing can repair an object that is gone.
            false if gone && !self.life.memory.watched => return Step::Forget,
            false => next,
        };
        Step::Wait(Wait { next, trouble: Some(trouble) })
    }

    fn after_failure(&mut self, failure: &Failure) -> Wait {
        // A refusal is about this object. Anything else is about the operator.
        if failure.refused {
            let message = format!("cannot store its state: {failure}");
            self.complain("WriteRefused", &message);
            let reason = Reason::WriteFailing { alarm: false, forbidden: false };
            let next = Next::At(self.back_off(Retry::default()));
            return Wait { next, trouble: Some(reason.because(message)) };
        }
        let forbidden = failure.is(403);
        // One failure is routine, and a conflict is not a failure of ours.
        let alarm = forbidden || (self.life.memory.pending().setbacks > 0 && !failure.is(409));
        let mut retry = Retry::default();
        retry.min_delay = Duration::from_millis(100);
        retry.max_delay = Duration::from_secs(if forbidden { 5 } else { 2 });
        let throttled = failure.retry_after.map(|delay| after(self.now, delay));
        self.life.memory.pending().throttled = throttled;
        let at = self.back_off(retry).max(throttled.unwrap_or(self.now));

        // Without the object's name, a few causes cover many objects.
        let (kind, object) = (self.kind, &self.life.object);
        let place = object.namespace().map(|name| format!(" in namespace {name:?}"));
        let cause = failure.to_string().replace(&format!(" {:?} is", object.name()), " is");
        let detail = format!("cannot write {kind}{}: {cause}", place.unwrap_or_default());
        Wait {
            next: Next::At(at),
            trouble: Some(Reason::WriteFailing { alarm, forbidden }.because(detail)),
        }
    }

    fn back_off(&mut self, retry: Retry) -> Timestamp {
        let setbacks = self.life.memory.pending().setbacks;
        self.life.memory.pending().setbacks = setbacks.saturating_add(1);
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        after(
            self.now,
            retry.backoff(setbacks, hasher.hash_one((self.life.object.uid(), setbacks))),
        )
    }
}
