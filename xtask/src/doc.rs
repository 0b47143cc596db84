//! `cargo xtask doc`.

use anyhow::Result;

use crate::{
    cargo::{on_workspace, run},
    workspace::Workspace,
};

/// Examples are selected, and `--all-features` is not used, so that the dependencies which
/// `cargo check --all-targets` has built serve here too.
pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    let mut command = on_workspace("doc");
    command.args(["--no-deps", "--keep-going", "--lib", "--bins", "--examples"]);
    for package in workspace.published() {
        let features = package.features.iter();
        command.args(features.map(|feature| format!("--features={}/{feature}", package.name)));
    }
    run(command.env_remove("CARGO_ENCODED_RUSTDOCFLAGS").env("RUSTDOCFLAGS", "-D warnings"))
}
