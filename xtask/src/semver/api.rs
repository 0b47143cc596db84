//! Compares the crates' API with a revision's, using cargo-semver-checks.

use std::{collections::BTreeSet, path::Path, process::Stdio};

use anyhow::{Context as _, Result, bail};

use super::{
    changelog::{Upgrades, advice},
    report::{self, Break},
    revision::Revision,
};
use crate::{
    cargo::program,
    tool,
    workspace::{Package, Workspace},
};

const TOOL: &str = "cargo-semver-checks";
/// Each version reads the rustdoc JSON of only a few Rust releases. This one reads that of 1.95.
const VERSION: &str = "0.51.0";
/// The oldest that k8s-openapi offers. It does not compile until one is chosen.
const KUBERNETES: &str = "1.33";
/// The tool's exit code when it has run to the end and found breaks.
const FOUND_BREAKS: i32 = 100;

/// Returns a sentence for each break that the changelog does not name.
pub(super) fn check(
    workspace: &Workspace,
    packages: &[&Package],
    revision: &Revision,
    upgrades: &Upgrades,
) -> Result<Vec<String>> {
    let tool = tool::pinned(workspace, "semver-checks", VERSION)?;
    let mut problems = Vec::new();
    for Package { name, .. } in packages {
        if !revision.has_crate(name)? {
            eprintln!("semver: {name} is new, so there is nothing to compare it with");
            continue;
        }
        for Break { item, what } in compare(workspace, &tool, name, revision)? {
            if !upgrades.name_item(name, &item) {
                problems.push(format!("{name}: {what}: {}", advice(&item)));
            }
        }
    }
    Ok(problems)
}

/// One package at a time, because the report does not say which package a finding is in.
fn compare(
    workspace: &Workspace,
    tool: &Path,
    package: &str,
    revision: &Revision,
) -> Result<BTreeSet<Break>> {
    let mut command = program(tool);
    command.args(["semver-checks", "--color=never", "--all-features", "--package", package]);
    // No change of the version number excuses a break.
    command.args(["--release-type", "minor", "--baseline-rev", revision.commit()]);
    // The tool would otherwise compile the dependencies anew for each side of each crate.
    command.env("CARGO_BUILD_BUILD_DIR", workspace.target.join("semver-build"));
    command.env("K8S_OPENAPI_ENABLED_VERSION", KUBERNETES).stderr(Stdio::inherit());
    let output = command.output().with_context(|| format!("cannot run {TOOL}"))?;

    let printed = String::from_utf8_lossy(&output.stdout);
    eprint!("{printed}");
    let breaks = report::breaks(package, &printed);
    match (output.status.code(), breaks.is_empty()) {
        (Some(0), true) | (Some(FOUND_BREAKS), false) => Ok(breaks),
        (Some(0 | FOUND_BREAKS), _) => bail!("cannot understand the report on {package}"),
        _ => bail!("{TOOL} could not compare {package} ({})", output.status),
    }
}
