//! Runs the reference operator and its peers side by side: `cargo xtask bench`.

mod backlog;
mod calls;
mod chart;
mod children;
mod cli;
mod cluster;
mod contender;
mod environment;
mod faults;
mod figure;
mod handled;
mod markdown;
mod plan;
mod population;
mod replay;
mod report;
mod requests;
mod results;
mod run;
mod targets;
mod usage;
mod wait;

use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use clap::Parser as _;

use crate::{cli::Cli, contender::Programs, plan::Plan, run::Run};

#[tokio::main]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let this = env::current_exe()?;
    let target = this.ancestors().nth(2).context("cannot find the target directory")?;
    let profile = if cli.debug_build { "debug" } else { "release" };
    let dir = target.join("bench").join(profile);
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let file = dir.join("results.json");
    let mut run = Run::load(&file, cli.add)?;

    if cli.report {
        ensure!(file.exists(), "there are no results in {}", file.display());
    } else {
        let programs = Programs::gather(&target.join(profile), &dir, cli.operators()).await?;
        run.results.environment.extend(environment::describe(&programs, profile).await?);
        Plan { cli: &cli, programs: &programs }.measure(&mut run).await?;
    }

    print!("{}{}", report::render(&run.results), targets::render(&run.results));
    let chart = cli.chart.unwrap_or_else(|| dir.join("chart.svg"));
    fs::write(&chart, chart::render(&run.results))
        .with_context(|| format!("cannot write {}", chart.display()))?;
    eprintln!("\nresults: {}\nchart:   {}", file.display(), chart.display());
    ensure!(run.failures == 0, "{} parts of the run failed; see above", run.failures);
    Ok(())
}
