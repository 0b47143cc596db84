//! One decision in the making.

use jiff::Timestamp;

use super::{Decision, Presence, Situation};
use crate::{Call, Cause, DecodeError, Handler, HandlerSet, Object, progress::Progress};

pub(super) struct Turn<'a, A> {
    pub(super) set: &'a HandlerSet<A>,
    pub(super) object: &'a Object,
    pub(super) now: Timestamp,
    /// Each filter is asked once, so that even a fickle one gives a consistent decision.
    matches: Vec<bool>,
    pub(super) decision: Decision,
}

impl<'a, A> Turn<'a, A> {
    pub(super) fn new(
        set: &'a HandlerSet<A>,
        object: &'a Object,
        situation: &Situation<'_>,
    ) -> Result<Self, DecodeError> {
        let served = situation.presence != Presence::OutOfScope;
        let matches = set.iter().map(|handler| match handler.cause {
            Cause::RawEvent | Cause::Index => Ok(false),
            _ => Ok(served && handler.filter.accepts(object)?),
        });
        let matches = matches.collect::<Result<_, DecodeError>>()?;
        Ok(Self { set, object, now: situation.now, matches, decision: Decision::default() })
    }

    /// Every handler, with its position and whether the object matches it.
    pub(super) fn all(&self) -> impl Iterator<Item = (usize, &'a Handler<A>, bool)> + use<'a, A> {
        let handlers = self.set.iter().zip(self.matches.clone()).enumerate();
        handlers.map(|(position, (handler, matches))| (position, &**handler, matches))
    }

    pub(super) fn matching(&self) -> impl Iterator<Item = (usize, &'a Handler<A>)> + use<'a, A> {
        self.all().filter_map(|(position, handler, matches)| matches.then_some((position, handler)))
    }

    /// Calls a handler that has work to do, unless it has given up or must wait: for its retry,
    /// or until `not_before`. A waiting handler does not hold back the others.
    pub(super) fn offer(
        &mut self,
        position: usize,
        mut progress: Option<&mut Progress>,
        not_before: Option<Timestamp>,
        describe: impl FnOnce(&mut Call),
    ) {
        let handler = &self.set[position];
        if let Some(progress) = &mut progress {
            progress.notice(&self.set.fingerprint(handler, self.object));
            if progress.gave_up {
                return;
            }
        }
        let due = progress.as_ref().and_then(|p| p.retry_at).max(not_before).unwrap_or(self.now);
        if due > self.now {
            self.decision.wake_at = Some(self.decision.wake_at.map_or(due, |other| other.min(due)));
            return;
        }
        let mut call = Call::new(position, handler, self.object, self.now);
        if let Some(progress) = progress {
            call.progress =
                Progress { since: progress.since.or(Some(self.now)), ..progress.clone() };
        }
        call.due = due;
        call.result_key = self.set.storage().result_key(&handler.id, handler.field.as_ref());
        describe(&mut call);
        self.decision.calls.push(call);
    }
}
