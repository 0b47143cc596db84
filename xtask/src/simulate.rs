//! `cargo xtask simulate`.

use std::os::unix::process::CommandExt as _;

use anyhow::Result;

use crate::cargo::cargo;

/// The profile has a directory of its own, so building only this package rebuilds nothing else.
pub(crate) fn run(args: &[&str]) -> Result<()> {
    let mut command = cargo("run");
    command.args(["--locked", "--profile", "simulation", "--package", "hearken-simulation", "--"]);
    Err(command.args(args).exec().into())
}
