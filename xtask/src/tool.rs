//! Cargo's third-party subcommands, each at a pinned version.

use std::{path::PathBuf, process::Command};

use anyhow::{Context as _, Result};

use crate::{
    cargo::{cargo, run},
    workspace::Workspace,
};

/// The program `cargo-<subcommand>`: from the `PATH` if this version is there, or else built once
/// under `target/`.
pub(crate) fn pinned(workspace: &Workspace, subcommand: &str, version: &str) -> Result<PathBuf> {
    let (name, root) = (format!("cargo-{subcommand}"), workspace.target.join("tools"));
    let own = root.join("bin").join(&name);
    let is_pinned = |path: &PathBuf| {
        let answer = Command::new(path).args([subcommand, "--version"]).output();
        answer.is_ok_and(|answer| {
            answer.stdout.trim_ascii_end().ends_with(format!(" {version}").as_bytes())
        })
    };
    if let Some(found) = [(&name).into(), own.clone()].into_iter().find(is_pinned) {
        return Ok(found);
    }
    let mut install = cargo("install");
    // Optimising it would take longer than all that it then saves.
    install.args([&name, "--version", version, "--locked", "--debug", "--root"]).arg(root);
    run(install.env("CARGO_PROFILE_DEV_DEBUG", "false"))
        .with_context(|| format!("cannot install {name} {version}; put it on the PATH"))?;
    Ok(own)
}
