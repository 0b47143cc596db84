//! `cargo xtask features`.
//!
//! In a build of the workspace, one crate's choice of features hides what another forgot to ask for.

use std::iter::once;

use anyhow::{Result, ensure};

use crate::{
    cargo::{cargo, run},
    workspace::Workspace,
};

const JSON: &str = "hearken-json";
/// What a user's build may have. The workspace's tests have `raw_value` alone.
const SERDE_JSON_FEATURES: [&str; 2] =
    ["", "serde_json/arbitrary_precision,serde_json/preserve_order,serde_json/raw_value"];

pub(crate) fn check(workspace: &Workspace, crates: &[&str]) -> Result<()> {
    let mut failures = Vec::new();
    for package in workspace.choose(crates)? {
        for feature in once(None).chain(package.features.iter().map(Some)) {
            let mut command = cargo("clippy");
            command.args(["--locked", "--package", &package.name, "--no-default-features"]);
            command.args(feature.map(|feature| format!("--features={feature}")));
            // They choose k8s-openapi's version, so this also shows that docs.rs can build it.
            command.args(&package.docs_args).args(["--no-deps", "--", "-D", "warnings"]);
            failures.extend(run(&mut command).err().map(|error| error.to_string()));
        }
    }
    if crates.is_empty() || crates.contains(&JSON) {
        for features in SERDE_JSON_FEATURES {
            let mut command = cargo("test");
            command.args(["--locked", "--package", JSON, "--features", features]);
            failures.extend(run(&mut command).err().map(|error| error.to_string()));
        }
    }
    ensure!(failures.is_empty(), "not everything builds alone\n  {}", failures.join("\n  "));
    eprintln!("features: each crate and each feature builds alone, with no warning");
    Ok(())
}
