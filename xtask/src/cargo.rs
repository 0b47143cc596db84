//! Runs cargo and other programs.
//!
//! Cargo picks the dependencies' features from the selected packages, and from whether any selected
//! target uses dev-dependencies. The everyday builds select the whole workspace and such a target,
//! so each dependency is compiled once.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

pub(crate) fn cargo(subcommand: &str) -> Command {
    let mut command = program(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.arg(subcommand);
    command
}

/// A program that runs in the workspace's root.
pub(crate) fn program(name: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(name);
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    // `cargo run` describes this package in these. Build scripts that watch them would otherwise
    // run again, and rebuild their dependents, at each switch between xtask and plain cargo.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

pub(crate) fn on_workspace(subcommand: &str) -> Command {
    let mut command = cargo(subcommand);
    command.args(["--workspace", "--locked"]);
    command
}

/// Shows `command`, and runs it.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let shown = show(command);
    eprintln!("$ {shown}");
    let status = command.status().with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(status.success(), "`{shown}` failed ({status})");
    Ok(())
}

/// Runs `command`, and returns what it printed on stdout.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let shown = show(command);
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(output.status.success(), "`{shown}` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn show(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = std::iter::once(program).chain(command.get_args());
    // The names of selected tests would fill the screen.
    let words = words.take_while(|word| *word != "--exact").map(|word| word.to_string_lossy());
    words.collect::<Vec<_>>().join(" ")
}

/// A program that cargo has built.
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    pub(crate) target: String,
    pub(crate) manifest: PathBuf,
    pub(crate) is_test: bool,
}

pub(crate) fn build(command: &mut Command) -> Result<Vec<Executable>> {
    eprintln!("$ {}", show(command));
    let messages = output(command.arg("--message-format=json-render-diagnostics"))?;
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(Executable {
            path: message["executable"].as_str()?.into(),
            target: message["target"]["name"].as_str()?.into(),
            manifest: message["manifest_path"].as_str()?.into(),
            is_test: message["profile"]["test"] == true,
        })
    };
    Ok(messages.lines().filter_map(executable).collect())
}

/// Builds the programs that are measured, which alone are worth optimising.
pub(crate) fn optimised() -> Result<Vec<Executable>> {
    let binaries = ["widget-operator", "kube-operator", "stream-reader"];
    let binaries = binaries.into_iter().flat_map(|name| ["--bin", name]);
    build(on_workspace("build").arg("--release").args(binaries))
}

/// Builds the workspace's binaries and examples, and returns a command for the `lab` binary.
pub(crate) fn lab() -> Result<Command> {
    let built = build(on_workspace("build").args(["--bins", "--examples"]))?;
    let lab = built.into_iter().find(|executable| executable.target == "lab");
    Ok(Command::new(lab.context("the workspace has no binary named lab")?.path))
}
