//! Real kopf and the Python linters, each in a cached virtual environment of pinned packages.
//!
//! The first use installs from PyPI with `python3`. The cache is that of the control plane.

use std::{
    env, fs,
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result, ensure};

use crate::{Lab, Launch};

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
        let (cache, name) = (cache()?, format!("{}-{pins:016x}", self.name));
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let lock = fs::File::create(cache.join(format!("{name}.lock")))?;
        lock.lock()?;

        let dir = cache.join(name);
        let (python, complete) = (dir.join("bin/python"), dir.join("complete"));
        // The interpreter is a link, which dangles once the system's Python has been replaced.
        if !(complete.exists() && python.exists()) {
            eprintln!("installing {} in {}", self.name, dir.display());
            run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&dir))
                .context("install Python 3.11 or later, with its venv module")?;
            let pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"];
            run(Command::new(&python).args(pip).arg("--no-deps").args(self.requirements.lines()))?;
            fs::write(complete, "")?;
        }
        Ok(python)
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

fn cache() -> Result<PathBuf> {
    let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = path("HEARKEN_CACHE_DIR").or_else(|| Some(user()?.join("hearken")));
    Ok(std::path::absolute(cache.context("there is no home directory; set HEARKEN_CACHE_DIR")?)?)
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
