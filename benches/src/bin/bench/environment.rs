//! The versions and the hardware behind the figures.

use std::{collections::BTreeMap, ffi::OsStr, fs, process::Command, thread};

use anyhow::{Context as _, Result};
use hearken_testkit::Installer;

use crate::{contender::Programs, usage::field};

pub(crate) async fn describe(
    programs: &Programs,
    profile: &str,
) -> Result<BTreeMap<String, String>> {
    let servers = tokio::task::spawn_blocking(|| Installer::from_env().install()).await??;
    let read = |path| fs::read_to_string(path).context("the benchmarks need Linux's /proc");
    let (cpus, memory) = (read("/proc/cpuinfo")?, read("/proc/meminfo")?);
    let machine = format!(
        "{} cores of {}, {:.0} GiB",
        thread::available_parallelism()?,
        field(&cpus, "model name").unwrap_or(std::env::consts::ARCH),
        crate::usage::mebibytes(&memory, "MemTotal")? / 1024.0,
    );
    let lock = include_str!("../../../../Cargo.lock");
    let kube = lock.split_once("name = \"kube-runtime\"\nversion = \"");
    let kube = kube.and_then(|(_, rest)| rest.split('"').next()).context("kube is not locked")?;
    let commit = ["-C", env!("CARGO_MANIFEST_DIR"), "describe", "--always", "--dirty"];
    let mut facts = vec![
        ("Machine", machine),
        ("System", first_line("uname", &["-sr"])),
        ("Hearken", format!("{}, {profile} build", first_line("git", &commit))),
        ("Rust", first_line("rustc", &["--version"])),
        ("kube-rs", kube.into()),
        ("API server", first_line(servers.apiserver(), &["--version"])),
        ("etcd", first_line(servers.etcd(), &["--version"]).replace("etcd Version: ", "")),
    ];
    if let Some(python) = &programs.python {
        let script = "import kopf, platform; print(kopf.__version__, 'on Python', platform.python_version())";
        facts.push(("kopf", first_line(python, &["-c", script])));
    }
    Ok(facts.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn first_line(program: impl AsRef<OsStr>, args: &[&str]) -> String {
    let output = Command::new(program).args(args).output().map(|output| output.stdout);
    String::from_utf8_lossy(&output.unwrap_or_default()).lines().next().unwrap_or("unknown").into()
}
