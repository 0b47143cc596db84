//! Real kopf and the Python linters, each in a cached virtual environment of pinned packages.
//!
//! The first use installs from PyPI with `python3`. The cache is that of the control plane.

use std::{
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result};

use crate::{
    Lab, Launch,
    tools::{cache, cached, run},
};

/// A virtual environment.
#[derive(Clone, Copy, Debug)]
pub struct Venv {
    name: &'static str,
    requirements: &'static str,
}

/// kopf 1.45.2.
pub const LATEST: Venv =
    Venv { name: "kopf-1.45.2", requirements: include_str!("../kopf/kopf-1.45.2.txt") };
/// kopf 1.36.1, which writes timestamps without an offset, and progress to the status too.
pub const OLD: Venv =
    Venv { name: "kopf-1.36.1", requirements: include_str!("../kopf/kopf-1.36.1.txt") };
const LINTERS: Venv = Venv { name: "linters", requirements: include_str!("../kopf/linters.txt") };

impl Venv {
    /// The environment's interpreter. This blocks while it, or another process, installs it.
    pub fn python(self) -> Result<PathBuf> {
        let pins = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.requirements);
        cached(&format!("{}-{pins:016x}", self.name), "bin/python", |dir| {
            run(Command::new("python3").args(["-m", "venv"]).arg(dir))
                .context("install Python 3.11 or later, with its venv module")?;
            let pip =
                ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"];
            run(Command::new(dir.join("bin/python")).args(pip).args(self.requirements.lines()))
        })
    }

    /// Prepares `kopf run --standalone script` with the lab's kubeconfig and namespace. kopf has
    /// no `/readyz`, so [`spawn`](Launch::spawn) it.
    ///
    /// The script should log in with `kopf.login_with_kubeconfig` alone: left to itself, kopf
    /// prefers the service account of a pod that it finds itself in.
    pub async fn operator(self, lab: &Lab, script: impl AsRef<Path>) -> Result<Launch> {
        let python = tokio::task::spawn_blocking(move || self.python()).await??;
        let python = python.to_str().context("the cache's path is not UTF-8")?;
        let launch = lab.program(python).args(["-m", "kopf", "run", "--standalone"]);
        Ok(launch.arg(script.as_ref()).env("PYTHONPYCACHEPREFIX", cache()?.join("pycache")))
    }
}

/// Runs ruff and mypy over all the Python in the repository.
pub fn lint() -> Result<()> {
    let (linters, kopf) = (LINTERS.python()?, LATEST.python()?);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let tool = |args: &[&str]| {
        let mut command = Command::new(&linters);
        command.current_dir(&root).arg("-m").args(args);
        command
    };
    run(&mut tool(&["ruff", "check"]))?;
    run(&mut tool(&["ruff", "format", "--check"]))?;
    run(tool(&["mypy", "--python-executable"]).arg(kopf).arg("."))
}
