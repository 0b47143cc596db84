//! `cargo xtask explore`: the pace of an exploration, and whether repeats raise a false alarm.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum as _;
use futures::{StreamExt as _, stream};
use hearken_tests::explore::Subject;

/// For a whole exploration of the children style, with its reference runs, on two cores.
const GOAL_PER_PLAN: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The operators to explore. The default is all
    subjects: Vec<Subject>,
    /// How often each is explored
    #[arg(long, default_value_t = 10)]
    repeats: usize,
    /// How many explorations run at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let subjects =
        if args.subjects.is_empty() { Subject::value_variants() } else { &args.subjects };
    let pace = match subjects.contains(&Subject::ChildrenStyle) {
        true => Some(measure().await?),
        false => None,
    };

    let runs = (0..args.repeats).flat_map(|_| subjects);
    let runs = runs.map(|subject| async move { (subject, subject.explore().await) });
    let mut runs = stream::iter(runs).buffer_unordered(args.jobs.into());
    let (mut plans, mut missed, mut alarms) = (0, 0, 0);
    while let Some((subject, outcome)) = runs.next().await {
        match outcome {
            Ok(report) => {
                let (passed, not_made) = (report.passed().len(), report.missed().len());
                println!("{subject:?}: {passed} plans passed, {not_made} could not be carried out");
                (plans, missed) = (plans + passed, missed + not_made);
            }
            Err(error) => {
                println!("{subject:?}: FAILED\n{error:#}");
                alarms += 1;
            }
        }
    }
    println!("{plans} plans passed, {missed} could not be carried out; alarms: {alarms}.");
    ensure!(alarms == 0, "{alarms} explorations raised an alarm");
    ensure!(pace.is_none_or(|pace| pace <= GOAL_PER_PLAN), "the pace misses its goal");
    Ok(())
}

/// Explores the children style with nothing beside it.
async fn measure() -> Result<Duration> {
    let report = Subject::ChildrenStyle.explore().await?;
    let pace = report.elapsed().div_f64(report.passed().len() as f64);
    println!("The children style, alone: {report}");
    println!("That is {pace:.2?} a plan. The goal is {GOAL_PER_PLAN:?}.\n");
    Ok(pace)
}
