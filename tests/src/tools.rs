//! Programs that the tests run, each installed at its first use into the control plane's cache.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};

use crate::{Lab, install::succeeded};

const HELM_VERSION: &str = "4.2.0";

impl Lab {
    /// Runs Helm as an administrator, in the lab's namespace, and gives what it printed.
    ///
    /// It comes from conda-forge, unless `HEARKEN_HELM` has the path of another.
    pub async fn helm(&self, args: &[&str]) -> Result<String> {
        let mut command = self.tool(tokio::task::spawn_blocking(helm).await??);
        command.arg("--kubeconfig").arg(self.plane().kubeconfig_path());
        succeeded(
            "helm",
            command.args(["--namespace", self.namespace()]).args(args).output().await?,
        )
    }

    /// Runs Prometheus's promtool in the lab's directory, and gives what it printed.
    ///
    /// It comes from apt, unless it is on the `PATH`. conda-forge's Prometheus lacks it.
    pub async fn promtool(&self, args: &[&str]) -> Result<String> {
        let mut command = self.tool(tokio::task::spawn_blocking(promtool).await??);
        succeeded("promtool", command.args(args).output().await?)
    }

    /// It sees none of the user's settings.
    fn tool(&self, program: impl AsRef<Path>) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(program.as_ref());
        command.env_clear().env("HOME", self.dir()).current_dir(self.dir());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}

fn helm() -> Result<PathBuf> {
    if let Some(helm) = variable("HEARKEN_HELM") {
        return Ok(std::path::absolute(helm)?);
    }
    cached(&format!("conda-helm-{HELM_VERSION}"), "bin/helm", |dir| {
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path);
        let conda = conda.context("install micromamba, mamba or conda, or set HEARKEN_HELM")?;
        let create = ["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"];
        let package = format!("kubernetes-helm=={HELM_VERSION}");
        run(Command::new(conda).args(create).arg("--prefix").arg(dir).arg(package))
    })
}

fn promtool() -> Result<PathBuf> {
    if let Some(promtool) = on_path("promtool") {
        return Ok(promtool);
    }
    cached("apt-promtool", "usr/bin/promtool", |dir| {
        let apt_get = on_path("apt-get").context("install Prometheus, for its promtool")?;
        // apt keeps its state here, so this needs no root and changes nothing in the system.
        let state = dir.join("apt");
        fs::create_dir_all(state.join("lists/partial"))?;
        let apt = |args: &[&str]| {
            let options = ["-qq", "-o", &format!("Dir::State::Lists={}/lists", state.display())];
            let mut command = Command::new(&apt_get);
            command.args(options).arg("-o").arg(format!("Dir::Cache={}", state.display()));
            run(command.args(args).current_dir(&state))
        };
        apt(&["update"])?;
        // Up to Debian 12 it is part of the package prometheus.
        apt(&["download", "promtool"]).or_else(|_| apt(&["download", "prometheus"]))?;
        let mut files = fs::read_dir(&state)?.flatten().map(|entry| entry.path());
        let package = files.find(|path| path.extension().is_some_and(|it| it == "deb"));
        run(Command::new("dpkg-deb")
            .arg("-x")
            .arg(package.context("apt gave no package")?)
            .arg(dir))?;
        Ok(fs::remove_dir_all(state)?)
    })
}

/// The path of `program` in the cache's directory `name`, which `install` creates if need be. This
/// blocks while it, or another process, does so.
pub(crate) fn cached(
    name: &str,
    program: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let cache = cache()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = fs::File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;

    let dir = cache.join(name);
    let (program, complete) = (dir.join(program), dir.join("complete"));
    // Python is a link, which dangles once the system's has been replaced.
    if !(complete.exists() && program.exists()) {
        eprintln!("installing {name} in {}", cache.display());
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        install(&dir).with_context(|| format!("cannot install {name}"))?;
        ensure!(program.exists(), "{name} came without {}", program.display());
        fs::write(complete, "")?;
    }
    Ok(program)
}

pub(crate) fn cache() -> Result<PathBuf> {
    let user = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = variable("HEARKEN_CACHE_DIR").or_else(|| Some(user()?.join("hearken")));
    Ok(std::path::absolute(cache.context("there is no home directory; set HEARKEN_CACHE_DIR")?)?)
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}
