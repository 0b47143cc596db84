//! The event loop of one supervisor: it starts children and carries out the verdicts on their exits.

mod outcome;
mod stopping;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::{
    task::{self, AbortHandle, JoinError, JoinSet},
    time::{Instant, sleep_until},
};

use self::{
    outcome::{Failure, Outcome, run_child},
    stopping::{Sweep, Then, share},
};
use crate::{
    Child, ChildId, Ended, Report, State, Stop, Strategy,
    restart::{Exit, History, Policy, Verdict, after},
    settings::Settings,
    tree::{Command, Shared, Tree},
};

/// Runs `tree` until it is stopped or fails. A shutdown that it starts itself takes at most `timeout`.
pub(crate) async fn run(tree: &Tree, path: String, stop: Stop, timeout: Duration) -> Outcome {
    let shared = &*tree.shared;
    if !shared.attach() {
        return Outcome::failed("its previous run has not ended");
    }
    let mut driver = Driver {
        shared,
        settings: tree.settings,
        timeout: timeout.min(tree.settings.shutdown_timeout),
        path,
        slots: BTreeMap::new(),
        timers: BTreeSet::new(),
        tasks: JoinSet::new(),
        owners: HashMap::new(),
        abandoned: HashMap::new(),
        sweep: None,
        failure: None,
        report: Report::default(),
    };
    let mut deadline = None;
    loop {
        driver.obey();
        if driver.advance_sweep() {
            return driver.finish();
        }
        let timer = driver.timers.first().map(|&(at, _)| at);
        tokio::select! {
            biased;
            by = stop.earlier_than(deadline) => {
                deadline = Some(by);
                driver.begin_sweep(by, Then::Exit);
            }
            // Before timers: a child that has ended by its deadline has met it.
            Some(joined) = driver.tasks.join_next_with_id() => driver.on_join(joined),
            () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {
                driver.on_timers();
            }
            () = shared.wake.notified() => {}
        }
    }
}

struct Driver<'a> {
    shared: &'a Shared,
    settings: Settings,
    timeout: Duration,
    path: String,
    slots: BTreeMap<ChildId, Slot>,
    /// At most one for each slot.
    timers: BTreeSet<(Instant, ChildId)>,
    tasks: JoinSet<Outcome>,
    owners: HashMap<task::Id, ChildId>,
    /// The paths of tasks that were given up on and still have not ended.
    abandoned: HashMap<task::Id, String>,
    sweep: Option<Sweep>,
    failure: Option<Failure>,
    report: Report,
}

struct Slot {
    child: Arc<Child>,
    policy: Policy,
    history: History,
    timer: Option<Instant>,
    /// `None` while it waits to start.
    run: Option<Run>,
}

struct Run {
    task: AbortHandle,
    stop: Stop,
    started: Instant,
    /// Set once it has been asked to stop.
    abandon_at: Option<Instant>,
}

