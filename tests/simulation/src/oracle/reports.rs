//! What the operator must say, and must have written, once it is at rest.

use std::collections::BTreeMap;

use super::{Case, Rule, Violation, WRITE_MS, cases};
use crate::{
    Fault, Kind, Operator, Style, Trouble, journal::Origin, operator::Callee, world::World,
};

/// States that last only as long as their cause, which is over by the time of a rest.
const PASSING: [&str; 3] = ["write_failing", "blocked", "slowed"];

/// `hearken_object_states`, summed over the replicas, without `ok`.
pub(crate) struct States(BTreeMap<String, usize>);

impl States {
    pub(crate) fn of(pages: impl IntoIterator<Item = String>) -> Self {
        let mut counts = BTreeMap::new();
        for page in pages {
            let series = page.lines().filter_map(|line| {
                let (_, rest) =
                    line.strip_prefix("hearken_object_states{")?.split_once("state=\"")?;
                Some((
                    rest.split_once('"')?.0,
                    rest.rsplit_once(' ')?.1.parse::<f64>().ok()? as usize,
                ))
            });
            for (state, count) in series.filter(|(state, count)| *state != "ok" && *count > 0) {
                *counts.entry(state.to_owned()).or_default() += count;
            }
        }
        Self(counts)
    }

    fn count(&self, state: &str) -> usize {
        self.0.get(state).copied().unwrap_or(0)
    }

    /// Whether the operator says that some work is held up.
    pub(crate) fn explain_a_delay(&self, world: &World) -> bool {
        let has_faults = world
            .journal
            .faults_between(world.ms().saturating_sub(5000), u64::MAX)
            .next()
            .is_some();
        PASSING.iter().any(|state| self.count(state) > 0)
            || (has_faults && self.count("failing") > 0)
    }

    /// Work that the operator still reports as held up.
    pub(crate) fn obstacle(&self, operator: &Operator, world: &World) -> Option<Violation> {
        let allowed =
            |state| cases(operator, world).filter(|case| case.states().contains(state)).count();
        let state =
            PASSING.iter().chain(&["failing"]).find(|state| self.count(state) > allowed(*state));
        state
            .map(|state| Rule::Report.broken(format!("{} objects stay {state}", self.count(state))))
    }
}

pub(crate) fn check_rest(operator: &Operator, world: &World, states: &States) -> Vec<Violation> {
    let mut violations = Vec::new();
    let expected = Vec::from_iter(cases(operator, world).map(Case::states));
    let mut counted = states.0.clone();
    if !can_assign(&expected, &mut counted) {
        violations.push(Rule::Report.broken(format!(
            "the states are {:?}, for objects that may be {expected:?}",
            states.0
        )));
    }
    for case in cases(operator, world).filter(|case| case.life.gone.is_none()) {
        violations
            .extend(case.missing_events().chain(case.wrong_status()).chain(case.unmarked_copy()));
    }
    violations
}

/// Whether each object can be given one of its states, so that the counts come out.
fn can_assign(objects: &[Vec<&str>], counts: &mut BTreeMap<String, usize>) -> bool {
    let Some((states, others)) = objects.split_first() else {
        return counts.values().all(|count| *count == 0);
    };
    states.iter().any(|state| match counts.get_mut(*state).filter(|count| **count > 0) {
        Some(count) => {
            *count -= 1;
            let fits = can_assign(others, counts);
            counts.entry((*state).to_owned()).and_modify(|count| *count += 1);
            fits
        }
        None => *state == "ok" && can_assign(others, counts),
    })
}

/// The owner and name of each object that certainly waits for something.
pub(crate) fn troubled(operator: &Operator, world: &World) -> Vec<(usize, String)> {
    let waiting = cases(operator, world)
        .filter(|case| case.life.gone.is_none() && !case.states().contains(&"ok"));
    waiting.filter_map(|case| Some((case.owner()?.process, case.life.name.clone()))).collect()
}

