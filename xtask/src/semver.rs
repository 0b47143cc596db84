//! `cargo xtask semver`.

use std::{path::PathBuf, process::Command};

use anyhow::{Context as _, Result};

use crate::{
    cargo::{cargo, output, program, run},
    workspace::Workspace,
};

const TOOL: &str = "cargo-semver-checks";
/// Each version reads the rustdoc JSON of only a few Rust releases. This one reads that of 1.95.
const VERSION: &str = "0.51.0";
/// The oldest that k8s-openapi offers. It does not compile until one is chosen.
const KUBERNETES: &str = "1.33";

pub(crate) fn check(workspace: &Workspace, revision: &str, crates: &[&str]) -> Result<()> {
    let packages = workspace.choose(crates)?;
    let mut resolve = program("git");
    resolve.args(["rev-parse", "--verify", "--quiet", "--end-of-options"]);
    let commit = output(resolve.arg(format!("{revision}^{{commit}}")))
        .with_context(|| format!("{revision:?} is not a commit of this repository"))?;

    let mut command = program(tool(workspace)?);
    command.args(["semver-checks", "--baseline-rev", commit.trim(), "--all-features"]);
    // No change of the version number excuses a break.
    command.args(["--release-type", "minor"]);
    command.args(packages.iter().flat_map(|package| ["--package", &package.name]));
    // The tool would otherwise compile the dependencies anew for each side of each crate.
    command.env("CARGO_BUILD_BUILD_DIR", workspace.target.join("semver-build"));
    run(command.env("K8S_OPENAPI_ENABLED_VERSION", KUBERNETES))
}

/// The pinned version, from the `PATH` if it is there.
fn tool(workspace: &Workspace) -> Result<PathBuf> {
    let root = workspace.target.join("tools");
    let own = root.join("bin").join(TOOL);
    let is_pinned = |path: &PathBuf| {
        let answer = Command::new(path).args(["semver-checks", "--version"]).output();
        answer.is_ok_and(|answer| {
            answer.stdout.trim_ascii_end().ends_with(format!(" {VERSION}").as_bytes())
        })
    };
    if let Some(found) = [TOOL.into(), own.clone()].into_iter().find(is_pinned) {
        return Ok(found);
    }
    let mut install = cargo("install");
    // Optimising it would take longer than all that it then saves.
    install.args([TOOL, "--version", VERSION, "--locked", "--debug", "--root"]).arg(root);
    run(install.env("CARGO_PROFILE_DEV_DEBUG", "false"))
        .with_context(|| format!("cannot install {TOOL} {VERSION}; put it on the PATH"))?;
    Ok(own)
}
