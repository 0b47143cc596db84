//! A turn that ends early, and when the next one comes.

use std::{
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use hearken_registry::{Decision, Retry};
use jiff::Timestamp;

use super::{Machine, Step, step::Halt};
use crate::model::{
    Class, Code, Culprit, Failure, Next, Reason, Trouble, Wait, after, elapsed, is_terminating,
    redact,
};

impl<A: Code> Machine<'_, A> {
    /// News does not cut short a wait that the server asked for.
    pub(super) fn throttled(&mut self) -> Option<Halt> {
        let throttled = self.life.memory.pending.as_mut()?.throttled.take();
        let (until, failure) = throttled.filter(|(until, _)| *until > self.now)?;
        Some(Halt::Request(Failure { retry_after: Some(elapsed(self.now, until)), ..failure }))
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

    /// Whether the trouble is the operator's too, and how retries are shared, is the scheduler's
    /// to say, which sees all objects.
    fn after_failure(&mut self, failure: &Failure) -> Wait {
        let culprit = failure.culprit(self.life.object.namespace());
        let may_be_its_own = !matches!(culprit, Some(Culprit::Rights(_) | Culprit::Server));
        if failure.refused {
            self.tell_once([Some(("WriteRefused", format!("cannot store its state: {failure}")))]);
        } else if may_be_its_own && self.life.memory.pending().setbacks > 0 {
            // One failure is routine.
            self.tell_once([Some(("WriteFailed", format!("its writes keep failing: {failure}")))]);
        }

        let mut retry = Retry::default();
        if !failure.refused && !matches!(culprit, Some(Culprit::Rule(_))) {
            retry.min_delay = Duration::from_millis(100);
            retry.max_delay = Duration::from_secs(if failure.is(403) { 5 } else { 2 });
        }
        let throttled = failure.retry_after.map(|delay| after(self.now, delay));
        self.life.memory.pending().throttled = throttled.map(|until| (until, failure.clone()));
        let at = self.back_off(retry).max(throttled.unwrap_or(self.now));

        let place = self.life.object.namespace().map(|name| format!(" in namespace {name:?}"));
        let detail = format!("cannot write {}{}: {failure}", self.kind, place.unwrap_or_default());
        let trouble = Trouble { culprit, ..Reason::WriteFailing.because(detail) };
        Wait { next: Next::At(at), trouble: Some(trouble) }
    }

    fn back_off(&mut self, retry: Retry) -> Timestamp {
        let setbacks = self.life.memory.pending().setbacks;
        // Only a retry lengthens the wait. A burst of edits must not use up minutes of it in a moment.
        if setbacks == 0 || self.class != Class::Fresh {
            self.life.memory.pending().setbacks = setbacks.saturating_add(1);
        }
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        after(
            self.now,
            retry.backoff(setbacks, hasher.hash_one((self.life.object.uid(), setbacks))),
        )
    }
}
