//! Judges a run by the documented promises alone. It reads the journal, and never the record that
//! the engine stores.

mod applies;
mod children;
mod debts;
mod edits;
mod finalizer;
mod history;
mod leases;
mod reports;
mod rest;

use std::fmt;

pub(crate) use debts::{Debt, debts};
pub(crate) use history::review;
pub(crate) use leases::{misplaced, unreleased};
pub(crate) use reports::{States, check_rest, troubled};
pub(crate) use rest::{movement, note_rest};

use crate::{
    Fault, Filter, Handler, Operator, Rule, Style, Trouble, Violation, inputs,
    journal::{Author, Call, Life, Moment, Outcome, Rest, Term},
    operator::Callee,
    widget::{View, secret_key, version_of},
    world::World,
};

/// More than it takes to write a call's result, when there is no fault.
const WRITE_MS: u64 = 100;
/// More than it takes a change to reach the operator when there is no fault.
const ECHO_MS: u64 = 50;
/// How long after a fault the operator may still be catching up.
const RECOVERY_MS: u64 = 15_000;
/// More than lies between two retries or two ticks of any handler.
const LONGEST_RETRY_MS: u64 = 5000;

/// One Widget's life, with all that it takes to judge it.
#[derive(Clone, Copy)]
struct Case<'a> {
    operator: &'a Operator,
    world: &'a World,
    life: &'a Life,
}

fn cases<'a>(operator: &'a Operator, world: &'a World) -> impl Iterator<Item = Case<'a>> {
    world.journal.lives.iter().map(move |life| Case { operator, world, life })
}

impl<'a> Case<'a> {
    fn broken(self, rule: Rule, text: impl fmt::Display) -> Violation {
        rule.broken(format!("{} ({}): {text}", self.life.name, self.life.uid))
    }

    fn broken_by(self, rule: Rule, callee: Callee, text: impl fmt::Display) -> Violation {
        self.broken(rule, format_args!("{} {text}", self.handler(callee).title(callee)))
    }