impl Case<'_> {
    /// The handlers that apply, with their standing troubles.
    fn troubles(self) -> impl Iterator<Item = (Callee, Trouble)> {
        let now = self.life.latest();
        let living = self.callees().filter(move |(_, handler)| {
            self.life.gone.is_none()
                && !self.is_dying(now)
                && handler.matches(now) != (handler.style == Style::Leave)
        });
        let deleting = self.deleters().filter(move |_| self.life.gone.is_none() == now.held);
        let troubles = living
            .chain(deleting)
            .filter_map(move |(callee, _)| Some((callee, self.standing_trouble(callee)?)));
        troubles.filter(move |(callee, _)| !self.was_let_go(*callee, Default::default()))
    }

    /// Whether the object has stayed on one side of a handler's filter since its last call.
    fn is_steady(self, callee: Callee) -> bool {
        let (handler, last) = (self.handler(callee), self.life.calls_of(callee).next_back());
        let mut since = self.life.views(last.map_or(0, |call| call.view().version), u64::MAX);
        since.all(|view| handler.matches(view) == handler.matches(self.life.latest()))
    }

    /// Whether an earlier object of this name, which no finalizer held, still has a call to come.
    pub(super) fn is_behind_predecessor(self) -> bool {
        let earlier =
            cases(self.operator, self.world).take_while(|other| other.life.uid != self.life.uid);
        let mut namesakes = earlier.filter(|other| other.life.name == self.life.name);
        namesakes.any(|other| other.troubles().any(|(_, trouble)| trouble.state() != "gave_up"))
    }

    /// The states that the object may fairly be counted in. `ok` stands for not at all, too.
    fn states(self) -> Vec<&'static str> {
        let now = self.life.latest();
        if self.is_behind_predecessor() {
            return vec!["blocked", "ok"];
        }
        let handlers = &self.operator.handlers;
        let is_inside = handlers.iter().any(|handler| handler.matches(now));
        let mut states = Vec::from_iter(self.troubles().map(|(_, trouble)| trouble.state()));
        if now.paused {
            states = vec!["paused"];
        }
        let has_left = now.held
            && !now.terminating
            && !self.deleters().any(|(_, handler)| handler.matches(now));
        // Outside all filters, a paused object may have been forgotten.
        let is_counted = match has_left && !is_inside {
            true => !now.paused || self.life.origin == Origin::New,
            false => !states.is_empty() && (is_inside || !now.paused),
        };
        let is_certain = self.life.gone.is_none()
            && !self.is_undiscovered()
            && !self.life.had_foreign_record()
            && self.troubles().all(|(callee, _)| self.is_steady(callee))
            && is_counted;
        states.extend(has_left.then_some("left"));
        if self.life.had_foreign_record() {
            states.extend(["gave_up", "waiting"]);
        }
        states.extend((!is_certain).then_some("ok"));
        states
    }

    /// Events are posted once and not retried, so they are owed only in a run without mishaps.
    fn missing_events(self) -> impl Iterator<Item = Violation> {
        let journal = &self.world.journal;
        let is_calm = journal.terms.iter().all(|term| term.ended.is_none())
            && journal.faults_between(0, u64::MAX).all(|fault| matches!(fault, Fault::Delay(_)))
            && !self.life.latest().paused;
        let reasons = self.troubles().filter_map(|(_, trouble)| match trouble.state() {
            "failing" => Some("HandlerFailed"),
            "gave_up" => Some("HandlerGaveUp"),
            "slowed" => Some("Slowed"),
            _ => None,
        });
        let reasons = reasons.chain((self.states() == ["left"]).then_some("FinalizerKept"));
        let posted = Vec::from_iter(
            self.world
                .server
                .all(Kind::Event)
                .filter(|(_, event)| event["regarding"]["uid"] == self.life.uid),
        );
        // Past this burst, an object's Events are limited.
        let is_owed = is_calm && posted.len() < 25;
        let missing = reasons.filter(move |reason| {
            is_owed && !posted.iter().any(|(_, event)| event["reason"] == *reason)
        });
        missing
            .map(move |reason| self.broken(Rule::Report, format_args!("it has no Event {reason}")))
    }

    /// A handler's field in the status is what its last successful call gave, and nothing more.
    fn wrong_status(self) -> impl Iterator<Item = Violation> {
        let now = self.life.latest();
        let writers =
            self.callees().filter(move |(_, handler)| handler.writes_status && !self.is_dying(now));
        writers.filter_map(move |(callee, _)| {
            let last = self.life.calls_of(callee).rfind(|call| call.succeeded())?;
            let found = now.results.get(&callee.handler).map_or(&[][..], Vec::as_slice);
            let was_refused = self
                .world
                .journal
                .faults_between(last.began.ms, u64::MAX)
                .any(|f| f == Fault::Refusals);
            let is_written = last.term == self.term()
                && !was_refused
                && last.ended.is_some_and(|(ended, _)| ended.ms + WRITE_MS < self.world.ms());
            let is_wrong = found.len() > 1 || (is_written && found != [last.view().essence.size]);
            is_wrong.then(|| {
                self.broken_by(Rule::Status, callee, format_args!("has the status {found:?}"))
            })
        })
    }

    /// A copy's first create is told what it is, and so are its retries.
    fn unmarked_copy(self) -> Option<Violation> {
        let mut creates = self.life.calls.iter().filter(|call| self.style(call) == Style::Create);
        let unmarked = creates.find(|call| {
            !call.given.is_copy
                && self
                    .life
                    .views(0, call.view().version)
                    .all(|view| self.handler(call.callee).matches(view))
        })?;
        (self.life.origin == Origin::Copy && !self.operator.observes)
            .then(|| self.broken_by(Rule::Arguments, unmarked.callee, "was not told of a copy"))
    }
}
