//! One decision in the making.

use jiff::Timestamp;

use super::{Decision, Presence, Setback, SetbackKind, Situation};
use crate::{Call, Cause, DecodeError, Handler, HandlerSet, Object, progress::Progress};

pub(super) struct Draft<'a, A> {
    pub(super) set: &'a HandlerSet<A>,
    pub(super) object: &'a Object,
    pub(super) now: Timestamp,
    pub(super) in_scope: bool,
    pub(super) may_leave: bool,
    pub(super) first_sight: bool,
    /// A leave handler has yet to finish.
    pub(super) leaving: bool,
    /// Each filter is asked once, so that even a fickle one gives a consistent decision.
    matches: Vec<bool>,
    pub(super) decision: Decision,
}

/// What has happened since a reconciler or a cleanup last began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wake {
    No,
    /// The object has a version that the handler did not write. That ends a wait, but not a
    /// backoff: a status that keeps changing must not turn retries into a flood.
    Changed,
    /// Something that it depends on has changed, which may cure any failure.
    Signalled,
}

impl<'a, A> Draft<'a, A> {
    pub(super) fn new(
        set: &'a HandlerSet<A>,
        object: &'a Object,
        situation: Situation<'_>,
        first_sight: bool,
    ) -> Result<Self, DecodeError> {
        let Situation { now, presence, scope, .. } = situation;
        let may_leave = scope.is_some();
        let in_scope = presence != Presence::OutOfScope;
        let matches = set.iter().map(|handler| match handler.cause {
            Cause::RawEvent | Cause::Index => Ok(false),
            _ => Ok(in_scope && handler.filter.accepts(object)?),
        });
        let matches = matches.collect::<Result<_, DecodeError>>()?;
        let (leaving, decision) = (false, Decision::default());
        Ok(Self { set, object, now, in_scope, may_leave, first_sight, leaving, matches, decision })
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
        wake: Wake,
        describe: impl FnOnce(&mut Call),
    ) {
        let handler = &self.set[position];
        let mut due = not_before;
        if let Some(progress) = &mut progress {
            progress.notice(&self.set.fingerprint(handler, self.object));
            match wake {
                Wake::Signalled => progress.outdate(),
                Wake::Changed if progress.is_waiting() => {}
                _ if progress.gave_up => return self.hold_back(position, progress),
                _ => due = due.max(progress.retry_at),
            }
            // A retry that is due has not succeeded yet, and with a short backoff it always is due.
            if progress.retry_at.is_some() {
                self.hold_back(position, progress);
            }
        }
        if let Some(due) = due.filter(|due| *due > self.now) {
            self.decision.wake_at = Some(self.decision.wake_at.map_or(due, |other| other.min(due)));
            return;
        }
        let mut call = Call::new(position, handler, self.object, self.now);
        if let Some(progress) = progress {
            call.progress =
                Progress { since: progress.since.or(Some(self.now)), ..progress.clone() };
            call.progress.steps.append(&mut call.progress.private_steps);
        }
        (call.due, call.scheduled) = (due.unwrap_or(self.now), due.is_some() && wake == Wake::No);
        call.result_key = self.set.storage().result_key(&handler.id, handler.field.as_ref());
        describe(&mut call);
        self.decision.calls.push(call);
    }

    fn hold_back(&mut self, handler: usize, progress: &Progress) {
        let kind = match progress.gave_up {
            true => SetbackKind::GaveUp,
            false if progress.is_waiting() => SetbackKind::Waiting,
            false => SetbackKind::Failing,
        };
        if self.decision.setback.as_ref().is_none_or(|worst| worst.kind < kind) {
            let message = progress.message.clone().unwrap_or_default();
            let Progress { since, retry_at, .. } = *progress;
            self.decision.setback = Some(Setback { handler, kind, message, since, retry_at });
        }
    }
}
