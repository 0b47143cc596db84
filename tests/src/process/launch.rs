//! Starts an operator in an environment of its own.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::process::CommandExt as _,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use anyhow::{Context as _, Result};
use hearken_testkit::Kubeconfig;

use super::{Probes, Process};

/// Becomes the operator, beside a subshell that kills their group when stdin closes. The kernel
/// closes it however the test ends, which no destructor can promise.
const WATCHDOG: &str = r#"exec 3<&0 </dev/null
(read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"#;

/// How to run an operator, from [`Lab::operator`](crate::Lab::operator).
///
/// It gets `-n`, `--liveness` on a free port, and a `HOME` and `KUBECONFIG` of its own. Of the
/// test's environment it sees only `PATH`.
#[derive(Clone)]
#[must_use]
pub struct Launch {
    program: String,
    dir: PathBuf,
    kubeconfig: Kubeconfig,
    namespace: Option<String>,
    probes: bool,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl Launch {
    pub(crate) fn new(
        program: &str,
        dir: PathBuf,
        kubeconfig: Kubeconfig,
        namespace: &str,
    ) -> Self {
        let (program, namespace) = (program.into(), Some(namespace.into()));
        Self {
            program,
            dir,
            kubeconfig,
            namespace,
            probes: true,
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Adds `--standalone`.
    pub fn standalone(self) -> Self {
        self.arg("--standalone")
    }

    /// Leaves out the lab's `-n`. `-A` is only for a private control plane.
    pub fn without_namespace(mut self) -> Self {
        self.namespace = None;
        self
    }

    /// Leaves out `--liveness`. Nothing then answers its probes, so [`spawn`](Self::spawn) it.
    pub fn without_probes(mut self) -> Self {
        self.probes = false;
        self
    }

    /// Sets a variable, which may be `KUBECONFIG`.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Replaces [`Lab::kubeconfig`](crate::Lab::kubeconfig).
    pub fn kubeconfig(mut self, kubeconfig: Kubeconfig) -> Self {
        self.kubeconfig = kubeconfig;
        self
    }

    /// Starts the operator, and waits until it is ready.
    pub async fn start(&self) -> Result<Process> {
        let process = self.spawn()?;
        process.ready().await?;
        Ok(process)
    }

    /// Runs a command such as `check` to its end. It gets no `--liveness`.
    pub async fn output(&self) -> Result<Output> {
        let home = tempfile::tempdir_in(&self.dir)?;
        let kubeconfig = home.path().join("kubeconfig");
        self.kubeconfig.write(&kubeconfig)?;
        let mut command = tokio::process::Command::new(binary(&self.program)?);
        command.args(&self.args).args(self.namespace.iter().flat_map(|name| ["-n", name]));
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", home.path()).env("KUBECONFIG", &kubeconfig).envs(self.env.clone());
        let ended = command.current_dir(&home).stdin(Stdio::null()).kill_on_drop(true).output();
        let ended = tokio::time::timeout(crate::PATIENCE, ended).await;
        Ok(ended.with_context(|| format!("{} did not end", self.program))??)
    }

    /// Starts the operator, and returns at once.
    pub fn spawn(&self) -> Result<Process> {
        let home = tempfile::Builder::new().prefix("home-").tempdir_in(&self.dir)?.keep();
        let kubeconfig = home.join("kubeconfig");
        self.kubeconfig.write(&kubeconfig)?;
        let address = Probes::reserve().context("cannot reserve a port")?.address();

        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHDOG, "lab-watchdog"]).arg(binary(&self.program)?).args(&self.args);
        command.args(self.namespace.iter().flat_map(|namespace| ["-n", namespace]));
        if self.probes {
            command.arg("--liveness").arg(format!("http://{address}/healthz"));
        }
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", &home).env("KUBECONFIG", &kubeconfig).envs(self.env.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.current_dir(&home).process_group(0).spawn();
        let child = child.with_context(|| format!("cannot start {}", self.program))?;
        Process::adopt(self.program.clone(), child, Probes::new(address), kubeconfig)
    }
}

/// Cargo puts binaries beside each other, and tests one directory further down.
pub(crate) fn binary(name: &str) -> Result<PathBuf> {
    let this = env::current_exe()?;
    let mut places = this.ancestors().skip(1).take(2).map(|dir| dir.join(name));
    places
        .find(|path| fs::metadata(path).is_ok_and(|file| file.is_file()))
        .with_context(|| format!("{name} is not built; run `cargo build --workspace --bins`"))
}
