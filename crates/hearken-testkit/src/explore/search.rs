//! A whole exploration: reference runs, then plans, then a control run if one has failed.

use std::{
    io::{self, Write as _},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{StreamExt as _, future::join, stream};
use tokio::time::{Instant, interval_at, sleep};

use super::{
    Report,
    live::{self, Halt, Purpose, RunSpec},
    model::{
        journal::{Journal, Record},
        plan::Plan,
        planner,
        reference::Reference,
    },
    report::{Failure, list},
    settings::Settings,
};
use crate::{
    ControlPlane,
    error::{Error, Result},
};

/// The second reference run starts this much later, so that no clock shows the same second in both.
const STAGGER: Duration = Duration::from_millis(1100);
const PROGRESS_EVERY: Duration = Duration::from_secs(15);
/// How often the quiet period is tripled, if undisturbed runs do not agree.
const SLOWER_TRIES: usize = 2;
/// How many failures are told in full.
const FAILURES_SHOWN: usize = 3;

struct Search<'a> {
    plane: &'a ControlPlane,
    settings: Settings,
    confined: bool,
    began: Instant,
}

/// Why an attempt gave no report.
enum Setback {
    NeedsTheCluster,
    /// Only one of two like runs failed, as when both listen on one port.
    NeedsToRunAlone,
    /// Undisturbed runs differ so. The operator may pause for longer than the quiet period.
    Disagreement(Vec<String>),
    Final(Error),
}

enum Outcome {
    Passed(Plan),
    NotCarriedOut(Plan),
    Failed(Box<Failure>),
    NotTried,
}

pub(super) async fn explore(plane: &ControlPlane, settings: Settings) -> Result<Report> {
    let mut search = Search { plane, settings, confined: true, began: Instant::now() };
    let mut tries = 0..SLOWER_TRIES;
    loop {
        match search.attempt().await {
            Ok(report) => return Ok(report),
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::NeedsTheCluster) => search.confined = false,
            Err(Setback::NeedsToRunAlone) => search.settings.side_by_side = 1,
            Err(Setback::Disagreement(_)) if tries.next().is_some() => search.settings.quiet *= 3,
            Err(Setback::Disagreement(differences)) => {
                return Err(Error::new(format!(
                    "Runs with no disturbance do not agree:\n{}\nMask a field that may differ. If \
                     the operator pauses for longer than {:?}, have the workload wait for it.",
                    list(differences),
                    search.settings.quiet,
                )));
            }
        }
    }
}

