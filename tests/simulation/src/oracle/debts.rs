//! The calls that are owed right now. A handler that has met a standing trouble owes none.

use hearken_engine::EventType;

use super::{Case, Rule, Violation, cases};
use crate::{
    Filter, Operator, Style,
    journal::{Call, Moment, Origin},
    operator::{Callee, TIMER_INTERVAL},
    widget::Essence,
    world::World,
};

pub(crate) struct Debt {
    pub(crate) violation: Violation,
    /// The process that should pay it.
    pub(crate) owner: Option<usize>,
    /// Whether a call is under way that it has to wait for.
    pub(crate) is_being_worked_on: bool,
}

pub(crate) fn debts(operator: &Operator, world: &World) -> Vec<Debt> {
    let mut debts = Vec::new();
    for case in cases(operator, world).filter(|case| !case.is_behind_predecessor()) {
        let owed = case.callees().filter_map(|(callee, _)| case.debt(callee));
        debts.extend(owed.chain(case.finalizer_debts()).map(|violation| {
            // A successor waits for its predecessor, and one worker serves all objects.
            let is_ahead =
                |other: &Case<'_>| operator.is_narrow || other.life.name == case.life.name;
            let is_being_worked_on = cases(operator, world).filter(is_ahead).any(Case::is_busy);
            Debt { violation, owner: case.owner().map(|term| term.process), is_being_worked_on }
        }));
    }
    debts
}

