//! Cleanups, and the finalizer that holds an object for them.

use super::{Case, Rule, Violation};
use crate::{
    Style, Trouble,
    journal::{Call, Moment, Outcome},
    operator::Callee,
    widget::View,
};

impl Case<'_> {
    /// The last time, before `until`, that the operator certainly saw the object match a delete
    /// handler while holding it. The handler is owed from then on.
    fn last_matched(self, callee: Callee, until: Moment) -> Option<Moment> {
        let rests = self.life.rests.iter().map(|rest| (rest.at, &rest.view));
        let calls = self.life.calls.iter().filter(|call| self.style(call) != Style::RawEvent);
        let pairs = self.life.versions.iter().zip(&self.life.versions[1..]);
        let finalized = pairs.filter(|(before, _)| !before.view.held).map(|(_, v)| (v.at, &v.view));
        let seen = rests.chain(calls.map(|call| (call.began, call.view()))).chain(finalized);
        let matched = seen
            .filter(|(at, view)| *at < until && view.held && self.handler(callee).matches(view));
        // Once the finalizer has gone, a new one starts afresh.
        let is_still_held = |at: &Moment| {
            self.life.versions.iter().all(|v| v.view.held || !(*at..until).contains(&v.at))
        };
        matched.map(|(at, _)| at).max().filter(is_still_held)
    }

    /// Whether a handler gave up after `since`, and has the option to let go then.
    pub(super) fn was_let_go(self, callee: Callee, since: Moment) -> bool {
        let gave_up = [Trouble::GivesUp, Trouble::Exhausts].map(|t| Some(Outcome::Troubled(t)));
        (callee.deletes || self.handler(callee).style == Style::Leave)
            && self.handler(callee).releases_on_give_up
            && self
                .life
                .calls_of(callee)
                .any(|call| call.began > since && gave_up.contains(&call.outcome()))
    }

    fn has_finished(self, callee: Callee, since: Moment) -> bool {
        self.life.calls_of(callee).any(|call| call.succeeded() && call.began > since)
            || self.was_let_go(callee, since)
    }

    /// Whether a delete handler's claim may have ended, since it last matched, with no call.
    fn may_be_released(self, callee: Callee, matched: Moment, until: Moment) -> bool {
        let handler = self.handler(callee);
        let has_left = self.life.versions.iter().any(|v| v.at < until && !handler.matches(&v.view));
        let leaves = || self.callees().filter(|(_, leave)| leave.style == Style::Leave);
        let mut alike = leaves().filter(|(_, leave)| leave.filter == handler.filter);
        let has_run_leave = leaves().any(|(leave, _)| self.has_finished(leave, Moment::default()))
            && alike.all(|(leave, _)| self.has_finished(leave, matched));
        has_left && (handler.releases_on_leave || has_run_leave)
    }

    /// The delete handlers that are owed a call at this moment.
    fn owed_cleanups(self, at: Moment) -> impl Iterator<Item = Callee> {
        self.deleters().map(|(callee, _)| callee).filter(move |callee| {
            self.last_matched(*callee, at).is_some_and(|matched| {
                !self.has_finished(*callee, Moment::default())
                    && !self.may_be_released(*callee, matched, at)
            })
        })
    }

    /// Each time that the finalizer went while a cleanup was owed.
    pub(super) fn lost_cleanups(self) -> impl Iterator<Item = Violation> {
        let pairs = self.life.versions.iter().zip(&self.life.versions[1..]);
        let released = pairs.filter(|(before, after)| before.view.held && !after.view.held);
        let releases =
            released.map(|(_, version)| version.at).chain(self.life.gone.map(|(at, _)| at));
        let lost = releases.flat_map(move |at| self.owed_cleanups(at));
        lost.map(move |callee| {
            self.broken_by(Rule::Cleanup, callee, "was owed when the finalizer went")
        })
    }

    pub(super) fn finalizer_debts(self) -> Vec<Violation> {
        let now = self.life.latest();
        match self.life.gone {
            _ if now.paused || self.is_undiscovered() => Vec::new(),
            Some(_) if self.operator.observes && !self.may_have_panicked() => {
                self.observed_deletions()
            }
            None if !self.operator.observes && now.terminating => self.deletion_debts(),
            None if !self.operator.observes => self.holding_debt().into_iter().collect(),
            _ => Vec::new(),
        }
    }

    fn is_stuck(self, callee: Callee) -> bool {
        self.standing_trouble(callee).is_some() || self.may_be_stuck(callee)
    }

    fn deletion_debts(self) -> Vec<Violation> {
        if !self.life.latest().held {
            return Vec::new();
        }
        let owed = self
            .owed_cleanups(Moment { ms: u64::MAX, tick: 0 })
            .filter(|callee| !self.is_stuck(*callee));
        let mut debts = Vec::from_iter(
            owed.map(|callee| self.broken_by(Rule::Cleanup, callee, "has not succeeded")),
        );
        let holds = |callee| self.is_stuck(callee) && !self.was_let_go(callee, Moment::default());
        if debts.is_empty() && !self.deleters().any(|(callee, _)| holds(callee)) {
            debts.push(self.broken(Rule::Finalizer, "its deletion waits for nothing"));
        }
        debts
    }

    /// An observer owes a delete call for an object that it knew, and saw go.
    fn observed_deletions(self) -> Vec<Violation> {
        let Some(rest) = self.rests().next() else { return Vec::new() };
        let owed = self.deleters().filter(|(callee, handler)| {
            self.life
                .views(rest.view.version, u64::MAX)
                .all(|view| handler.matches(view) && !view.paused)
                && !self.has_finished(*callee, rest.at)
                && !self.is_stuck(*callee)
        });
        owed.map(|(callee, _)| self.broken_by(Rule::Cleanup, callee, "has not succeeded")).collect()
    }

    fn holding_debt(self) -> Option<Violation> {
        let now = self.life.latest();
        let is_wanted = self.operator.holds(now);
        let is_outside = self.operator.handlers.iter().all(|handler| !handler.matches(now));
        let text = if is_wanted && !now.held {
            "it lacks the finalizer"
        } else if is_outside && now.held && self.has_left_for_good() {
            "it keeps the finalizer, though it has left"
        } else {
            return None;
        };
        Some(self.broken(Rule::Finalizer, text))
    }

    /// Whether no delete handler can have a claim on an object that is outside all filters.
    fn has_left_for_good(self) -> bool {
        let matches_any = |view: &View| self.operator.handlers.iter().any(|h| h.matches(view));
        let inside = self.life.views(0, u64::MAX).filter(|view| matches_any(view)).last();
        let is_outside = |call: &Call| inside.is_none_or(|view| view.version < call.view().version);
        // A paused object keeps the finalizer, and only its owner then knows that it is free.
        let was_paused = self.life.views(0, u64::MAX).any(|view| view.paused);
        let is_known = |call: &Call| call.term == self.term() || !was_paused;
        let has_run = |callee| {
            let last = self.life.calls_of(callee).next_back();
            last.is_some_and(|call| call.succeeded() && is_outside(call) && is_known(call))
        };
        let leaves = self.callees().filter(|(_, handler)| handler.style == Style::Leave);
        let mut leaves = leaves.map(|(callee, _)| callee).peekable();
        match leaves.peek() {
            Some(_) => leaves.all(has_run),
            None => self.deleters().all(|(_, handler)| handler.releases_on_leave),
        }
    }
}
