//! What must hold of every call that was ever made.

use hearken_engine::EventType;

use super::{Case, ECHO_MS, RECOVERY_MS, Rule, Violation, WRITE_MS, applies, cases, edits};
use crate::{
    Child, Fault, Operator, Style, inputs,
    journal::{Author, Call, Edit, Life, Moment, Origin, Outcome},
    widget::{View, secret_key},
    world::World,
};

type Wrong = Option<(Rule, &'static str)>;

pub(crate) fn review(operator: &Operator, world: &World) -> Vec<Violation> {
    let mut violations =
        Vec::from_iter(edits::wrong(operator, world).chain(applies::needless(world)));
    for case in cases(operator, world) {
        violations.extend(case.lost_cleanups().chain(case.erased_status()));
        for (position, call) in case.life.calls.iter().enumerate() {
            let earlier = &case.life.calls[..position];
            let previous = earlier.iter().rfind(|other| other.callee == call.callee);
            let wrongs = [
                case.overlap(call),
                case.misfit(call, earlier),
                case.shared_key(call),
                previous.and_then(|previous| case.repeat(previous, call)),
                previous.and_then(|previous| case.key(previous, call)),
                previous.and_then(|previous| case.old(previous, call)),
                previous.and_then(|previous| case.repeated_step(previous, call)),
            ];
            violations.extend(wrongs.into_iter().flatten().map(|(rule, text)| {
                case.broken_by(rule, call.callee, format_args!("at {} ms {text}", call.began.ms))
            }));
        }
    }
    // One mistake tends to show in many calls.
    violations.sort_by_key(|violation| violation.rule);
    violations.dedup_by_key(|violation| violation.rule);
    violations
}

impl<'a> Case<'a> {
    fn overlap(self, call: &Call) -> Wrong {
        let namesakes = self.world.journal.lives.iter().filter(|life| life.name == self.life.name);
        let mut running = namesakes.flat_map(|life| &life.calls).filter(|other| {
            other.began < call.began && other.ended.is_none_or(|(ended, _)| call.began < ended)
        });
        let clashes = |other: &Call| match (self.style(other), self.style(call)) {
            (Style::Daemon, Style::Daemon) => other.callee == call.callee,
            (Style::Daemon, style) => style == Style::Delete,
            (_, style) => style != Style::Daemon,
        };
        let text = if call.term.is_none() {
            "ran in a process that did not own the object"
        } else if running.any(clashes) {
            "began while another call ran"
        } else {
            return None;
        };
        Some((Rule::Overlap, text))
    }

    fn misfit(self, call: &Call, earlier: &[Call]) -> Wrong {
        let (handler, view, style) = (self.handler(call.callee), call.view(), self.style(call));
        let ever = |test: &dyn Fn(&View) -> bool| self.life.views(0, view.version).any(test);
        let is_cycle = |call: &Call| !matches!(self.style(call), Style::RawEvent | Style::Daemon);
        let is_gone = self.life.gone.is_some_and(|(at, _)| at < call.began);
        // With no record, a finalizer that came with a copy cannot be told from the operator's own.
        let came_marked = self.life.origin == Origin::Restored
            || (self.life.origin == Origin::New && self.life.versions[0].view.held);
        let needs_finalizer = self.operator.holds(view);
        let text = match style {
            _ if view.paused => "was called for a paused object",
            Style::Delete | Style::Leave
                if !ever(&|view| handler.matches(view)) && !came_marked =>
            {
                "was called for an object that never matched"
            }
            Style::Delete if !view.terminating && !is_gone => "was called for a living object",
            Style::Leave if handler.matches(view) => "was called for an object that matches",
            Style::Delete | Style::Leave => return None,
            _ if !handler.matches(view) => "was called for an object that does not match",
            Style::RawEvent => return self.first_event(call, earlier),
            _ if self.is_dying(view) && style != Style::Controller => {
                "was called for a terminating object"
            }
            _ if needs_finalizer && !view.held && !view.terminating => {
                "was called before the finalizer was on"
            }
            _ if is_cycle(call)
                && earlier.iter().any(|c| is_cycle(c) && c.view().version > view.version) =>
            {
                "was given an older version than an earlier call"
            }
            Style::Create if call.given.is_copy && self.life.origin == Origin::New => {
                "was told of a copy that is none"
            }
            _ => return None,
        };
        Some((Rule::Arguments, text))
    }

    /// An object that has not changed since before a term began must be `Listed` in it.
    fn first_event(self, call: &Call, earlier: &[Call]) -> Wrong {
        let began = self.world.journal.terms[call.term?].began;
        let is_first =
            !earlier.iter().any(|other| (other.callee, other.term) == (call.callee, call.term));
        let is_unchanged = self
            .life
            .rests
            .iter()
            .any(|rest| rest.at < began && rest.view.version == call.view().version)
            && self.life.gone.is_none_or(|(at, _)| at > call.began)
            && self
                .life
                .versions
                .iter()
                .all(|v| v.at > call.began || v.view.version <= call.view().version);
        (is_first
            && is_unchanged
            && !self.may_have_panicked()
            && call.given.event != Some(EventType::Listed))
        .then_some((Rule::RawEvent, "did not begin with Listed"))
    }

    fn between(self, previous: &Call, call: &Call) -> impl Iterator<Item = &'a View> + use<'a> {
        self.life.views(previous.view().version, call.view().version)
    }

    /// Whether the engine may not know how `previous` ended, when it makes `call`.
    fn may_have_forgotten(self, previous: &Call, call: &Call) -> bool {
        let journal = &self.world.journal;
        let faults = || journal.faults_between(previous.began.ms, call.began.ms);
        // A call whose edits are refused has failed.
        if faults().any(|fault| fault == Fault::Refusals) {
            return true;
        }
        if previous.term == call.term {
            return false;
        }
        // A clean stop stores its results, unless it cannot reach the server.
        let was_cut_short = previous.term.is_none_or(|term| journal.terms[term].crashed)
            || previous.outcome() == Some(Outcome::Cancelled)
            || journal
                .faults_between(previous.began.ms.saturating_sub(RECOVERY_MS), call.began.ms)
                .next()
                .is_some();
        self.operator.observes
            || !self.style(call).is_durable()
            || self.life.was_undone_after(previous.began)
            || (was_cut_short && !self.is_recorded(previous))
    }

    /// Whether both calls are for the same work, as far as the object's history tells.
    fn is_same_work(self, previous: &Call, call: &Call) -> bool {
        let handler = self.handler(call.callee);
        let mut between = self.between(previous, call);
        match self.style(call) {
            Style::Create | Style::Resume => between.all(|view| handler.matches(view)),
            Style::Leave => between.all(|view| !handler.matches(view)),
            Style::Delete => true,
            style if style.follows_changes() => between.all(|view| {
                handler.matches(view) && handler.followed(view) == handler.followed(call.view())
            }),
            _ => false,
        }
    }

    fn repeat(self, previous: &Call, call: &Call) -> Wrong {
        if !previous.succeeded() || self.may_have_forgotten(previous, call) {
            return None;
        }
        let goes_round = self.may_be_outdated(previous)
            && !matches!(self.style(call), Style::Create | Style::Delete | Style::Leave);
        let is_needless = match self.style(call) {
            Style::Reconcile => !self.may_be_woken(previous, call),
            _ => self.is_same_work(previous, call),
        };
        (is_needless && !goes_round).then_some((Rule::Repeat, "repeated a call that had succeeded"))
    }

    /// Whether an earlier call of the same cycle may have run the step, on an earlier version. The
    /// cycle then goes round again, even if the result was kept in memory only and has been lost.
    fn may_be_outdated(self, call: &Call) -> bool {
        let handler = self.handler(call.callee);
        let before = self.life.calls_of(call.callee).rfind(|other| other.began < call.began);
        let is_resumed = before.is_some_and(|other| !other.succeeded());
        handler.has_step && (!call.ran_step || (handler.reads_secret && is_resumed))
    }

    fn may_be_woken(self, previous: &Call, call: &Call) -> bool {
        let (journal, handler) = (&self.world.journal, self.handler(call.callee));
        let is_between = |at: &Moment| at.ms + ECHO_MS >= previous.began.ms && *at < call.began;
        let has_relations = (handler.reads_secret && !handler.tracks_secret) || handler.has_channel;
        let controlled = self
            .between(previous, call)
            .any(|view| view.held_by_controller != call.view().held_by_controller);
        controlled
            || self
                .news_for(call.callee)
                .any(|(at, view)| view.version > previous.view().version && at < call.began)
            || journal
                .edits
                .iter()
                .any(|edit| is_between(&edit.at) && self.concerns(previous, edit))
            || (has_relations && journal.wake_ups.iter().any(is_between))
            || journal
                .faults_between(previous.began.ms.saturating_sub(RECOVERY_MS), call.began.ms)
                .next()
                .is_some()
    }

    /// A reconciler is woken neither by its own writes, nor by what it does not own and has not read.
    fn concerns(self, call: &Call, edit: &Edit) -> bool {
        let (handler, key) = (self.handler(call.callee), &edit.change.key);
        let is_child = Child::at(key).is_some_and(|(owner, _)| owner == self.life.name);
        let has_read = |call: &Call| {
            let secret = call.view().essence.secret;
            (handler.tracks_secret && *key == secret_key(secret))
                || (handler.reads_inputs && inputs::are_changed_by(edit, secret))
        };
        // Only a success ends what earlier calls depend on, and it prunes first.
        let calls = || self.life.calls_of(call.callee).filter(|other| other.began <= call.began);
        let is_done = |other: &&Call| {
            other.succeeded() && other.ended.is_some_and(|(at, _)| at.ms + WRITE_MS < edit.at.ms)
        };
        let since = calls().rfind(is_done).map(|other| other.began).unwrap_or_default();
        (handler.has_children && is_child && edit.by != Author::Process(call.process))
            || calls().filter(|other| other.began >= since).any(has_read)
    }

    fn repeated_step(self, previous: &Call, call: &Call) -> Wrong {
        let is_unfinished =
            !previous.succeeded() && !self.was_let_go(call.callee, Moment::default());
        // A cleanup goes on without its state, if the server refuses that.
        let mut faults = self.world.journal.faults_between(previous.began.ms, call.began.ms);
        let was_refused = call.callee.deletes
            && previous.term != call.term
            && faults.any(|fault| fault == Fault::Refusals);
        let is_stored = self.style(call).is_durable() && !self.operator.observes && !was_refused;
        let is_repeat = call.ran_step
            && previous.step.is_some()
            && is_unfinished
            && is_stored
            // A result that holds a Secret's value is kept in memory only.
            && (previous.term == call.term || !self.handler(call.callee).reads_secret)
            && self.is_same_work(previous, call)
            && !self.life.was_undone_after(Moment::default());
        is_repeat.then_some((Rule::Repeat, "repeated a step that was stored"))
    }

    fn key(self, previous: &Call, call: &Call) -> Wrong {
        let (before, now, handler) = (previous.view(), call.view(), self.handler(call.callee));
        let is_same = previous.given.key == call.given.key;
        let was_undone = self.life.was_undone_after(Moment::default());
        let should_be_same = match self.style(call) {
            Style::Daemon => true,
            Style::Reconcile => {
                let spec =
                    |view: &View| (view.essence.size, view.essence.secret, view.essence.replicas);
                spec(before) == spec(now)
            }
            style if !style.is_durable() || self.operator.observes || was_undone => return None,
            // It was seen outside the filters, and has come back.
            Style::Create
                if previous.succeeded()
                    && self.life.rests.iter().any(|rest| {
                        (previous.began..call.began).contains(&rest.at)
                            && !handler.matches(&rest.view)
                    }) =>
            {
                false
            }
            _ if previous.succeeded() && !self.may_have_forgotten(previous, call) => false,
            _ if previous.succeeded() && (handler.has_step || self.is_recorded(previous)) => {
                return None;
            }
            _ if self.was_let_go(call.callee, Moment::default()) => return None,
            _ if self.is_same_work(previous, call) => true,
            _ => return None,
        };
        let text =
            if is_same { "has the key of other work" } else { "has a new key for the same work" };
        (is_same != should_be_same).then_some((Rule::Key, text))
    }

    /// No key is shared by two objects, or by two handlers.
    fn shared_key(self, call: &Call) -> Wrong {
        let mut lives =
            self.world.journal.lives.iter().filter(|life| life.origin != Origin::Restored);
        let is_shared = |life: &Life| {
            life.calls.iter().any(|other| {
                other.given.key == call.given.key
                    && (life.uid != self.life.uid || other.callee != call.callee)
            })
        };
        let has_key = self.style(call) != Style::Controller && self.life.origin != Origin::Restored;
        (has_key && lives.any(is_shared)).then_some((Rule::Key, "shares its key with other work"))
    }

    /// `old` is what the handler last finished on.
    fn old(self, previous: &Call, call: &Call) -> Wrong {
        let (handler, old) = (self.handler(call.callee), call.given.old?);
        let is_certain = previous.succeeded()
            && !self.may_be_outdated(previous)
            && !self.may_have_forgotten(previous, call)
            && self.between(previous, call).all(|view| handler.matches(view));
        (is_certain && old != handler.followed(previous.view()))
            .then_some((Rule::Arguments, "was given the wrong old value"))
    }

    fn erased_status(self) -> Option<Violation> {
        let pairs = self.life.versions.iter().zip(&self.life.versions[1..]);
        let mut written =
            pairs.filter(|(_, after)| after.by != Author::User).map(|(b, a)| (&b.view, &a.view));
        let (_, erased) = written.find(|(before, after)| {
            (before.approved && !after.approved)
                || before.results.keys().any(|id| !after.results.contains_key(id))
        })?;
        Some(self.broken(
            Rule::Status,
            format_args!("v{} erased what another had written", erased.version),
        ))
    }
}
