//! The commands of `cargo xtask` that need a control plane.

mod demo;
mod drill;
mod explore;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use hearken_testkit::{ControlPlane, Installer};
use hearken_tests::soak::Soak;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Install the control plane's binaries, if they are missing
    Install,
    /// Check the Python files with ruff and mypy
    Python,
    /// Keep a control plane up, and print its kubeconfig
    Cluster,
    /// Run the reference operator through the five founding failures
    Demo,
    /// Time the recovery from each fault, or from one
    Drill(drill::Args),
    /// Time the crash exploration, and repeat it to look for false alarms
    Explore(explore::Args),
    /// Strike the reference operator with random faults, and check its work
    Soak(Soak),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = run(Command::parse()).await;
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Install => install(),
        Command::Python => hearken_tests::kopf::lint(),
        Command::Cluster => cluster().await,
        Command::Demo => demo::run().await,
        Command::Drill(args) => drill::run(args).await,
        Command::Explore(args) => explore::run(args).await,
        Command::Soak(settings) => soak(settings).await,
    }
}

async fn soak(soak: Soak) -> Result<()> {
    println!("Soaking with --seed {}.", soak.seed);
    println!("{}", soak.run(|round| println!("{round}")).await?);
    Ok(())
}

fn install() -> Result<()> {
    let binaries = Installer::from_env().install()?;
    eprintln!("using {}\n  and {}", binaries.apiserver().display(), binaries.etcd().display());
    Ok(())
}

async fn cluster() -> Result<()> {
    let has_controllers = Installer::from_env().install()?.controller_manager().is_some();
    if !has_controllers {
        eprintln!("There is no kube-controller-manager here, so nothing will collect garbage.");
    }
    eprintln!("Starting a control plane on loopback.");
    let plane = ControlPlane::builder().controller_manager(has_controllers).start().await?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let kubectl = plane.kubectl().unwrap_or("kubectl".as_ref());
    println!("The API server is at {}. In another terminal:\n", plane.url());
    println!("    export KUBECONFIG={}", quoted(&plane.kubeconfig_path()));
    println!("    {} get namespaces\n", quoted(kubectl));
    println!("Ctrl-C stops it and deletes its data.");
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// A path as one word for a shell.
fn quoted(path: &std::path::Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
