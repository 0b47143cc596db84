//! Takes the workload through its steps.
//!
//! A *round* is the workload, and then the deletion of all that it has created. A second round makes
//! a namesake of each object, so a plan that spans both has the operator meet one.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use http::Method;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::{sync::mpsc, time::Instant};

use super::{
    Halt, Purpose, RunSpec,
    cluster::Cluster,
    disturb::Disturber,
    environment::Environment,
    operator::Operator,
    proxy::{OperatorProxy, WorkloadProxy, WorkloadWrite},
    traffic::Traffic,
};
use crate::{
    Balancer, ControlPlane,
    error::{Context as _, Result},
    explore::{
        Run,
        model::{
            collector::Chore,
            journal::{Author, Record, Step},
            key::Target,
        },
        run::Shared,
    },
    runtime::PATIENCE,
};

struct Trial<'a> {
    env: Environment<'a>,
    purpose: Purpose,
    disturber: Option<Disturber>,
    shared: Arc<Shared>,
    writes: mpsc::UnboundedReceiver<WorkloadWrite>,
    record: Record,
    _workload_balancer: Balancer,
    _files: TempDir,
}

/// Makes one run, and removes all that it leaves.
pub(crate) async fn run(plane: &ControlPlane, spec: RunSpec<'_>) -> Result<(Record, Option<Halt>)> {
    let mut trial = Trial::prepare(plane, spec).await?;
    let halt = trial.conduct().await.err();

    let Trial { env: Environment { cluster, mut operator, .. }, mut record, .. } = trial;
    operator.kill().await?;
    record.journal = cluster.journal.lock().clone();
    record.watched = operator.traffic().lock().watching.clone();
    cluster.close().await?;
    match halt {
        Some(Halt::Broken(error)) => Err(error),
        halt => Ok((record, halt)),
    }
}

impl<'a> Trial<'a> {
    async fn prepare(plane: &ControlPlane, spec: RunSpec<'a>) -> Result<Self> {
        let RunSpec { settings, confined, purpose, shows_output } = spec;
        let (reference, disturber) = match purpose.clone() {
            Purpose::Learn => (None, None),
            Purpose::Disturb(reference, plan) => (Some(reference), Some(Disturber::new(plan))),
            Purpose::Control(reference, ..) => (Some(reference), None),
        };
        let files = tempfile::tempdir_in(plane.dir()).cannot("create a run's directory")?;
        let dir = files.path().join("run");
        std::fs::create_dir(&dir).cannot("create a run's directory")?;
        let cluster = Arc::new(Cluster::open(plane, confined).await?);
        let shared = Arc::new(Shared { namespace: cluster.home.clone(), dir, ..Shared::default() });

        let (traffic, state) = (Mutex::new(Traffic::new()), Mutex::default());
        let proxy = Arc::new(OperatorProxy { cluster: Arc::clone(&cluster), traffic, state });
        let balancer = plane.balancer_with(Some(proxy.clone())).await?;
        let operator = Operator {
            launcher: settings.operator.clone(),
            run: Run::new(&shared, plane, &balancer, files.path().join("operator.kubeconfig"))?,
            log: (!shows_output).then(|| files.path().join("operator.log")),
            balancer,
            proxy,
            needs: reference.as_ref().map_or_else(BTreeSet::new, |it| it.watched_at_start()),
            running: None,
            away_since: Instant::now(),
        };

        let (sender, writes) = mpsc::unbounded_channel();
        let proxy = Arc::new(WorkloadProxy { cluster: Arc::clone(&cluster), writes: sender });
        let balancer = plane.balancer_with(Some(proxy)).await?;
        let run = Run::new(&shared, plane, &balancer, files.path().join("workload.kubeconfig"))?;
        let (controlled, settled, needs_quiet) = (0, None, false);
        Ok(Self {
            env: Environment {
                settings,
                reference,
                cluster,
                operator,
                run,
                controlled,
                settled,
                needs_quiet,
            },
            purpose,
            disturber,
            shared,
            writes,
            record: Record::default(),
            _workload_balancer: balancer,
            _files: files,
        })
    }

    async fn conduct(&mut self) -> Result<(), Halt> {
        if let Some(disturber) = &mut self.disturber {
            disturber.before(0, &mut self.env).await?;
        }
        self.env.operator.start()?;
        self.end_step().await?;
        self.record.watched_at_start = self.env.operator.traffic().lock().watching.clone();

        self.round().await?;
        self.record.round = self.step();
        if self.disturber.as_ref().is_none_or(|it| it.last_step() > self.record.round) {
            self.round().await?;
        }
        Ok(())
    }

