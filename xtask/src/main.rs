//! The workspace's chores: `cargo xtask <command>`.

mod bench;
mod cargo;
mod doc;
mod drill;
mod features;
mod fuzz;
mod package;
mod semver;
mod simulate;
mod suite;
mod tidy;
mod tool;
mod workspace;

use std::{env, os::unix::process::CommandExt as _, process::ExitCode};

use anyhow::{Result, bail};

use crate::{
    cargo::{cargo, run},
    workspace::Workspace,
};

const USAGE: &str = "\
Usage: cargo xtask <command>

  demo                      Run the reference operator through the five founding failures
  test [suite] [-- filter]  Run every test, or one suite
  drill [name] [--release]  Time the recovery from each fault, or from one
  explore [options]         Time the crash exploration, and repeat it to look for false alarms
  soak [options]            Strike an operator with random faults, then check its work
  simulate [options]        Run the engine against a model of the API server, on many seeds
  fuzz [target] [options]   Fuzz each parser, or one, for ten minutes or for --minutes N
  bench [options]           Measure the reference operator beside kube-rs and kopf
  bench micro [filter]      Run the Criterion benchmarks
  cluster                   Keep a control plane up, and print its kubeconfig
  tidy                      Check dependencies, imports, files, and the docs' links and samples
  python                    Check the Python files with ruff and mypy
  ci                        Run rustfmt's check, clippy, cargo check, tidy, doc, python and the tests
  doc                       Build the API docs with all features, and fail on a warning
  features [crate...]       Check each published crate alone, and each of its features alone
  package-check [options]   Generate and test a new project, from the packages and from a git URL;
                            with --own-features, lend its dependencies none of our features
  semver <rev> [crate...]   Fail on a changed fixture, or a break since <rev> with no upgrade step
  old-manual <rev>          Check that the programs in the manual of <rev> still build";

fn main() -> ExitCode {
    let args: Vec<_> =
        env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned()).collect();
    match dispatch(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(args: &[&str]) -> Result<()> {
    match args {
        ["help" | "--help" | "-h"]
        | [
            "test" | "fuzz" | "tidy" | "ci" | "doc" | "features" | "package-check" | "semver"
            | "old-manual",
            "--help" | "-h",
        ] => {
            println!("{USAGE}");
            Ok(())
        }
        ["test"] => suite::run_all(&[]),
        ["test", "--", filter @ ..] => suite::run_all(filter),
        ["test", "explore"] => {
            suite::run_one(&Workspace::load()?, "explore", &[])?;
            dispatch(&["explore"])
        }
        ["test", name] => suite::run_one(&Workspace::load()?, name, &[]),
        ["test", name, "--", filter @ ..] => suite::run_one(&Workspace::load()?, name, filter),
        ["bench", "micro", filter @ ..] => bench::micro(filter),
        ["bench", options @ ..] => bench::compare(options),
        ["simulate", options @ ..] => simulate::run(options),
        ["fuzz", options @ ..] => fuzz::run(&Workspace::load()?, options),
        ["tidy"] => tidy::run(&Workspace::load()?),
        ["python"] => python(),
        ["ci"] => ci(),
        ["doc"] => doc::check(&Workspace::load()?),
        ["features", crates @ ..] => features::check(&Workspace::load()?, crates),
        ["package-check"] => package::check(&Workspace::load()?, false),
        ["package-check", "--own-features"] => package::check(&Workspace::load()?, true),
        ["semver" | "old-manual"] => {
            bail!("name the git revision to compare with, such as the last release's tag")
        }
        ["semver", revision, crates @ ..] => semver::check(&Workspace::load()?, revision, crates),
        ["old-manual", revision] => semver::check_manual(&Workspace::load()?, revision),
        // The lab takes our place, so that it alone decides what Ctrl-C does.
        ["drill", options @ ..] => drill::run(options),
        ["demo" | "explore" | "soak" | "cluster", ..] => {
            Err(cargo::lab()?.args(args).exec().into())
        }
        [] => bail!("no command was given\n\n{USAGE}"),
        _ => bail!("cannot understand {:?}\n\n{USAGE}", args.join(" ")),
    }
}

fn ci() -> Result<()> {
    run(cargo("fmt").args(["--all", "--check"]))?;
    // The cfg reaches only the workspace's own crates, and adds the code that the fuzzer runs.
    let lints = ["--all-targets", "--", "-D", "warnings", "--cfg", "fuzzing"];
    run(cargo::on_workspace("clippy").args(lints))?;
    run(cargo::on_workspace("check").arg("--all-targets"))?;
    let workspace = Workspace::load()?;
    tidy::run(&workspace)?;
    doc::check(&workspace)?;
    python()?;
    suite::run_all(&[])
}

fn python() -> Result<()> {
    run(cargo::lab()?.arg("python"))
}