    fn handler(self, callee: Callee) -> &'a Handler {
        &self.operator.handlers[callee.handler]
    }

    fn style(self, call: &Call) -> Style {
        if call.callee.deletes { Style::Delete } else { self.handler(call.callee).style }
    }

    /// The handlers that are called for a living object.
    fn callees(self) -> impl Iterator<Item = (Callee, &'a Handler)> {
        let all = self.operator.handlers.iter().enumerate();
        let living = all.filter(|(_, handler)| handler.style != Style::Delete);
        living.map(|(position, handler)| (Callee { handler: position, deletes: false }, handler))
    }

    /// The delete handlers and cleanups.
    fn deleters(self) -> impl Iterator<Item = (Callee, &'a Handler)> {
        let all = self.operator.handlers.iter().enumerate();
        let deleting = all.filter(|(_, handler)| handler.cleans_up());
        deleting.map(|(position, handler)| (Callee { handler: position, deletes: true }, handler))
    }

    /// An observer cannot hold an object, so for it the object lives until it is gone.
    fn is_dying(self, view: &View) -> bool {
        view.terminating && !self.operator.observes
    }

    fn term(self) -> Option<usize> {
        self.world.journal.term_of(&self.life.name)
    }

    fn owner(self) -> Option<&'a Term> {
        self.term().map(|term| &self.world.journal.terms[term])
    }

    /// Whether the present owner has owned the object ever since.
    fn has_one_owner_since(self, moment: Moment) -> bool {
        self.owner().is_some_and(|term| term.began < moment)
    }

    /// The calls that the present owner can know of.
    fn known_calls(self, callee: Callee) -> impl DoubleEndedIterator<Item = &'a Call> {
        let is_stored = callee.deletes || self.handler(callee).style.is_durable();
        let (term, is_stored) = (self.term(), is_stored && !self.operator.observes);
        self.life.calls_of(callee).filter(move |call| is_stored || call.term == term)
    }

    /// The rests that the present owner can know of, latest first.
    fn rests(self) -> impl Iterator<Item = &'a Rest> {
        let rests = self.life.rests.iter().rev();
        rests.filter(move |rest| !self.operator.observes || self.has_one_owner_since(rest.at))
    }

    /// Whether the process that made a call went on to store state, in the same term.
    fn is_recorded(self, call: &Call) -> bool {
        let Some((ended, outcome)) = call.ended else { return false };
        let term_ended = call.term.and_then(|term| self.world.journal.terms[term].ended);
        outcome != Outcome::Cancelled
            && self.life.versions.iter().any(|version| {
                version.changes_record
                    && version.by == Author::Process(call.process)
                    && ended < version.at
                    && term_ended.is_none_or(|term_ended| version.at < term_ended)
            })
    }

    /// Whether the watch never had it, and nothing has led its owner to it outside the selector.
    /// Only a new owner looks there for objects that have the finalizer.
    fn is_undiscovered(self) -> bool {
        let born = &self.life.versions[0];
        (self.operator.is_blind_to(&born.view) || self.had_faults())
            && self.operator.is_blind_to(self.life.latest())
            && self.has_one_owner_since(born.at)
            && self.life.calls.is_empty()
            && self.life.versions.iter().all(|version| version.by == Author::User)
    }

    /// A filter that panics fails a raw event, or an observer's last call, and those have no retry.
    fn may_have_panicked(self) -> bool {
        let mut faults = self.world.journal.faults_between(0, u64::MAX);
        self.operator.handlers.iter().any(|handler| handler.filter == Filter::NotSizeOne)
            && faults.any(|fault| fault == Fault::FiltersPanic)
    }

    /// The version of the Secret that the object refers to now.
    fn secret(self) -> Option<u64> {
        self.world.server.get(&secret_key(self.life.latest().essence.secret)).map(version_of)
    }

    /// The trouble that keeps a handler from finishing, if it has met that on the object as it is.
    fn standing_trouble(self, callee: Callee) -> Option<Trouble> {
        let ended = || self.known_calls(callee).filter(|call| call.ended.is_some());
        // A new owner knows nothing of a call that its predecessor did not store.
        let known = ended().rfind(|call| call.term == self.term() || self.is_recorded(call));
        [ended().next_back(), known].into_iter().flatten().find_map(|call| self.trouble_of(call))
    }

    fn trouble_of(self, call: &Call) -> Option<Trouble> {
        let (callee, (ended, outcome)) = (call.callee, call.ended?);
        // After a fault, the last edits of an object that is gone may never have been seen.
        let is_lost = self.life.gone.is_some() && self.had_faults();
        let (handler, now) =
            (self.handler(callee), if is_lost { call.view() } else { self.life.latest() });
        let is_unedited = (call.view().essence, &call.view().retry) == (now.essence, &now.retry);
        // A new owner cannot tell whether what a cleanup depends on has changed since it gave up,
        // and an object that is gone is forgotten then.
        let gave_up = outcome == Outcome::Troubled(Trouble::GivesUp);
        let is_final = call.term != self.term() || self.life.gone.is_some();
        if callee.deletes && gave_up && is_unedited && is_final {
            return Some(Trouble::GivesUp);
        }
        let has_secret = self.world.server.get(&secret_key(now.essence.secret)).is_some();
        let trouble = handler.conduct_of(callee).trouble(now, has_secret);
        let trouble = trouble.or_else(|| self.trouble_with_children(call))?;
        let is_retried = self.is_busy() || self.world.ms() < ended.ms + LONGEST_RETRY_MS;
        let is_current = outcome == Outcome::Troubled(trouble)
            && is_unedited
            && (is_retried || !trouble.recurs())
            && (handler.style != Style::Reconcile
                || is_lost
                || self.has_seen_enough(call, trouble));
        is_current.then_some(trouble)
    }

    fn had_faults(self) -> bool {
        self.world.journal.faults_between(0, u64::MAX).next().is_some()
    }

    /// A change of the status wakes a reconciler that waits, but not one that has failed.
    fn has_seen_enough(self, call: &Call, trouble: Trouble) -> bool {
        match trouble {
            Trouble::Polls | Trouble::Sleeps => self.unseen_by(call).is_none(),
            _ => self.missed_wake_up(call).is_none(),
        }
    }

    fn missed_wake_up(self, call: &Call) -> Option<&'static str> {
        let handler = self.handler(call.callee);
        let is_unanswered =
            |nudge: &Moment| call.began < *nudge && self.has_one_owner_since(*nudge);
        let inputs = || inputs::present(&self.world.server, self.life.latest().essence.secret);
        if handler.reads_secret && call.secret != self.secret() {
            Some("has not seen the final Secret")
        } else if handler.reads_inputs && call.inputs != Some(inputs()) {
            Some("has not seen the final inputs")
        } else if handler.has_channel && self.life.nudges.iter().any(is_unanswered) {
            Some("was not woken by its channel")
        } else {
            None
        }
    }

    /// Whether a call other than a daemon is under way.
    fn is_busy(self) -> bool {
        self.life.calls.iter().any(|call| call.ended.is_none() && self.style(call) != Style::Daemon)
    }

    /// What has changed since a reconciler's call, and should wake it.
    fn unseen_by(self, call: &Call) -> Option<&'static str> {
        if self.news_for(call.callee).any(|(_, view)| view.version > call.view().version) {
            return Some("has not seen the final object");
        }
        self.missed_wake_up(call)
    }

    /// The versions that are neither a handler's own writes nor the engine's.
    fn news_for(self, callee: Callee) -> impl Iterator<Item = (Moment, &'a View)> {
        let is_news = move |before: &View, after: &View| {
            let others = |(id, _): &(&usize, _)| **id != callee.handler;
            let edited = before.essence != after.essence;
            edited || !before.results.iter().filter(others).eq(after.results.iter().filter(others))
        };
        let pairs = self.life.versions.iter().zip(&self.life.versions[1..]);
        let news = pairs.filter(move |(before, after)| {
            after.by == Author::User || is_news(&before.view, &after.view)
        });
        news.map(|(_, version)| (version.at, &version.view))
    }
}
