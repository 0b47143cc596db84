//! Starts and kills the operator, as a task or as a process.

use std::{fmt, path::Path, process::Command, sync::Arc};

use futures::FutureExt as _;

use super::{
    Run,
    task::{Function, Task},
};
use crate::{error::Result, program::Process};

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
                let process = Process::start(command(run), run.kubeconfig(), log)?;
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

impl Running {
    /// How it ended, if it has.
    pub(super) fn ending(&mut self) -> Option<String> {
        match self {
            Self::Task(task) => task.ending()?.err(),
            Self::Process(process) => process.ending(),
        }
    }

    /// Returns when it can do no more.
    pub(super) async fn kill(self) {
        match self {
            Self::Task(task) => task.stop().await,
            Self::Process(process) => process.kill().await,
        }
    }
}
