//! Starts and kills the operator, as a task or as a process.

use std::{
    env, fmt,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use futures::FutureExt as _;
use tokio::process::Child;

use super::{
    Run,
    task::{Function, Task},
};
use crate::{
    error::{Context as _, Result},
    files::last_lines,
};

/// Leads the operator's process group, and kills it when stdin closes, however the test ends.
const WATCHDOG: &str = "read -r _; kill -s KILL 0";

/// Variables that begin so could send the operator to the developer's own cluster, or through a
/// proxy. It does not inherit them.
const MISLEADING: [&str; 4] = ["HEARKEN_", "KUBERNETES_SERVICE_", "HTTPS_PROXY", "ALL_PROXY"];

/// The way to start the operator, at the beginning of each run and after each kill.
#[derive(Clone)]
pub struct Launcher(How);

#[derive(Clone)]
enum How {
    Task(Function),
    Process(Arc<dyn Fn(&Run) -> Command + Send + Sync>),
}

/// Dropping it kills it.
pub(super) enum Running {
    Task(Task),
    Process(Box<Process>),
}

pub(super) struct Process {
    operator: Child,
    watchdog: Child,
    log: Option<PathBuf>,
}

impl Launcher {
    /// Runs the operator in this process, on a runtime of its own. A kill drops every task there.
    ///
    /// It takes [`Run::client`] or [`Run::kubeconfig`], and must not end by itself.
    pub fn task<F>(start: impl Fn(Run) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: fmt::Debug> + 'static,
    {
        let ended = |output| Err(format!("it returned {output:?}"));
        Self(How::Task(Function::new(move |run| start(run).map(ended))))
    }

    /// Runs a program, with `KUBECONFIG` set. A kill is a SIGKILL to it and to its children.
    ///
    /// Its output is shown when a single plan is replayed, or if it ends by itself.
    pub fn process(command: impl Fn(&Run) -> Command + Send + Sync + 'static) -> Self {
        Self(How::Process(Arc::new(command)))
    }

    /// Without a `log`, a process prints where the test does.
    pub(super) fn start(&self, run: &Run, log: Option<&Path>) -> Result<Running> {
        match &self.0 {
            How::Task(function) => function.spawn("operator", run).map(Running::Task),
            How::Process(command) => {
                let command = command(run);
                let action = format!("start {}", command.get_program().display());
                let process = Process::start(command, run, log).cannot(action)?;
                Ok(Running::Process(Box::new(process)))
            }
        }
    }
}

impl fmt::Debug for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launcher").finish_non_exhaustive()
    }
}

impl Process {
    fn start(mut command: Command, run: &Run, log: Option<&Path>) -> io::Result<Self> {
        let mut watchdog = tokio::process::Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, "hearken-watchdog"]).process_group(0);
        let watchdog = watchdog.stdin(Stdio::piped()).spawn()?;
        let group = watchdog.id().and_then(|id| id.try_into().ok());

        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_ascii_uppercase();
            let is_chosen = command.get_envs().any(|(chosen, _)| chosen == name);
            if !is_chosen && MISLEADING.iter().any(|start| upper.starts_with(start)) {
                command.env_remove(name);
            }
        }
        let mut command = tokio::process::Command::from(command);
        command.process_group(group.ok_or_else(|| io::Error::other("its watchdog has ended"))?);
        command.env("KUBECONFIG", run.kubeconfig()).stdin(Stdio::null());
        if let Some(log) = log {
            let log = File::options().create(true).append(true).open(log)?;
            command.stdout(log.try_clone()?).stderr(log);
        }
        Ok(Self { operator: command.spawn()?, watchdog, log: log.map(Into::into) })
    }
}

impl Running {
    /// How it ended, if it has.
    pub(super) fn ending(&mut self) -> Option<String> {
        match self {
            Self::Task(task) => task.ending()?.err(),
            Self::Process(process) => {
                let status = process.operator.try_wait().ok()??;
                let log = process.log.as_deref().map(last_lines).unwrap_or_default();
                Some(format!("{status}\n{log}"))
            }
        }
    }

    /// Returns when it can do no more.
    pub(super) async fn kill(self) {
        match self {
            Self::Task(task) => task.stop().await,
            Self::Process(mut process) => {
                let _ = process.operator.kill().await;
                // Waiting closes its stdin, so it kills what the operator has started.
                let _ = process.watchdog.wait().await;
            }
        }
    }
}