type Owed = Option<(Rule, &'static str)>;

impl Case<'_> {
    fn debt(self, callee: Callee) -> Option<Violation> {
        let (handler, now) = (self.handler(callee), self.life.latest());
        let is_active = self.life.gone.is_none() && !now.paused;
        let is_living = is_active && !self.is_dying(now);
        let applies = is_living && handler.matches(now);
        let (rule, text) = match handler.style {
            Style::Daemon => self.owed_daemon(callee, applies),
            Style::RawEvent => self.owed_event(callee),
            Style::Leave if is_living && !applies => self.owed_leave(callee),
            Style::Controller if is_active && handler.matches(now) => self.owed_control(callee),
            _ if !applies => None,
            Style::Create => {
                self.owes_create(callee).then_some((Rule::Create, "has not succeeded"))
            }
            Style::Update | Style::UpdateSize | Style::Field => self.owed_update(callee),
            Style::Resume => self.owed_resume(callee),
            Style::Reconcile => self.owed_reconcile(callee),
            Style::Timer => self.owed_tick(callee),
            Style::Leave | Style::Controller | Style::Delete => None,
        }?;
        let is_excused = self.standing_trouble(callee).is_some() || self.may_be_stuck(callee);
        (!is_excused).then(|| self.broken_by(rule, callee, text))
    }

    /// Whether a record that a user brought back may say that this very version has been tried.
    pub(super) fn may_be_stuck(self, callee: Callee) -> bool {
        let handler = self.handler(callee);
        let trouble =
            handler.conduct_of(callee).trouble(self.life.latest(), self.secret().is_some());
        (callee.deletes || handler.style.is_durable())
            && self.life.had_foreign_record()
            && trouble.is_some_and(|trouble| !trouble.recurs())
    }

    fn has_succeeded_since(self, callee: Callee, moment: Moment) -> bool {
        self.known_calls(callee).any(|call| call.succeeded() && call.began > moment)
    }

    fn owes_create(self, callee: Callee) -> bool {
        let left = self.rests().find(|rest| !self.handler(callee).matches(&rest.view));
        let is_restored =
            self.life.origin == Origin::Restored && self.life.calls_of(callee).next().is_none();
        // A record that was put back says for itself what has been done.
        let resumes = left.map_or(is_restored, |rest| self.life.was_undone_after(rest.at));
        !resumes && !self.has_succeeded_since(callee, left.map(|rest| rest.at).unwrap_or_default())
    }

    /// Whether update handlers may be waiting for a create handler.
    pub(super) fn is_creating(self) -> bool {
        let mut creates = self.callees().filter(|(_, handler)| handler.style == Style::Create);
        creates.any(|(callee, handler)| {
            handler.matches(self.life.latest())
                && (self.owes_create(callee)
                    || self.standing_trouble(callee).is_some()
                    || self.may_be_stuck(callee))
        })
    }

    fn owed_update(self, callee: Callee) -> Owed {
        let handler = self.handler(callee);
        if handler.style != Style::Field && self.is_creating() {
            return None;
        }
        let is_current = self.baselines(callee)?.contains(&handler.followed(self.life.latest()));
        (!is_current).then_some((Rule::Update, "has not finished on the final value"))
    }

    /// Every value that the handler may fairly be thought to have finished on. Edits merge, so
    /// there may be several. `None` if it may be any.
    fn baselines(self, callee: Callee) -> Option<Vec<Essence>> {
        let handler = self.handler(callee);
        let is_field = handler.style == Style::Field;
        let rest = self.rests().find(|rest| is_field || !rest.creating);
        let is_known = |call: &&Call| {
            call.ended.is_some() && (call.term == self.term() || self.is_recorded(call))
        };
        let anchor = self.known_calls(callee).rfind(is_known);
        let is_after = |moment| anchor.is_none_or(|call| call.began < moment);

        // The last time that the handler's standing is certain, and the version then.
        let mut baselines = Vec::new();
        let (since, version) = match (rest.filter(|rest| is_after(rest.at)), anchor) {
            (Some(rest), _) => {
                let is_matched = handler.matches(&rest.view);
                let was_settled = anchor.is_none_or(|call| {
                    let mut since = self.life.views(call.view().version, rest.view.version);
                    call.succeeded() || since.any(|view| view.essence != rest.view.essence)
                });
                // Outside its filter, an update handler keeps up and a field handler forgets.
                let is_up_to_date = if is_matched { was_settled } else { !is_field };
                if is_up_to_date {
                    baselines.push(handler.followed(&rest.view));
                }
                (rest.at, rest.view.version)
            }
            (None, Some(call)) => (call.began, call.view().version),
            (None, None) if self.life.origin == Origin::Restored => return None,
            (None, None) if is_field => (Moment::default(), 0),
            (None, None) => {
                // It starts from whichever version the operator saw first.
                let mut stored = self.life.versions.iter().skip(1).filter(|v| v.changes_record);
                let first = stored.next().map_or(u64::MAX, |version| version.view.version);
                baselines.extend(self.life.views(0, first).map(|view| handler.followed(view)));
                (Moment::default(), 0)
            }
        };
        let is_covering = |call: &Call| self.style(call) == Style::Create && !is_field;
        let later = self.life.calls.iter().filter(|call| call.began >= since);
        let finished =
            later.filter(|call| (call.callee == callee && call.succeeded()) || is_covering(call));
        baselines.extend(finished.map(|call| handler.followed(call.view())));

        // It starts from wherever a create handler stops matching that never succeeded.
        let creates = self.callees().filter(|(_, other)| other.style == Style::Create && !is_field);
        for (_, create) in creates.filter(|(create, _)| !self.has_succeeded_since(*create, since)) {
            let views = self.life.views(version, u64::MAX).skip_while(|view| !create.matches(view));
            let outside = views.filter(|view| !create.matches(view) && anchor.is_none());
            baselines.extend(outside.map(|view| handler.followed(view)));
        }

        let is_stored = handler.filter == Filter::SizeTwo && handler.style == Style::UpdateSize;
        let is_remembered =
            self.has_one_owner_since(since) || (is_stored && !self.operator.observes);
        for view in
            self.life.views(version, u64::MAX).filter(|view| !is_field && !handler.matches(view))
        {
            if self.operator.is_blind_to(view) || !is_remembered {
                return None;
            }
            baselines.push(handler.followed(view));
        }
        Some(baselines)
    }

    fn owed_leave(self, callee: Callee) -> Owed {
        let matched = self.rests().find(|rest| self.handler(callee).matches(&rest.view))?;
        // Only a finalizer keeps an object in sight that leaves while nobody watches.
        let is_unseen = self.operator.is_blind_to(self.life.latest())
            && !matched.view.held
            && !self.has_one_owner_since(matched.at);
        let is_paid =
            self.has_succeeded_since(callee, matched.at) || self.was_let_go(callee, matched.at);
        (!is_paid && !is_unseen && !self.life.was_undone_after(matched.at))
            .then_some((Rule::Leave, "has not succeeded"))
    }

    fn owed_resume(self, callee: Callee) -> Owed {
        let began = self.owner()?.began;
        let rest = self.rests().find(|rest| rest.at < began).filter(|rest| !rest.creating)?;
        let mut since = self.life.views(rest.view.version, u64::MAX);
        let is_owed = since.all(|view| self.handler(callee).matches(view) && view.record.is_some())
            && !self.life.had_foreign_record()
            && !self.has_succeeded_since(callee, began)
            && !self.came_to_be_new(rest.view.version, began);
        is_owed.then_some((Rule::Resume, "has not succeeded"))
    }

    /// Whether its first create came to be owed between the two, so that it was not handled before.
    fn came_to_be_new(self, version: u64, until: Moment) -> bool {
        let creates = || self.callees().filter(|(_, handler)| handler.style == Style::Create);
        let mut between =
            self.life.versions.iter().filter(|it| it.view.version > version && it.at < until);
        let is_done =
            |call: &Call| call.succeeded() && call.began < until && self.is_recorded(call);
        between.any(|it| creates().any(|(_, create)| create.matches(&it.view)))
            && !creates().any(|(create, _)| self.life.calls_of(create).any(is_done))
    }

    fn owed_reconcile(self, callee: Callee) -> Owed {
        let size = self.life.latest().essence.size;
        let last = self.known_calls(callee).next_back();
        let Some(last) = last.filter(|call| call.succeeded()) else {
            return Some((Rule::Reconcile, "has not succeeded"));
        };
        if let Some(unseen) = self.unseen_by(last) {
            return Some((Rule::Reconcile, unseen));
        }
        if last.step.is_some_and(|step| step != size) {
            return Some((Rule::Reconcile, "ended on a step's outdated result"));
        }
        (self.handler(callee).has_children && !self.has_all_children(last))
            .then_some((Rule::Children, "has the wrong children"))
    }

    fn owed_control(self, callee: Callee) -> Owed {
        let now = self.life.latest();
        let is_wrong = now.held_by_controller == now.terminating;
        let last = self.known_calls(callee).next_back().filter(|call| call.succeeded());
        let is_behind = !now.terminating && last.is_none_or(|call| self.unseen_by(call).is_some());
        (is_wrong || is_behind).then_some((Rule::Reconcile, "has not seen the final object"))
    }

    fn owed_tick(self, callee: Callee) -> Owed {
        let last = self.known_calls(callee).rfind(|call| call.succeeded());
        let age_ms = |call: &Call| self.world.ms() - call.began.ms;
        let is_ticking = last.is_some_and(|call| {
            call.view().essence.size == self.life.latest().essence.size
                && (self.is_busy() || age_ms(call) < 2 * TIMER_INTERVAL.as_millis() as u64)
        });
        (!is_ticking).then_some((Rule::Recurring, "does not tick"))
    }

    fn owed_daemon(self, callee: Callee, applies: bool) -> Owed {
        let running = self.life.calls_of(callee).find(|call| call.ended.is_none());
        let text = match running {
            None if applies => "is not running",
            Some(_) if !applies => "is still running",
            Some(call) if call.step != Some(self.life.latest().essence.size) => {
                "has not seen the final object"
            }
            _ => return None,
        };
        Some((Rule::Recurring, text))
    }

    fn owed_event(self, callee: Callee) -> Owed {
        let (now, last) = (self.life.latest(), self.known_calls(callee).next_back());
        if now.paused || !self.handler(callee).matches(now) || self.may_have_panicked() {
            return None;
        }
        let is_heard = match self.life.gone {
            None => last.is_some_and(|call| {
                self.news_for(callee).all(|(_, view)| view.version <= call.view().version)
            }),
            // What is created and deleted unseen makes no event.
            Some(_) => {
                let is_plain = |call: &Call| {
                    let mut since = self.life.views(call.view().version, u64::MAX);
                    since.all(|view| !view.paused && self.handler(callee).matches(view))
                };
                last.is_none_or(|call| {
                    call.given.event == Some(EventType::Deleted) || !is_plain(call)
                })
            }
        };
        (!is_heard).then_some((Rule::RawEvent, "has not heard the latest"))
    }
}