    async fn round(&mut self) -> Result<(), Halt> {
        let first = self.step() + 1;
        self.run_workload().await?;
        // The writes after a long pause would otherwise get no plans, and nobody would know.
        if first == 1 && matches!(self.purpose, Purpose::Learn) {
            self.env.settle(|_| Vec::new()).await?;
            if self.env.changes_within(4 * self.env.settings.quiet).await? {
                return Err(Halt::Premature);
            }
        }
        let made = self.env.cluster.journal.lock().made_by_workload(first);
        for target in made {
            self.begin_step(&Method::DELETE, &target).await?;
            let body = json!({ "propagationPolicy": "Background" });
            let delete = Chore { method: Method::DELETE, target, body };
            self.env.cluster.perform(Author::Workload, delete).await?;
            self.end_step().await?;
        }
        if self.is_hiding() {
            return Ok(());
        }
        let settings = self.env.settings;
        self.env.require_quiet();
        self.env.settle(|journal| journal.leftovers(&settings.kept)).await
    }

    async fn run_workload(&mut self) -> Result<(), Halt> {
        let settings = self.env.settings;
        let mut workload = settings.workload.spawn("workload", &self.env.run)?;
        let mut heard = Instant::now();
        loop {
            if let Ok(WorkloadWrite { target, request, reply }) = self.writes.try_recv() {
                self.begin_step(request.method(), &target).await?;
                let turn = self.env.cluster.turn().await;
                let response = turn.write(Author::Workload, target, request).await?;
                drop(turn);
                self.end_step().await?;
                let _ = reply.send(response);
                heard = Instant::now();
            }
            match workload.ending() {
                Some(Ok(())) => return Ok(()),
                // It asserts something that the operator was kept from doing.
                Some(Err(_)) if self.is_hiding() => return Err(Halt::NotCarriedOut),
                Some(Err(error)) => {
                    return Err(Halt::failed(format!("the workload fails: {error}")));
                }
                None if self.is_hiding() && heard.elapsed() > 4 * settings.quiet => {
                    self.give_way().await?
                }
                None if heard.elapsed() > PATIENCE => {
                    return Err(Halt::failed(format!(
                        "the workload still waits after {PATIENCE:?}"
                    )));
                }
                None => self.env.tick().await?,
            }
        }
    }

    async fn begin_step(&mut self, method: &Method, target: &Target) -> Result<(), Halt> {
        let step = self.step() + 1;
        if self.is_hiding() && !self.is_possible(step) {
            self.give_way().await?;
        }
        // A slow operator may have gone on while the workload waited for it.
        if !self.is_hiding() {
            self.env.settle(|_| Vec::new()).await?;
        }
        if let Some(reference) = &self.env.reference {
            let usual = reference.runs[0].journal.cause(step);
            if usual
                .is_none_or(|it| (&it.method, &it.target.key.kind) != (method, &target.key.kind))
            {
                let kind = &target.key.kind;
                return Err(Halt::failed(format!(
                    "the workload's next write, {method} {kind}, is not the one that it made before"
                )));
            }
        }
        self.env.cluster.journal.lock().step = step;
        match &mut self.disturber {
            Some(disturber) => disturber.before(step, &mut self.env).await,
            None => Ok(()),
        }
    }

    async fn end_step(&mut self) -> Result<(), Halt> {
        let step = self.step();
        self.env.operator.traffic().lock().note_activity();
        self.env.settled = None;
        match &mut self.disturber {
            Some(disturber) => disturber.after(step, &mut self.env).await?,
            None => self.env.settle(|_| Vec::new()).await?,
        }
        self.shared.skips_waits.store(self.is_hiding(), SeqCst);
        match self.purpose {
            Purpose::Control(_, last, wait) if step == last => {
                self.env.changes_within(wait).await?;
                self.env.require_quiet();
                self.env.settle(|_| Vec::new()).await.and(Err(Halt::Confirmed))
            }
            _ => Ok(()),
        }
    }

    async fn give_way(&mut self) -> Result<(), Halt> {
        self.shared.skips_waits.store(false, SeqCst);
        match &mut self.disturber {
            Some(disturber) => disturber.give_way(&mut self.env).await,
            None => Ok(()),
        }
    }

    /// With the operator away, a child that the step edits may be missing, or a name still taken.
    fn is_possible(&self, step: Step) -> bool {
        let subject = self.env.reference.as_ref().and_then(|reference| reference.subject(step));
        let journal = self.env.cluster.journal.lock();
        subject.is_none_or(|(key, existed)| {
            existed == journal.objects.keys().any(|now| now.portable(&journal.home) == key)
        })
    }

    fn is_hiding(&self) -> bool {
        self.disturber.as_ref().is_some_and(Disturber::is_hiding)
    }

    fn step(&self) -> Step {
        self.env.cluster.journal.lock().step
    }
}
