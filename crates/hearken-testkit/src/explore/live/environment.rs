//! Waits for the operator to come to rest, and judges the cluster then.
//!
//! Silence proves nothing on a busy machine. So a run with a reference waits for the right state,
//! and fails only after a long time without it. A short wait can hide a bug, but cannot invent one.

use std::{sync::Arc, time::Duration};

use http::Method;
use tokio::time::{Instant, sleep};

use super::{Halt, cluster::Cluster, operator::Operator};
use crate::explore::{
    Run,
    model::{
        collector::{self, Chore},
        journal::{Author, Journal},
        reference::{Differences, Reference},
    },
    settings::Settings,
};

const TICK: Duration = Duration::from_millis(10);
/// The cluster's controllers act after such a pause, so that runs agree on the order of writes.
const LULL: Duration = Duration::from_millis(40);

/// A run in progress, but for its workload and its plan.
pub(super) struct Environment<'a> {
    pub(super) settings: &'a Settings,
    pub(super) reference: Option<Arc<Reference>>,
    pub(super) cluster: Arc<Cluster>,
    pub(super) operator: Operator,
    /// What the workload and the checks are given.
    pub(super) run: Run,
    /// The journal's revision at which the controllers last had nothing to do.
    pub(super) controlled: usize,
    /// The journal's revision at which the cluster was last found right.
    pub(super) settled: Option<usize>,
    /// The next wait is to last a whole quiet period, even if all is right before.
    pub(super) needs_quiet: bool,
}

impl Environment<'_> {
    /// Does what is due, and lets a moment pass.
    pub(super) async fn tick(&mut self) -> Result<(), Halt> {
        if self.operator.supervise().await? {
            self.require_quiet();
        }
        let revision = self.revision();
        if revision != self.controlled && self.operator.traffic().lock().is_quiet_for(LULL) {
            let chores = self.chores(&self.cluster.journal.lock());
            for chore in chores {
                self.cluster.perform(Author::Cluster, chore).await?;
                self.operator.traffic().lock().note_activity();
            }
            self.controlled = revision;
        }
        sleep(TICK).await;
        Ok(())
    }

    fn chores(&self, journal: &Journal) -> Vec<Chore> {
        let reports = journal.objects.values().filter_map(|object| {
            let body = self.settings.stand_in.report(&object.json)?;
            Some(Chore { method: Method::PATCH, target: object.target().at("status"), body })
        });
        reports.chain(collector::chores(journal)).collect()
    }

    pub(super) fn require_quiet(&mut self) {
        (self.needs_quiet, self.settled) = (true, None);
    }

    /// Lets time pass, and says whether anything has changed meanwhile.
    pub(super) async fn changes_within(&mut self, wait: Duration) -> Result<bool, Halt> {
        let (revision, deadline) = (self.revision(), Instant::now() + wait);
        while Instant::now() < deadline {
            self.tick().await?;
        }
        Ok(revision != self.revision())
    }

    /// Lets the operator do what it will while a plan misleads it, which may be without end.
    pub(super) async fn wait_unjudged(&mut self, quiet: Duration) -> Result<(), Halt> {
        while self.operator.running.is_some() && !self.operator.is_back()? {
            self.tick().await?;
        }
        let deadline = Instant::now() + 4 * self.settings.quiet;
        while !self.is_quiet_for(quiet.max(LULL)) && Instant::now() < deadline {
            self.tick().await?;
        }
        Ok(())
    }

    /// Waits until the operator is at rest, and the cluster is as the reference, the user's checks
    /// and `own_check` want it.
    pub(super) async fn settle(
        &mut self,
        own_check: impl Fn(&Journal) -> Vec<String>,
    ) -> Result<(), Halt> {
        let Settings { quiet, patience, .. } = *self.settings;
        let (mut began, mut changed) = (Instant::now(), Instant::now());
        let (mut revision, mut next_look, mut wrong) = (self.revision(), began, Vec::new());
        while self.settled != Some(self.revision()) {
            self.tick().await?;
            let now = Instant::now();
            if !self.operator.is_back()? {
                (began, changed) = (now, now);
                continue;
            }
            if revision != self.revision() {
                (revision, changed, next_look) = (self.revision(), now, now);
                wrong.clear();
            }
            let is_quiet = self.is_quiet_for(quiet);
            if now >= next_look && (is_quiet || self.may_be_done()) {
                let Differences { lasting, mut present } = self.differences();
                present.extend(own_check(&self.cluster.journal.lock()));
                if is_quiet && !lasting.is_empty() {
                    return Err(Halt::Failed([lasting, present].concat()));
                }
                wrong = [lasting, present].concat();
                if wrong.is_empty() {
                    wrong = self.run_checks().await?;
                }
                if wrong.is_empty() && revision == self.revision() {
                    (self.settled, self.needs_quiet) = (Some(revision), false);
                    break;
                }
                // A fake may change with no write to tell of it.
                next_look = Instant::now() + (now - changed).clamp(LULL, quiet.max(LULL));
            }
            if !wrong.is_empty() && now - changed > patience {
                return Err(Halt::Failed(wrong));
            }
            if now - began > 2 * patience {
                let never = format!("the operator was still writing after {:?}", 2 * patience);
                return Err(Halt::Failed([vec![never], self.differences().lasting].concat()));
            }
        }
        Ok(())
    }

    fn revision(&self) -> usize {
        self.cluster.journal.lock().revision
    }

    fn is_quiet_for(&self, period: Duration) -> bool {
        self.controlled == self.revision() && self.operator.traffic().lock().is_quiet_for(period)
    }

    /// Whether the operator has done as much as in the reference. Most steps then cost no wait.
    fn may_be_done(&self) -> bool {
        let has_reacted = |reference: &Arc<Reference>| {
            let journal = self.cluster.journal.lock();
            journal.reactions(journal.step).count() >= reference.reactions(journal.step)
        };
        !self.needs_quiet
            && self.is_quiet_for(LULL)
            && self.reference.as_ref().is_some_and(has_reacted)
    }

    fn differences(&self) -> Differences {
        let compare = |reference: &Arc<Reference>| reference.compare(&self.cluster.journal.lock());
        self.reference.as_ref().map(compare).unwrap_or_default()
    }

    async fn run_checks(&mut self) -> Result<Vec<String>, Halt> {
        let (settings, mut failures) = (self.settings, Vec::new());
        for (name, check) in &settings.checks {
            let (mut task, began) = (check.spawn("check", &self.run)?, Instant::now());
            let ending = loop {
                match task.ending() {
                    Some(ending) => break ending,
                    None if began.elapsed() > settings.patience => break Err("it hangs".into()),
                    None => self.tick().await?,
                }
            };
            failures.extend(ending.err().map(|error| format!("the check {name:?} fails: {error}")));
        }
        Ok(failures)
    }
}
