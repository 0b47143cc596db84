//! Begins and ends a plan's disturbance, at the steps that it names.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Halt, older::Older, rest::Scene};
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
    pub(super) async fn before(&mut self, step: Step, scene: &mut Scene<'_>) -> Result<(), Halt> {
        if step != *self.disturbance.steps().start() {
            return Ok(());
        }
        let balancer = &scene.operator.balancer;
        let (rule, note) = match self.disturbance.clone() {
            Disturbance::Crash(aim, moment) => {
                scene.operator.proxy.state.lock().crash = Some((aim, moment));
                scene.be_wary();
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
                scene.operator.kill().await?;
                (None, "the operator is killed".to_owned())
            }
        };
        scene.cluster.journal.lock().note(note);
        self.phase = Phase::Hiding(rule);
        Ok(())
    }

    /// Called after that write, until the step is over.
    pub(super) async fn after(&mut self, step: Step, scene: &mut Scene<'_>) -> Result<(), Halt> {
        let (steps, quiet) = (self.disturbance.steps(), scene.settings.quiet);
        if matches!(self.disturbance, Disturbance::Older(..)) && step == *steps.start() {
            self.phase = Phase::Noted(scene.cluster.journal.lock().newest_version().unwrap_or(1));
        }
        if self.is_hiding() {
            let acts = matches!(self.disturbance, Disturbance::Held(..));
            scene.drift(if acts { quiet } else { Duration::ZERO }).await?;
            if step < *steps.end() {
                return Ok(());
            }
            self.reveal(scene)?;
        }
        scene.settle(|_| Vec::new()).await?;
        match (&self.disturbance, &self.phase) {
            _ if step != *steps.end() => Ok(()),
            (Disturbance::Older(kind, _), Phase::Noted(version)) => {
                show_older(kind, *version, scene).await
            }
            _ if scene.operator.proxy.state.lock().crash.is_some() => Err(Halt::Missed),
            _ => Ok(()),
        }
    }

    /// Ends the hiding early, since the workload cannot go on without the operator.
    pub(super) async fn give_way(&mut self, scene: &mut Scene<'_>) -> Result<(), Halt> {
        // A watch that was held through one step is a test too. One edit alone is no merge.
        if !matches!(self.disturbance, Disturbance::Held(..)) {
            return Err(Halt::Missed);
        }
        self.reveal(scene)?;
        scene.settle(|_| Vec::new()).await
    }

    fn reveal(&mut self, scene: &mut Scene<'_>) -> Result<(), Halt> {
        let Phase::Hiding(rule) = std::mem::replace(&mut self.phase, Phase::Over) else {
            return Ok(());
        };
        let note = match self.disturbance {
            Disturbance::Down(_) => scene.operator.start().map(|()| "the operator starts again")?,
            Disturbance::CutOff(_) => {
                scene.operator.lose_watches();
                let open = watches(|kind| !kind.is_lease()).only_open();
                scene.operator.balancer.inject(open, Fault::watch_error(410));
                "the operator's watches expire"
            }
            _ => "the watch catches up",
        };
        scene.cluster.journal.lock().note(note);
        rule.inspect(Rule::lift);
        scene.operator.traffic().lock().stir();
        scene.be_wary();
        Ok(())
    }
}

async fn show_older(kind: &Kind, version: u64, scene: &mut Scene<'_>) -> Result<(), Halt> {
    let (version, caught_up) = (version.to_string(), CancellationToken::new());
    scene.operator.kill().await?;
    let older =
        Older { kind: kind.clone(), version, is_starting: true, caught_up: caught_up.clone() };
    scene.operator.proxy.state.lock().older = Some(older);
    scene.cluster.journal.lock().note(format!("the operator restarts, and sees older {kind}"));
    scene.operator.start()?;
    scene.drift(scene.settings.quiet).await?;

    scene.cluster.journal.lock().note("the watch catches up");
    scene.operator.proxy.state.lock().older = None;
    caught_up.cancel();
    scene.operator.traffic().lock().stir();
    scene.be_wary();
    scene.settle(|_| Vec::new()).await
}

fn watches(of: impl Fn(&Kind) -> bool + Send + Sync + 'static) -> Matcher {
    Matcher::watch().when(move |request: &Request| Kind::of(request).is_some_and(|kind| of(&kind)))
}