impl Driver<'_> {
    fn obey(&mut self) {
        for command in self.shared.take_commands() {
            match command {
                Command::Start(id, child) => self.admit(id, child),
                Command::Remove { id, at_once } => self.remove(id, at_once),
            }
        }
    }

    fn admit(&mut self, id: ChildId, child: Arc<Child>) {
        let policy = Policy {
            restart: child.restart,
            backoff: child.backoff.unwrap_or(self.settings.backoff),
            budget: child.budget.unwrap_or(self.settings.budget),
            escalates: child.escalates,
            repeatable: child.repeatable,
        };
        let slot = Slot { child, policy, history: History::default(), timer: None, run: None };
        self.slots.insert(id, slot);
        self.start(id);
    }

    fn start(&mut self, id: ChildId) {
        // A sweep that ends in a restart starts whatever is waiting.
        if self.sweep.is_some() || self.shared.is_being_removed(id) {
            return;
        }
        let Some(slot) = self.slots.get_mut(&id) else { return };
        self.shared.record(id, State::Running, None);
        let stop = Stop::new();
        // A nested tree that fails must leave this one time to stop under the same deadline.
        let run = run_child(slot.child.clone(), &self.path, stop.clone(), share(self.timeout));
        let task = self.tasks.spawn(run);
        self.owners.insert(task.id(), id);
        slot.run = Some(Run { task, stop, started: Instant::now(), abandon_at: None });
    }

    fn set_timer(&mut self, id: ChildId, at: Option<Instant>) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        if let Some(old) = std::mem::replace(&mut slot.timer, at) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(at.map(|at| (at, id)));
    }

    fn on_timers(&mut self) {
        let now = Instant::now();
        let due: Vec<_> = self.timers.iter().take_while(|(at, _)| *at <= now).copied().collect();
        for (at, id) in due {
            self.set_timer(id, None);
            match self.slots.get(&id).map(|slot| &slot.run) {
                Some(Some(_)) => self.on_overdue(id, at),
                _ => self.start(id),
            }
        }
    }

    fn on_join(&mut self, joined: Result<(task::Id, Outcome), JoinError>) {
        let task = joined.as_ref().map_or_else(JoinError::id, |(task, _)| *task);
        let Some(id) = self.owners.remove(&task) else {
            self.abandoned.remove(&task);
            return;
        };
        let Some(run) = self.slots.get_mut(&id).and_then(|slot| slot.run.take()) else { return };
        let asked = run.stop.is_requested();
        let outcome = match joined {
            Ok((_, outcome)) => outcome,
            Err(error) if asked && error.is_cancelled() => {
                return self.on_stopped(id, Ended::Aborted);
            }
            Err(error) => Outcome::of_lost_task(error),
        };
        if asked || self.is_exiting() {
            self.on_asked_exit(id, outcome);
        } else {
            self.on_exit(id, outcome, run.started);
        }
    }

    /// A child has ended without being asked to.
    fn on_exit(&mut self, id: ChildId, outcome: Outcome, started: Instant) {
        let path = self.path_of(id);
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let exit = match &outcome.failure {
            None => Exit::Finished,
            Some(failure) if failure.fatal => Exit::Fatal,
            Some(_) => Exit::Failed,
        };
        let now = Instant::now();
        let verdict = slot.history.on_exit(&slot.policy, exit, started, now, fastrand::u8(..));
        if (verdict, exit) == (Verdict::Done, Exit::Finished) {
            self.shared.record(id, State::Finished, None);
            return self.retire(id, &Ended::Stopped);
        }
        let failure = outcome.failure.unwrap_or_else(|| Failure::new("ended without being asked"));
        let error = failure.describe();
        match verdict {
            Verdict::Done => {
                tracing::error!(task = path, error, "task failed and will not be restarted");
                self.shared.record(id, State::Failed, Some(error.clone()));
                self.retire(id, &Ended::Failed(error));
            }
            Verdict::RestartAt(at) => {
                tracing::warn!(task = path, error, wait = ?(at - now), "task will be restarted");
                self.shared.record(id, State::Restarting, Some(error));
                match self.settings.strategy {
                    Strategy::OneForOne => self.set_timer(id, Some(at)),
                    Strategy::OneForAll => {
                        self.begin_sweep(after(now, self.timeout), Then::RestartAt(at));
                    }
                }
            }
            Verdict::Escalate => {
                self.report.merge(outcome.report);
                self.escalate(id, failure);
            }
        }
    }

    /// Whoever receives the failure logs it: the parent, or the caller of `run`.
    fn escalate(&mut self, id: ChildId, mut failure: Failure) {
        let restarts = self.shared.record(id, State::Failed, Some(failure.describe()));
        failure.origin.get_or_insert_with(|| (self.path_of(id), restarts));
        self.begin_sweep(after(failure.at, self.timeout), Then::Exit);
        self.failure = Some(failure);
    }

    fn retire(&mut self, id: ChildId, ended: &Ended) {
        self.set_timer(id, None);
        self.slots.remove(&id);
        self.shared.retire(id, ended);
    }

    fn path_of(&self, id: ChildId) -> String {
        let name = self.slots.get(&id).map_or("", |slot| &slot.child.name);
        format!("{}/{name}", self.path)
    }

    fn finish(mut self) -> Outcome {
        let mut report = std::mem::take(&mut self.report);
        report.abandoned.extend(self.abandoned.drain().map(|(_, path)| path));
        report.abandoned.sort();
        let mut failure = self.failure.take();
        if let Some(failure) = &mut failure {
            failure.fatal |= self.shared.is_spent();
        }
        Outcome { failure, report }
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        // Clones of a `Stop` may have been given to work that aborting does not reach.
        let now = Instant::now();
        for run in self.slots.values().filter_map(|slot| slot.run.as_ref()) {
            run.task.abort();
            run.stop.request(now);
        }
        self.shared.detach();
    }
}
