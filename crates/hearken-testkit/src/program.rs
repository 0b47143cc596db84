//! Runs an operator's program, so that it reaches only our control plane and cannot outlive us.

use std::{
    env,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
};

use tokio::process::Child;

use crate::{
    error::{Context as _, Result},
    files::last_lines,
};

/// Leads the operator's process group, and kills it when stdin closes, however the test ends.
const WATCHDOG: &str = "read -r _; kill -s KILL 0";

/// Variables that begin so could send the operator to the developer's own cluster, or through a
/// proxy. It does not inherit them.
const MISLEADING: [&str; 4] = ["HEARKEN_", "KUBERNETES_SERVICE_", "HTTPS_PROXY", "ALL_PROXY"];

/// Points `command` at the cluster of `kubeconfig`, whatever our own environment says.
pub(crate) fn confined(mut command: Command, kubeconfig: &Path) -> tokio::process::Command {
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_ascii_uppercase();
        let is_chosen = command.get_envs().any(|(chosen, _)| chosen == name);
        if !is_chosen && MISLEADING.iter().any(|start| upper.starts_with(start)) {
            command.env_remove(name);
        }
    }
    command.env("KUBECONFIG", kubeconfig).stdin(Stdio::null());
    command.into()
}

/// Dropping it kills it, and what it has started.
#[derive(Debug)]
pub(crate) struct Process {
    operator: Child,
    watchdog: Child,
    log: Option<PathBuf>,
}

impl Process {
    /// Without a `log`, it prints where we do.
    pub(crate) fn start(command: Command, kubeconfig: &Path, log: Option<&Path>) -> Result<Self> {
        let action = format!("start {}", command.get_program().display());
        Self::spawn(confined(command, kubeconfig), log).cannot(action)
    }

    fn spawn(mut command: tokio::process::Command, log: Option<&Path>) -> io::Result<Self> {
        let mut watchdog = tokio::process::Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, "hearken-watchdog"]).process_group(0);
        let watchdog = watchdog.stdin(Stdio::piped()).spawn()?;
        let group = watchdog.id().and_then(|id| id.try_into().ok());

        command.process_group(group.ok_or_else(|| io::Error::other("its watchdog has ended"))?);
        if let Some(log) = log {
            let log = File::options().create(true).append(true).open(log)?;
            command.stdout(log.try_clone()?).stderr(log);
        }
        Ok(Self { operator: command.spawn()?, watchdog, log: log.map(Into::into) })
    }

    /// How it ended, if it has.
    pub(crate) fn ending(&mut self) -> Option<String> {
        let status = self.operator.try_wait().ok()??;
        Some(format!("{status}\n{}", self.log_tail()))
    }

    pub(crate) async fn ended(&mut self) -> Result<ExitStatus> {
        self.operator.wait().await.cannot("wait for the operator")
    }

    pub(crate) fn log_tail(&self) -> String {
        self.log.as_deref().map(last_lines).unwrap_or_default()
    }

    /// Returns when it can do no more.
    pub(crate) async fn kill(mut self) {
        let _ = self.operator.kill().await;
        // Waiting closes its stdin, so it kills what the operator has started.
        let _ = self.watchdog.wait().await;
    }
}
