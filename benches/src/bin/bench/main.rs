//! Runs the reference operator and its peers side by side: `cargo xtask bench`.

mod chart;
mod cluster;
mod contender;
mod environment;
mod faults;
mod replay;
mod report;
mod results;
mod targets;
mod usage;
mod wait;
mod workloads;

use std::{
    env, fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use hearken_tests::with_logs;

use crate::{
    cluster::Cluster,
    contender::{Operator, Programs},
    results::{Results, Workload},
};

/// Measures the reference operator and its peers against a control plane of its own.
///
/// A run replaces the saved results of what it measured, and keeps the rest.
#[derive(Parser)]
#[command(name = "cargo xtask bench", bin_name = "cargo xtask bench")]
#[command(after_help = "`cargo xtask bench micro [filter]` runs the Criterion benchmarks.")]
struct Cli {
    /// Numbers of objects. Idling and the replay use only the largest
    #[arg(long, value_delimiter = ',', default_value = "2000,20000")]
    #[arg(value_parser = value_parser!(u32).range(1..=500_000))]
    sizes: Vec<u32>,
    /// The operators to run [default: all]
    #[arg(long, value_delimiter = ',')]
    operators: Vec<Operator>,
    /// The workloads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// N backlogs, N rounds of five relists, N+2 restarts, 2N+3 replays and 100(N+1) edits
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    repetitions: u16,
    /// How long an idle operator is observed
    #[arg(long, value_name = "SECONDS", default_value_t = 15)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    idle: u16,
    /// How long to wait for an operator after a fault
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    cap: u16,
    /// Measure unoptimised binaries, to try the harness. Their results are kept apart
    #[arg(long)]
    debug_build: bool,
    /// Measure nothing: print the saved results, and draw their chart
    #[arg(long)]
    report: bool,
    /// Where to draw the chart [default: beside the results]
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Cli {
    fn operators(&self) -> &[Operator] {
        if self.operators.is_empty() { Operator::value_variants() } else { &self.operators }
    }

    fn wants(&self, workload: Workload) -> bool {
        self.workloads.is_empty() || self.workloads.contains(&workload)
    }

    fn largest(&self) -> u32 {
        self.sizes.iter().copied().max().unwrap_or_default()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let this = env::current_exe()?;
    let target = this.ancestors().nth(2).context("cannot find the target directory")?;
    let profile = if cli.debug_build { "debug" } else { "release" };
    let dir = target.join("bench").join(profile);
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let file = dir.join("results.json");
    let mut run = Run { results: Results::load(&file)?, file, failures: 0, began: Instant::now() };

    if cli.report {
        ensure!(run.file.exists(), "there are no results in {}", run.file.display());
    } else {
        let programs = Programs::gather(&target.join(profile), &dir, cli.operators()).await?;
        run.results.environment.extend(environment::describe(&programs, profile).await?);
        run.measure(&cli, &programs).await?;
    }

    print!("{}{}", report::render(&run.results), targets::render(&run.results));
    let chart = cli.chart.unwrap_or_else(|| dir.join("chart.svg"));
    fs::write(&chart, chart::render(&run.results))
        .with_context(|| format!("cannot write {}", chart.display()))?;
    eprintln!("\nresults: {}\nchart:   {}", run.file.display(), chart.display());
    ensure!(run.failures == 0, "{} parts of the run failed; see above", run.failures);
    Ok(())
}

struct Run {
    results: Results,
    file: PathBuf,
    failures: usize,
    began: Instant,
}

impl Run {
    async fn measure(&mut self, cli: &Cli, programs: &Programs) -> Result<()> {
        let repetitions = usize::from(cli.repetitions);
        for &size in &cli.sizes {
            let wanted = |workload: &Workload| {
                cli.wants(*workload) && (*workload != Workload::Idle || size == cli.largest())
            };
            let wanted: Vec<_> = Workload::ON_OBJECTS.into_iter().filter(wanted).collect();
            if wanted.is_empty() {
                continue;
            }
            self.announce(&format!("creating {size} objects"));
            let cluster = Cluster::populate(size).await?;
            let idle = Duration::from_secs(cli.idle.into());
            let plan = workloads::Plan { wanted: &wanted, repetitions, idle };
            for &operator in cli.operators() {
                self.results.forget(size, operator.name(), &wanted);
                let name = format!("{} on {size} objects", operator.name());
                self.part(&name, async |results| {
                    plan.run(&cluster, programs, operator, results).await
                })
                .await?;
            }
        }
        if cli.wants(Workload::Replay) {
            self.part("the replayed stream", async |results| {
                replay::run(programs, cli.largest(), 2 * repetitions + 3, results).await
            })
            .await?;
        }
        if cli.wants(Workload::Faults) {
            let cap = Duration::from_secs(cli.cap.into());
            self.part("the faults", async |results| {
                faults::run(programs, cli.operators(), cap, results).await
            })
            .await?;
        }
        self.announce("done");
        Ok(())
    }

    /// A run is long, so it goes on after a part that fails, and saves after each.
    async fn part(
        &mut self,
        name: &str,
        work: impl AsyncFnOnce(&mut Results) -> Result<()>,
    ) -> Result<()> {
        self.announce(name);
        if let Err(error) = with_logs(work(&mut self.results)).await {
            eprintln!("error: {name}: {error:#}");
            self.failures += 1;
        }
        self.results.save(&self.file)
    }

    fn announce(&self, what: &str) {
        eprintln!("[{:>4} s] {what}", self.began.elapsed().as_secs());
    }
}
