//! Why an object is or is not being handled, in words.

use super::{Decision, Presence, Situation, Tracker};
use crate::{Cause, Handler, HandlerSet, Object, progress::Progress};

/// Where one object stands. No text in it quotes the object's content.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// Whether it is paused.
    pub paused: bool,
    /// Whether it has our finalizer, and what holds that.
    pub finalizer: String,
    /// One for each handler.
    pub handlers: Vec<Standing>,
}

/// Where one handler stands with one object.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// The handler's position in its set.
    pub handler: usize,
    /// Why its filter rejects the object.
    pub objection: Option<String>,
    /// What it has done, and what it does next.
    pub state: String,
    /// Its last error, or what it waits for.
    pub message: Option<String>,
}

impl Explanation {
    /// Explains an object from its stored state and, if there is one, from a copy of its owner's
    /// `tracker`. `parked` says that the caller has found that nothing can be done for it.
    pub fn of<A>(
        set: &HandlerSet<A>,
        object: &Object,
        tracker: Option<Tracker>,
        situation: Situation<'_>,
        parked: bool,
    ) -> Self {
        let (live, mut tracker) = (tracker.is_some(), tracker.unwrap_or_default());
        let decided = tracker.decide(set, object, situation).ok().filter(|_| !parked);
        let paused = set.is_paused(object);
        let blocked = match decided {
            None => Some("not run while the object is parked"),
            Some(_) => paused.then_some("not run while the object is paused"),
        };
        let decision = decided.unwrap_or_default();
        let in_scope = situation.presence != Presence::OutOfScope;
        let mut view = View { set, object, tracker, decision, live, in_scope, blocked };
        let handlers = Vec::from_iter((0..set.len()).map(|position| view.standing(position)));
        Self { paused, finalizer: view.finalizer(&handlers), handlers }
    }
}

struct View<'a, A> {
    set: &'a HandlerSet<A>,
    object: &'a Object,
    tracker: Tracker,
    decision: Decision,
    live: bool,
    in_scope: bool,
    /// What keeps every handler from running.
    blocked: Option<&'static str>,
}

impl<A> View<'_, A> {
    fn is_done(&self, handler: &Handler<A>) -> bool {
        let record = self.tracker.record.as_ref();
        record.and_then(|record| record.get(handler.cause, &handler.id)).is_some_and(|e| e.done)
    }

    /// Whether the handler applies, or is owed a call from when it did.
    fn applies(&self, position: usize, matches: bool) -> bool {
        let handler = &self.set[position];
        (matches && self.in_scope) || self.tracker.outlasts_filter(self.set, handler)
    }

    fn standing(&mut self, position: usize) -> Standing {
        let handler = &self.set[position];
        let objection =
            handler.filter.objection(self.object).unwrap_or_else(|error| Some(error.to_string()));
        let Tracker { record, recurring, .. } = &mut self.tracker;
        let stored = || record.as_ref()?.get(handler.cause, &handler.id)?.progress.clone();
        let progress = recurring.get(position).and_then(|run| run.progress.clone()).or_else(stored);
        let state = self.state(position, objection.is_none(), progress.as_deref());
        let message = progress.and_then(|progress| progress.message);
        Standing { handler: position, objection, state, message }
    }

    fn state(&mut self, position: usize, matches: bool, progress: Option<&Progress>) -> String {
        let handler = &self.set[position];
        let due = self.decision.calls.iter().any(|call| call.handler == position);
        let stored = self.set.writes()
            && (handler.cause.keeps_state() || handler.cause.is_deletion())
            && handler.cause != Cause::Resume;
        let deleting = self.object.is_terminating() && self.set.writes();
        let failures = progress.map_or(0, |progress| progress.failures);
        let failed = format!("{failures} failed attempt{}", if failures == 1 { "" } else { "s" });
        let next = self.tracker.recurring.get(position).and_then(|run| run.due);

        let text = match (progress, self.blocked) {
            _ if due && (stored || self.live) && failures > 0 => {
                return format!("due now, after {failed}");
            }
            _ if due && (stored || self.live) => "due now",
            (_, Some(blocked)) => blocked,
            _ if !self.applies(position, matches) && handler.cause != Cause::Leave => {
                match self.in_scope {
                    true => "not run: its filter does not match",
                    false => "not run: the object is not served",
                }
            }
            _ if self.is_done(handler) => "done",
            _ if deleting
                && !handler.cause.is_deletion()
                && !handler.while_deleting
                && !due
                && handler.cause != Cause::RawEvent =>
            {
                "not run: the object is being deleted"
            }
            (Some(Progress { gave_up: true, .. }), _) => {
                return format!("gave up after {failed}; an edit or a requested retry revives it");
            }
            (Some(waits @ Progress { retry_at: Some(at), .. }), _) if waits.is_waiting() => {
                return format!("waiting; looks again at {at:.0}");
            }
            (Some(Progress { retry_at: Some(at), .. }), _) => {
                return format!("{failed}; next retry at {at:.0}");
            }
            _ => match (handler.cause, next) {
                (Cause::RawEvent, _) => "runs on each event",
                _ if !stored && !self.live => {
                    "known only to the running operator: see its Events, or its /explain"
                }
                (Cause::Delete | Cause::Cleanup, _) if deleting => {
                    "not run: the object has no finalizer of ours"
                }
                (Cause::Delete | Cause::Cleanup, _) => "runs when the object is deleted",
                (Cause::Leave, _) if matches && self.in_scope => {
                    "runs when the object stops matching"
                }
                (Cause::Daemon, _) => "wanted",
                (_, Some(at)) => return format!("next runs at {at:.0}"),
                (Cause::Update | Cause::Field | Cause::Reconcile, _) => "waits for a change",
                _ => "nothing to do",
            },
        };
        text.to_owned()
    }

    fn finalizer(&self, standings: &[Standing]) -> String {
        let (ours, others): (Vec<_>, Vec<_>) =
            self.object.finalizers().partition(|name| self.set.owns_finalizer(name));
        let matching = standings.iter().filter(|s| self.applies(s.handler, s.objection.is_none()));
        let holders = matching.map(|standing| &self.set[standing.handler]).filter(|handler| {
            let outlasts = handler.cause.is_deletion() || handler.cause == Cause::Daemon;
            handler.finalizer
                && !self.is_done(handler)
                && (outlasts || !self.object.is_terminating())
        });
        let holders = Vec::from_iter(holders.map(|h| format!("{} {:?}", h.cause, h.id))).join(", ");
        let mut text = match ours.first() {
            None => "none of ours".to_owned(),
            Some(ours) if !holders.is_empty() => format!("{ours}, held for {holders}"),
            Some(ours) => format!("{ours}, which no handler needs any more"),
        };
        if !others.is_empty() {
            text.push_str(&format!("; others hold {others:?}"));
        }
        text
    }
}
