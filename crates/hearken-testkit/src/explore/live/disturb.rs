//! Begins and ends a plan's disturbance, at the steps that it names.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Halt, environment::Environment, older::Older};
use crate::{
    Fault, Matcher, Request, Rule,
    explore::model::{journal::Step, key::Kind, plan::Disturbance},
    runtime::PATIENCE,
};

pub(super) struct Disturber {
    disturbance: Disturbance,
    phase: Phase,
}

enum Phase {
    Ahead,
    /// The operator is not told of the steps that are made now, by this rule or by being down.
    Hiding(Option<Rule>),
    /// The version that it will be shown later.
    Noted(u64),
    Over,
}

impl Disturber {
    pub(super) fn new(disturbance: Disturbance) -> Self {
        Self { disturbance, phase: Phase::Ahead }
    }

    pub(super) fn last_step(&self) -> Step {
        *self.disturbance.steps().end()
    }

    /// While it is, the cluster cannot be judged, and the workload cannot wait for the operator.
    pub(super) fn is_hiding(&self) -> bool {
        matches!(self.phase, Phase::Hiding(_))
    }

    /// Called before the workload's write that begins `step`.
    pub(super) async fn before(
        &mut self,
        step: Step,
        env: &mut Environment<'_>,
    ) -> Result<(), Halt> {
        if step != *self.disturbance.steps().start() {
            return Ok(());
        }
        let balancer = &env.operator.balancer;
        let (rule, note) = match self.disturbance.clone() {
            Disturbance::Crash(aim, moment) => {
                env.operator.proxy.state.lock().crash = Some((aim, moment));
                env.require_quiet();
                return Ok(());
            }
            Disturbance::Older(..) => return Ok(()),
            Disturbance::Held(kind, _) => {
                let note = format!("the watch of {kind} is held back");
                let watches = watches(move |watched| *watched == kind).including_open();
                (Some(balancer.inject(watches, Fault::delay_body(PATIENCE))), note)
            }
            Disturbance::CutOff(_) => {
                let watches = watches(|kind| !kind.is_lease()).including_open();
                let rule = balancer.inject(watches, Fault::swallow_events());
                (Some(rule), "the operator's watches go silent".to_owned())
            }
            Disturbance::Down(_) => {
                env.operator.kill().await?;
                (None, "the operator is killed".to_owned())
            }
        };
        env.cluster.journal.lock().note(note);
        self.phase = Phase::Hiding(rule);
        Ok(())
    }

    /// Called after that write, until the step is over.
    pub(super) async fn after(
        &mut self,
        step: Step,
        env: &mut Environment<'_>,
    ) -> Result<(), Halt> {
        let (steps, quiet) = (self.disturbance.steps(), env.settings.quiet);
        if matches!(self.disturbance, Disturbance::Older(..)) && step == *steps.start() {
            self.phase = Phase::Noted(env.cluster.journal.lock().newest_version().unwrap_or(1));
        }
        if self.is_hiding() {
            let acts = matches!(self.disturbance, Disturbance::Held(..));
            env.wait_unjudged(if acts { quiet } else { Duration::ZERO }).await?;
            if step < *steps.end() {
                return Ok(());
            }
            self.reveal(env)?;
        }
        env.settle(|_| Vec::new()).await?;
        match (&self.disturbance, &self.phase) {
            _ if step != *steps.end() => Ok(()),
            (Disturbance::Older(kind, _), Phase::Noted(version)) => {
                show_older(kind, *version, env).await
            }
            _ if env.operator.proxy.state.lock().crash.is_some() => Err(Halt::Missed),
            _ => Ok(()),
        }
    }

    /// Ends the hiding early, since the workload cannot go on without the operator.
    pub(super) async fn give_way(&mut self, env: &mut Environment<'_>) -> Result<(), Halt> {
        // A watch that was held through one step is a test too. One edit alone is no merge.
        if !matches!(self.disturbance, Disturbance::Held(..)) {
            return Err(Halt::Missed);
        }
        self.reveal(env)?;
        env.settle(|_| Vec::new()).await
    }

    fn reveal(&mut self, env: &mut Environment<'_>) -> Result<(), Halt> {
        let Phase::Hiding(rule) = std::mem::replace(&mut self.phase, Phase::Over) else {
            return Ok(());
        };
        let note = match self.disturbance {
            Disturbance::Down(_) => env.operator.start().map(|()| "the operator starts again")?,
            Disturbance::CutOff(_) => {
                env.operator.lose_watches();
                let open = watches(|kind| !kind.is_lease()).only_open();
                env.operator.balancer.inject(open, Fault::watch_error(410));
                "the operator's watches expire"
            }
            _ => "the watch catches up",
        };
        env.cluster.journal.lock().note(note);
        rule.inspect(Rule::lift);
        env.operator.traffic().lock().note_activity();
        env.require_quiet();
        Ok(())
    }
}

async fn show_older(kind: &Kind, version: u64, env: &mut Environment<'_>) -> Result<(), Halt> {
    let (version, caught_up) = (version.to_string(), CancellationToken::new());
    env.operator.kill().await?;
    let older =
        Older { kind: kind.clone(), version, is_starting: true, caught_up: caught_up.clone() };
    env.operator.proxy.state.lock().older = Some(older);
    env.cluster.journal.lock().note(format!("the operator restarts, and sees older {kind}"));
    env.operator.start()?;
    env.wait_unjudged(env.settings.quiet).await?;

    env.cluster.journal.lock().note("the watch catches up");
    env.operator.proxy.state.lock().older = None;
    caught_up.cancel();
    env.operator.traffic().lock().note_activity();
    env.require_quiet();
    env.settle(|_| Vec::new()).await
}

fn watches(of: impl Fn(&Kind) -> bool + Send + Sync + 'static) -> Matcher {
    Matcher::watch().when(move |request: &Request| Kind::of(request).is_some_and(|kind| of(&kind)))
}
