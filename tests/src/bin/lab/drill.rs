//! `cargo xtask drill`: each drill's figures beside their goals.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt as _, stream};
use hearken_tests::drill::{Drill, Figure, Sheet};

#[derive(clap::Args)]
#[command(after_help = "With --release, the reference operator is an optimised build.")]
pub(crate) struct Args {
    /// A drill, or the first words of several, such as `token-rotation`. `idle`, `backlog`,
    /// `churn`, `large-objects` and `shard-speedup` take minutes, and run only if named
    name: Option<String>,
    /// How many drills run at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// How long `idle` lasts
    #[arg(long, default_value_t = 10)]
    minutes: u32,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let drills = choose(&args)?;
    let width = drills.iter().map(|drill| drill.name().len()).fold("DRILL".len(), usize::max);
    println!("{:width$}  {:>11}  {:>9}  WHAT", "DRILL", "MEASURED", "GOAL");

    let runs = drills.iter().map(|drill| async move {
        let sheet = Sheet::default();
        let outcome = drill.run(sheet.clone()).await;
        (drill.name(), sheet.figures(), outcome.err())
    });
    let mut runs = stream::iter(runs).buffer_unordered(args.jobs.into());
    let (mut misses, mut failures) = (0, Vec::new());
    while let Some((name, figures, error)) = runs.next().await {
        for (index, figure) in figures.iter().enumerate() {
            println!("{:width$}  {}", if index == 0 { name } else { "" }, row(figure));
        }
        misses += figures.iter().filter(|figure| figure.is_miss()).count();
        if let Some(error) = error {
            let error = format!("{error:#}");
            println!("{name:width$}  FAILED: {}", error.lines().next().unwrap_or_default());
            failures.push(format!("\n=== {name} ===\n{error}"));
        }
    }
    failures.iter().for_each(|failure| eprintln!("{failure}"));
    let (failed, all) = (failures.len(), drills.len());
    ensure!(failed + misses == 0, "{failed} of {all} drills failed; goals missed: {misses}");
    println!("\nEvery outcome is right, and every goal is met.");
    Ok(())
}

fn choose(args: &Args) -> Result<Vec<Drill>> {
    let mut drills = Drill::all();
    let Some(name) = &args.name else { return Ok(drills) };
    drills.extend([Drill::shard_speedup(), Drill::large_objects(200)]);
    drills.push(Drill::idle(Duration::from_mins(args.minutes.into())));
    for style in ["handlers", "reconcile", "observe"] {
        drills.extend([Drill::backlog(style, 5_000), Drill::churn(style, 20_000)]);
    }
    let names: Vec<_> = drills.iter().map(|drill| format!("\n  {}", drill.name())).collect();
    drills.retain(|drill| format!("{}-", drill.name()).starts_with(&format!("{name}-")));
    ensure!(
        !drills.is_empty(),
        "there is no drill {name:?}; choose one of these{}",
        names.concat()
    );
    Ok(drills)
}

fn row(figure: &Figure) -> String {
    let Figure { what, measured, goal, unit } = figure;
    let goal = goal.map_or(String::new(), |goal| format!("{goal} {unit:3}"));
    let verdict = if figure.is_miss() { "  <- MISSED" } else { "" };
    format!("{measured:7.2} {unit:3}  {goal:>9}  {what}{verdict}")
}
