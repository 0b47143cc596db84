//! Plays a scenario on one paused thread.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    Operator, Rule, Scenario, Step, Trace, Violation,
    link::Link,
    oracle::{self, Debt, States},
    process::Process,
    user::{self, User},
    widget::NAMESPACE,
    world::{Shared, World},
};

/// How often the oracle looks, while the operator settles.
const POLL_MS: u64 = 500;
/// The operator is at rest once nothing has moved for this long.
const QUIET_MS: u64 = 2000;
/// How long a call may be owed while its owner is ready, is not busy with the object, and reports
/// nothing. A silent watch is noticed in half of this.
const PATIENCE_MS: u64 = 15_000;
/// How long settling may take, whatever the operator says.
const DEADLINE_MS: u64 = 180_000;

/// Runs a scenario, and gives what the oracle found wrong. It stops at the first step that fails.
pub fn run(scenario: &Scenario, trace: Option<Trace>) -> Vec<Violation> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = match runtime {
        Ok(runtime) => runtime,
        Err(error) => return vec![Rule::Model.broken(format!("cannot make a runtime: {error}"))],
    };
    fastrand::seed(scenario.seed);
    runtime.block_on(async {
        let mut run = Run {
            operator: Arc::new(scenario.operator.clone()),
            world: World::new(scenario.seed, trace),
            replicas: BTreeMap::new(),
            user: User::default(),
        };
        for step in scenario.steps.iter().chain([&Step::Settle]) {
            if run.world.lock().violations.is_empty() {
                run.perform(*step).await;
            }
        }
        run.processes().for_each(Process::check_tasks);
        let mut world = run.world.lock();
        for violation in oracle::review(&run.operator, &world) {
            world.violate(violation);
        }
        // The runtime drops its tasks in no fixed order.
        world.end_trace();
        std::mem::take(&mut world.violations)
    })
}

struct Run {
    operator: Arc<Operator>,
    world: Shared,
    replicas: BTreeMap<usize, Process>,
    user: User,
}

impl Run {
    async fn perform(&mut self, step: Step) {
        self.world.lock().trace(format_args!("---- {step:?}"));
        if !matches!(step, Step::Settle | Step::Idle(_)) {
            self.world.lock().stir();
        }
        match step {
            Step::User(name, action) => self.user.act(&mut self.world.lock(), name, action),
            Step::WriteSecret(secret) => user::write_secret(&mut self.world.lock(), secret),
            Step::DeleteSecret(secret) => user::delete_secret(&mut self.world.lock(), secret),
            Step::WriteInput(input, group) => {
                user::write_input(&mut self.world.lock(), input, group)
            }
            Step::DeleteInput(input) => user::delete_input(&mut self.world.lock(), input),
            Step::Touch(owner, child, touch) => {
                user::touch(&mut self.world.lock(), child.key(owner), touch)
            }
            Step::Start(replica) => self.start(replica, false).await,
            Step::TakeOver(replica) => self.start(replica, true).await,
            Step::Stop(replica) => {
                self.replicas.get_mut(&replica).into_iter().for_each(Process::stop)
            }
            Step::Crash(replica) => {
                self.replicas.remove(&replica).into_iter().for_each(Process::crash)
            }
            Step::Fault(fault, ms) => self.world.lock().strike(fault, None, ms),
            Step::FaultAt(replica, fault, ms) => self.world.lock().strike(fault, Some(replica), ms),
            Step::Compact => self.world.lock().server.compact(),
            Step::Sleep(ms) => self.sleep(ms).await,
            Step::Settle => self.settle().await,
            Step::Idle(ms) => self.idle(ms).await,
        }
    }

    async fn start(&mut self, replica: usize, takes_over: bool) {
        if self.replicas.get(&replica).is_some_and(|process| !process.is_stopping()) {
            return;
        }
        if let Some(process) = self.replicas.remove(&replica) {
            process.exited().await;
        }
        let link = Link::open(&self.world, replica);
        self.world.lock().trace(format_args!("p{} starts as replica {replica}", link.process));
        match Process::start(&self.operator, link, takes_over) {
            Ok(process) => drop(self.replicas.insert(replica, process)),
            Err(error) => self.world.lock().violate(Rule::Model.broken(error.to_string())),
        }
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.replicas.values().filter(|process| process.is_alive())
    }

    async fn sleep(&self, ms: u64) {
        sleep(Duration::from_millis(ms)).await;
        self.world.lock().collect_garbage();
    }