impl Search<'_> {
    async fn attempt(&self) -> Result<Report, Setback> {
        let later = async {
            sleep(STAGGER).await;
            self.learn().await
        };
        // Each is left to finish, since a run that is dropped cannot clean up.
        let runs = match join(self.learn(), later).await {
            (Ok(_), Err(Setback::Final(_))) | (Err(Setback::Final(_)), Ok(_))
                if !self.is_alone() =>
            {
                return Err(Setback::NeedsToRunAlone);
            }
            (first, second) => [first?, second?],
        };
        let reference = Reference::learn(runs, &self.settings.masks);
        let reference = Arc::new(reference.map_err(Setback::Disagreement)?);

        self.expect_work(&reference)?;
        let plans = planner::plans(&reference);
        let (planned, masked) = (plans.len(), reference.masked());
        let mut report =
            Report { planned, masked, one_at_a_time: self.is_alone(), ..Report::default() };
        let mut failures = Vec::new();
        for outcome in self.try_all(self.choose(plans)?, &reference).await? {
            match outcome {
                Outcome::Passed(plan) => report.passed.push(plan),
                Outcome::NotCarriedOut(plan) => report.not_carried_out.push(plan),
                Outcome::Failed(failure) => failures.push(failure),
                Outcome::NotTried => {}
            }
        }
        if let Some(failure) = failures.first() {
            self.control(&reference, &failure.journal).await?;
        }
        report.elapsed = self.began.elapsed();
        if failures.is_empty() && !report.passed.is_empty() {
            return Ok(report);
        }
        let test = self.settings.test.as_deref();
        let shown = failures.iter().take(FAILURES_SHOWN).map(|failure| failure.text(test));
        let head = match failures.len() {
            0 => "No plan could be carried out.".to_owned(),
            1 => "A plan failed.".to_owned(),
            count => format!("{count} plans failed."),
        };
        let parts = Vec::from_iter([head + "\n"].into_iter().chain(shown));
        Err(Error::new(format!("{}\n{report}", parts.join("\n"))).into())
    }

    async fn learn(&self) -> Result<Record, Setback> {
        let _slot = self.plane.slots.take(self.is_alone()).await?;
        match self.run(Purpose::Learn, false).await? {
            (_, Some(Halt::Outside(_))) => Err(Setback::NeedsTheCluster),
            (_, Some(Halt::Premature)) => {
                Err(Setback::Disagreement(vec!["the operator wrote again after a pause".into()]))
            }
            (Record { journal, .. }, Some(Halt::Failed(differences))) => {
                Err(Error::new(Failure { plan: None, journal, differences }.text(None)).into())
            }
            (record, _) => Ok(record),
        }
    }

    /// An operator that does nothing would pass every plan.
    fn expect_work(&self, reference: &Reference) -> Result<()> {
        let steps = 1..=reference.runs[0].round;
        let lack = if steps.is_empty() {
            "the workload wrote nothing through the run's client"
        } else if self.settings.checks.is_empty()
            && steps.into_iter().all(|it| reference.reactions(it) == 0)
        {
            "the operator wrote nothing in answer to the workload; have it serve the run's \
             namespace, or add a check of what it does outside the cluster"
        } else {
            return Ok(());
        };
        Err(Error::new(format!("there is nothing to explore: {lack}")))
    }

    /// A reference that was taken too early would make a right operator look wrong. So an
    /// undisturbed run must still agree with it after a long wait.
    async fn control(&self, reference: &Arc<Reference>, failed: &Journal) -> Result<(), Setback> {
        let _slot = self.plane.slots.take(self.is_alone()).await?;
        let wait = failed.busy().max(self.settings.patience);
        let purpose = Purpose::Control(Arc::clone(reference), failed.step, wait);
        match self.run(purpose, false).await? {
            (_, Some(Halt::Failed(differences))) => Err(Setback::Disagreement(differences)),
            _ => Ok(()),
        }
    }

    fn choose(&self, mut plans: Vec<Plan>) -> Result<Vec<Plan>> {
        let Settings { only, skipped, plans: most, time_budget, seed, .. } = &self.settings;
        let all =
            list(plans.iter().map(|plan| format!("{}  {}", plan.id, plan.sentence)).collect());
        plans.retain(|plan| {
            plan.id.starts_with(only) && !skipped.iter().any(|it| plan.id.starts_with(it))
        });
        if plans.is_empty() {
            return Err(Error::new(format!(
                "no plan that is not skipped begins with {only:?}; there are:\n{all}"
            )));
        }
        if most.is_some() || time_budget.is_some() {
            plans.sort_by_cached_key(|plan| plan.rank(*seed));
            plans.truncate(most.unwrap_or(usize::MAX));
        }
        Ok(plans)
    }

    /// Starts no more plans after a failure, or past the budget. The outcomes are in their order.
    async fn try_all(&self, plans: Vec<Plan>, reference: &Arc<Reference>) -> Result<Vec<Outcome>> {
        let (total, began, failed) = (plans.len(), Instant::now(), &AtomicBool::new(false));
        let try_one = |(index, plan): (usize, Plan)| async move {
            let outcome = async {
                let _slot = self.plane.slots.take(self.is_alone()).await?;
                let is_late = self.settings.time_budget.is_some_and(|it| began.elapsed() > it);
                if failed.load(SeqCst) || (is_late && index > 0) {
                    return Ok(Outcome::NotTried);
                }
                let outcome = self.try_plan(plan, reference, total == 1).await;
                failed.fetch_or(matches!(outcome, Err(_) | Ok(Outcome::Failed(_))), SeqCst);
                outcome
            };
            (index, outcome.await)
        };
        let at_once = self.settings.side_by_side.clamp(1, self.plane.slots.count());
        let mut runs =
            stream::iter(plans.into_iter().enumerate()).map(try_one).buffer_unordered(at_once);
        let (mut outcomes, mut clock) =
            (Vec::new(), interval_at(began + PROGRESS_EVERY, PROGRESS_EVERY));
        loop {
            tokio::select! {
                outcome = runs.next() => match outcome {
                    Some(outcome) => outcomes.push(outcome),
                    None => break,
                },
                _ = clock.tick() => self.show_progress(outcomes.len(), total),
            }
        }
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    async fn try_plan(
        &self,
        plan: Plan,
        reference: &Arc<Reference>,
        alone: bool,
    ) -> Result<Outcome> {
        let purpose = Purpose::Disturb(Arc::clone(reference), plan.disturbance.clone());
        let (Record { journal, .. }, halt) = self.run(purpose, alone).await?;
        let differences = match halt {
            Some(Halt::Failed(differences)) => differences,
            Some(Halt::Outside(key)) => vec![format!("{key} was written, outside the namespace")],
            Some(Halt::NotCarriedOut) => return Ok(Outcome::NotCarriedOut(plan)),
            _ => return Ok(Outcome::Passed(plan)),
        };
        Ok(Outcome::Failed(Box::new(Failure { plan: Some(plan), journal, differences })))
    }

    async fn run(&self, purpose: Purpose, shows_output: bool) -> Result<(Record, Option<Halt>)> {
        let (settings, confined) = (&self.settings, self.confined);
        live::run(self.plane, RunSpec { settings, confined, purpose, shows_output }).await
    }

    fn is_alone(&self) -> bool {
        !self.confined || self.settings.side_by_side <= 1
    }

    /// The test harness holds back what `eprintln!` prints until the test has ended.
    fn show_progress(&self, done: usize, total: usize) {
        let test = self.settings.test.as_deref().unwrap_or("exploration");
        let seconds = self.began.elapsed().as_secs();
        let _ = writeln!(io::stderr(), "{test}: {done} of {total} plans after {seconds} s");
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}
