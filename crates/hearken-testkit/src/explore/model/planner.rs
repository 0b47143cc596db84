//! From an undisturbed run to the plans that are worth trying.

use std::{collections::BTreeSet, ops::RangeInclusive};

use http::Method;

use super::{
    journal::{Effect, Journal, Record, Step, Write},
    key::Kind,
    plan::{Aim, Disturbance, Moment, Plan},
    reference::Reference,
    state::Names,
};

/// The plans that both runs suggest, step by step. A write that only one has is a matter of luck.
pub(crate) fn plans(reference: &Reference) -> Vec<Plan> {
    let [mut plans, others] = reference.runs.each_ref().map(|run| {
        let planner = Planner { run, journal: &run.journal, names: &reference.names };
        Vec::from_iter((0..=run.round).flat_map(|step| planner.plans(step)))
    });
    plans.retain(|plan| others.iter().any(|other| other.id == plan.id));
    plans
}

struct Planner<'a> {
    run: &'a Record,
    journal: &'a Journal,
    names: &'a Names,
}

impl Planner<'_> {
    fn plans(&self, step: Step) -> Vec<Plan> {
        let mut plans = self.crashes(step);
        if let Some(cause) = self.journal.cause(step).filter(|cause| cause.effect().is_some()) {
            plans.extend(self.stale_views(cause));
            plans.extend(self.absences(cause));
        }
        plans
    }

    /// The cluster is the same after one write as before the next, but the world outside may not be.
    fn crashes(&self, step: Step) -> Vec<Plan> {
        let (home, mut plans) = (&self.journal.home, Vec::new());
        for (index, write) in self.journal.reactions(step).enumerate() {
            let key = write.target.key.portable(home);
            let key = if self.names.is_generated(&key) { key.named("") } else { key };
            let (method, subresource) = (write.method.clone(), write.target.subresource.clone());
            let mut aim = Aim { step, method, key, subresource, earlier: 0 };
            let earlier = self.journal.reactions(step).take(index);
            aim.earlier = earlier.filter(|it| aim.matches(&it.method, &it.target, home)).count();

            let (write, when) = (self.describe(write), self.during(&(step..=step)));
            for (moment, how) in [
                (Moment::Before, format!("just before it could {write}")),
                (Moment::After, format!("after its request to {write}, with the reply lost")),
            ] {
                let sentence = format!("During {when}, the operator was killed {how}.");
                plans.push(Plan::new(Disturbance::Crash(aim.clone(), moment), sentence));
            }
        }
        plans
    }

    fn stale_views(&self, cause: &Write) -> Vec<Plan> {
        let (step, mut plans) = (cause.step, Vec::new());
        let writes = self.journal.writes.iter().filter(|write| write.step == step);
        let changed = writes.flat_map(|write| &write.changes).map(|it| &it.object.key.kind);
        let mut changed: BTreeSet<&Kind> = changed.collect();
        let reacted = self.journal.reactions(step).next().is_some();
        changed.retain(|kind| reacted || **kind == cause.key().kind);

        for kind in changed.into_iter().filter(|kind| self.run.watched.contains(kind)) {
            // The next step wakes the operator, while its cache still lacks this one.
            let steps = step..=self.run.round.min(step + 1);
            let sentence =
                format!("During {}, the watch of {kind} was held back.", self.during(&steps));
            plans.push(Plan::new(Disturbance::Held(kind.clone(), steps), sentence));

            // It then lacks the operator's own reaction to this step, or the next edit as well.
            let next = self.next_write(cause).filter(|_| *kind == cause.key().kind);
            for last in reacted.then_some(step).into_iter().chain(next) {
                let [then, now] = [step, last].map(|step| self.during(&(step..=step)));
                let sentence = format!(
                    "After {now}, the operator restarted, and first saw {kind} as they were at the \
                     start of {then}."
                );
                plans.push(Plan::new(Disturbance::Older(kind.clone(), step..=last), sentence));
            }
        }
        plans
    }

    fn absences(&self, cause: &Write) -> Vec<Plan> {
        let (step, deletes) = (cause.step, cause.method == Method::DELETE);
        let merges = match cause.effect() {
            // A creation merged with an edit is another creation, which may rightly end otherwise.
            Some(Effect::Created) => false,
            // While a finalizer holds an object, nobody can make a namesake.
            effect => !deletes || effect == Some(Effect::Deleted),
        };
        let merged = self.next_write(cause).filter(|_| merges).map(|next| step..=next);
        let mut plans = Vec::new();
        for steps in [step..=step].into_iter().chain(merged) {
            let when = self.during(&steps);
            // One edit looks the same in a list as in a watch. A deletion does not.
            if self.run.watched.contains(&cause.key().kind) && (deletes || *steps.end() > step) {
                let sentence =
                    format!("The operator heard nothing of {when}, and then had to list again.");
                plans.push(Plan::new(Disturbance::CutOff(steps.clone()), sentence));
            }
            let sentence = format!("The operator was down during {when}.");
            plans.push(Plan::new(Disturbance::Down(steps), sentence));
        }
        plans
    }

    /// The next step that changes the same object, or makes a namesake.
    fn next_write(&self, cause: &Write) -> Option<Step> {
        let later = (cause.step + 1..=self.journal.step).filter_map(|it| self.journal.cause(it));
        let mut same = later.filter(|next| next.effect().is_some() && next.key() == cause.key());
        same.next().map(|next| next.step)
    }

    fn during(&self, steps: &RangeInclusive<Step>) -> String {
        let name = |step: &Step| match self.journal.cause(*step) {
            Some(cause) => format!("step {step} ({})", self.describe(cause)),
            None => "its start".to_owned(),
        };
        match steps.start() == steps.end() {
            true => name(steps.start()),
            false => format!("{} to {}", name(steps.start()), name(steps.end())),
        }
    }

    fn describe(&self, write: &Write) -> String {
        let key = match &write.changes[..] {
            [change] => self.names.pattern(&change.object, &self.journal.home),
            _ => write.target.key.portable(&self.journal.home),
        };
        format!("{} {key}", write.verb())
    }
}