    async fn idle(&mut self, ms: u64) {
        self.settle().await;
        let from = self.world.lock().ms();
        self.sleep(ms).await;
        let mut world = self.world.lock();
        if let Some(what) =
            oracle::movement(&self.operator, &world, from).filter(|_| world.violations.is_empty())
        {
            world.violate(Rule::Rest.broken(format!("with no cause, {what}")));
        }
    }

    async fn settle(&mut self) {
        if self.processes().all(Process::is_stopping) {
            self.start(0, false).await;
        }
        let mut waited = BTreeMap::new();
        let mut obstacles = Vec::new();
        for _ in 0..DEADLINE_MS / POLL_MS {
            self.sleep(POLL_MS).await;
            let debts = oracle::debts(&self.operator, &self.world.lock());
            obstacles = self.overdue(&debts, &mut waited);
            if !obstacles.is_empty() || !self.world.lock().violations.is_empty() {
                break;
            }
            obstacles = debts.into_iter().map(|debt| debt.violation).collect();
            if obstacles.is_empty() {
                match self.rest() {
                    Ok(states) => return self.check_reports(&states).await,
                    Err(obstacle) => obstacles.push(obstacle),
                }
            }
        }
        obstacles.into_iter().for_each(|violation| self.world.lock().violate(violation));
    }

    /// Counts how long each debt has been hidden, and gives those that were hidden for too long.
    fn overdue(&self, debts: &[Debt], waited: &mut BTreeMap<String, u64>) -> Vec<Violation> {
        waited.retain(|text, _| debts.iter().any(|debt| debt.violation.text == *text));
        let mut overdue = Vec::new();
        for debt in debts.iter().filter(|debt| !debt.is_being_worked_on) {
            let Some(owner) = self.processes().find(|process| Some(process.id()) == debt.owner)
            else {
                continue;
            };
            let waited = waited.entry(debt.violation.text.clone()).or_default();
            // Most debts are paid at once, and metrics are costly to read.
            let is_reported = || States::of([owner.metrics()]).explain_a_delay(&self.world.lock());
            if owner.problem().is_none() && (*waited < QUIET_MS || !is_reported()) {
                *waited += POLL_MS;
            }
            overdue.extend((*waited > PATIENCE_MS).then(|| debt.violation.clone()));
        }
        overdue
    }

    /// The operator's count of objects by state, or else why it is not at rest.
    fn rest(&self) -> Result<States, Violation> {
        let processes = Vec::from_iter(self.processes());
        let world = self.world.lock();
        if let Some(what) =
            oracle::movement(&self.operator, &world, world.ms().saturating_sub(QUIET_MS))
        {
            return Err(Rule::Rest.broken(format!("it never came to rest: {what}")));
        }
        let replicas = Vec::from_iter(processes.iter().map(|it| (it.id(), it.takes_over)));
        if let Some(violation) = oracle::misplaced(&self.operator, &world, &replicas) {
            return Err(violation);
        }
        for process in &processes {
            let deaf = (!world.is_listening(process.id())).then(|| "it does not watch".to_owned());
            if let Some(problem) =
                deaf.or_else(|| process.problem().filter(|_| !process.awaits_its_turn()))
            {
                return Err(
                    Rule::Ready.broken(format!("p{} is not ready: {problem}", process.id()))
                );
            }
        }
        let states = States::of(processes.iter().map(|process| process.metrics()));
        states.obstacle(&self.operator, &world).map_or(Ok(states), Err)
    }

    async fn check_reports(&self, states: &States) {
        let troubled = {
            let mut world = self.world.lock();
            world.trace(format_args!("at rest"));
            for violation in oracle::check_rest(&self.operator, &world, states) {
                world.violate(violation);
            }
            oracle::note_rest(&self.operator, &mut world);
            oracle::troubled(&self.operator, &world)
        };
        for (owner, name) in troubled {
            let Some(owner) = self.processes().find(|process| process.id() == owner) else {
                continue;
            };
            let page = owner.engine.explain(&format!("widgets/{NAMESPACE}/{name}")).await;
            let page = page.unwrap_or_else(|error| error.to_string());
            let mut world = self.world.lock();
            world.check_for_secrets("an explanation", Some(&page));
            if !page.contains("waits:") {
                world.violate(
                    Rule::Report.broken(format!("{name} waits, and is explained as:\n{page}")),
                );
            }
        }
    }
}
