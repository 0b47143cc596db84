//! What runs, and in which order.
//!
//! Operators take turns within each round, so that a drift in the machine's speed favours none.

use std::time::Duration;

use anyhow::Result;
use hearken_tests::with_logs;

use crate::{
    backlog, children,
    cli::{Cli, Growth},
    cluster::Cluster,
    contender::{Operator, Programs},
    faults,
    figure::{Case, Figure, JUDGED_OBJECTS, Phase, Workload},
    handled::{self, Handled},
    replay,
    run::Run,
};

/// These need handled objects, and so follow an operator's last backlog.
const AFTER_BACKLOG: [Workload; 4] =
    [Workload::Edits, Workload::Idle, Workload::Restart, Workload::Relists];

pub(crate) struct Plan<'a> {
    pub(crate) cli: &'a Cli,
    pub(crate) programs: &'a Programs,
}

impl Plan<'_> {
    pub(crate) async fn measure(&self, run: &mut Run) -> Result<()> {
        let Self { cli, programs } = *self;
        let operators = cli.among(&Operator::WITHOUT_CHILDREN);
        for &size in &cli.sizes {
            let mut wanted =
                [&[Workload::Backlog, Workload::BacklogEdit][..], &AFTER_BACKLOG].concat();
            wanted.retain(|&workload| {
                cli.wants(workload) && (workload != Workload::Idle || size == cli.main_size())
            });
            self.rounds(run, &[Case::Objects(size)], &operators, &wanted).await;
        }
        if cli.wants(Workload::Children) {
            let outcome = self.children(run).await;
            run.carry_on(outcome);
        }
        self.growth(run).await;
        if cli.wants(Workload::Replay) {
            let rounds = 2 * usize::from(cli.repetitions) + 3;
            let outcome = with_logs(replay::measure(run, programs, cli.main_size(), rounds)).await;
            run.carry_on(outcome);
        }
        if cli.wants(Workload::Faults) {
            run.announce("Faults");
            let (operators, cap) =
                (cli.among(&Operator::IN_FAULTS), Duration::from_secs(cli.cap.into()));
            let outcome = with_logs(faults::run(programs, &operators, cap, &mut run.results)).await;
            run.carry_on(outcome);
        }
        run.announce("done");
        run.save()
    }

    async fn children(&self, run: &mut Run) -> Result<()> {
        let operators = self.cli.among(&Operator::WITH_CHILDREN);
        if operators.is_empty() {
            return Ok(());
        }
        let case = Case::Owners(self.cli.owners, Phase::All);
        run.announce(&format!("Creating {} owners", self.cli.owners));
        let cluster = Cluster::populate(case, true).await?;
        for &operator in (0..self.cli.repetitions).flat_map(|_| &operators) {
            let launch = self.programs.operator_for(case, &cluster.lab, operator)?;
            let outcome = with_logs(children::measure(run, &cluster, &launch, operator)).await;
            run.carry_on(outcome);
        }
        Ok(())
    }

    async fn growth(&self, run: &mut Run) {
        let (cli, backlog) = (self.cli, &[Workload::Backlog]);
        let styles = cli.among(&Operator::STYLES);
        let namespaces = [
            (Growth::Namespaces, Case::Namespaces(cli.namespaces)),
            (Growth::Glob, Case::Glob(cli.namespaces)),
        ];
        let bytes = [(Growth::Bytes, Case::Large { objects: cli.large_objects, kibibytes: 50 })];
        for parts in [&namespaces[..], &bytes] {
            let chosen = parts.iter().filter(|(growth, _)| cli.grows(*growth));
            let (small, large): (Vec<_>, Vec<_>) =
                chosen.map(|&(_, case)| (case, case.tenfold())).unzip();
            self.rounds(run, &small, &styles, backlog).await;
            self.rounds(run, &large, &styles, backlog).await;
        }

        let measured = cli.wants(Workload::Backlog) && cli.sizes.contains(&(10 * cli.main_size()));
        if cli.grows(Growth::Objects) && !measured {
            // The ordinary backlog is the base, so only those that have none saved need it.
            let (small, mut lacking) = (Case::Objects(cli.main_size()), styles.clone());
            lacking.retain(|who| {
                run.results.samples(small, who.name(), Figure::BacklogCpu).is_empty()
            });
            self.rounds(run, &[small], &lacking, backlog).await;
            self.rounds(run, &[small.tenfold()], &styles, backlog).await;
        }
    }

    /// The `cases` share one cluster, so they may differ only in how the operator is started.
    async fn rounds(
        &self,
        run: &mut Run,
        cases: &[Case],
        operators: &[Operator],
        wanted: &[Workload],
    ) {
        let repeated = [Workload::Backlog, Workload::BacklogEdit].map(|w| wanted.contains(&w));
        let rounds = if repeated.contains(&true) { self.cli.repetitions } else { 1 };
        let turns = usize::from(rounds) * cases.len() * operators.len();
        if turns == 0 || wanted.is_empty() {
            return;
        }
        // A lone backlog needs no snapshot. But the judged ones all get a new API server, so that
        // samples from separate runs compare.
        let lone = turns == 1 && !wanted.contains(&Workload::BacklogEdit);
        let snapshot = !lone || cases[0] == Case::Objects(JUDGED_OBJECTS);
        run.announce(&format!("Creating {}", cases[0].title()));
        let cluster = match Cluster::populate(cases[0], snapshot).await {
            Ok(cluster) => cluster,
            Err(error) => return run.carry_on(Err(error)),
        };
        for round in 1..=rounds {
            let mut wanted = wanted.to_vec();
            wanted.retain(|workload| round == rounds || !AFTER_BACKLOG.contains(workload));
            for &case in cases {
                for &operator in operators {
                    let outcome =
                        with_logs(self.turn(run, &cluster, case, operator, &wanted)).await;
                    run.carry_on(outcome);
                }
            }
        }
    }

    async fn turn(
        &self,
        run: &mut Run,
        cluster: &Cluster,
        case: Case,
        operator: Operator,
        wanted: &[Workload],
    ) -> Result<()> {
        let (cli, who) = (self.cli, operator.name());
        let launch = self.programs.operator_for(case, &cluster.lab, operator)?;
        if wanted.contains(&Workload::BacklogEdit) {
            run.sample(case, who, Workload::BacklogEdit, backlog::edit(cluster, &launch)).await?;
        }
        if wanted == [Workload::BacklogEdit] {
            return Ok(());
        }
        let (process, start) = backlog::start(cluster, &launch).await?;
        let drain = backlog::drain(cluster, &process, start);
        if wanted.contains(&Workload::Backlog) {
            run.sample(case, who, Workload::Backlog, drain).await?;
        } else {
            run.announce(&format!("Handling {}: {who}", case.title()));
            drain.await?;
        }

        let times = |workload, times| if wanted.contains(&workload) { 0..times } else { 0..0 };
        // These are cheap beside the backlog that they need.
        let at_least_three = cli.repetitions.max(3);
        let mut handled = Handled::new(cluster, &launch, operator);
        for _ in times(Workload::Edits, at_least_three) {
            run.sample(case, who, Workload::Edits, handled.edits(&process, cli.edits.into()))
                .await?;
        }
        if wanted.contains(&Workload::Idle) {
            let period = Duration::from_secs(cli.idle.into());
            run.sample(case, who, Workload::Idle, handled::idle(&process, period)).await?;
        }
        drop(process);
        for _ in times(Workload::Restart, at_least_three) {
            run.sample(case, who, Workload::Restart, handled.restart()).await?;
        }
        for _ in times(Workload::Relists, cli.repetitions) {
            run.sample(case, who, Workload::Relists, handled.relists()).await?;
        }
        Ok(())
    }
}
