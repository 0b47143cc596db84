//! `cargo xtask bench`.

use std::{os::unix::process::CommandExt as _, process::Command};

use anyhow::{Context as _, Result};

use crate::cargo::{build, on_workspace, optimised, run};

/// Builds the harness and what it measures, and lets the harness take our place.
pub(crate) fn compare(args: &[&str]) -> Result<()> {
    let built = build(on_workspace("build").args(["--bins", "--examples"]))?;
    let harness = built.into_iter().find(|executable| executable.target == "bench");
    let harness = harness.context("the workspace has no binary named bench")?.path;
    if !args.iter().any(|arg| ["--debug-build", "--report", "--help", "-h"].contains(arg)) {
        optimised()?;
    }
    Err(Command::new(harness).args(args).exec().into())
}

pub(crate) fn micro(args: &[&str]) -> Result<()> {
    let target = ["--features", "hearken-benches/micro", "--bench", "micro", "--"];
    run(on_workspace("bench").args(target).args(args))
}
