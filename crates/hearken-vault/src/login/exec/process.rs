//! A plugin's process, and its share of the terminal.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::Stdio,
};

use kube_client::config::{ExecConfig, ExecInteractiveMode};
use serde_json::Value;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use super::output::Output;
use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Terminal {
    /// It gets our standard input.
    Stdin,
    /// It may still open `/dev/tty` itself, as password prompts do.
    Reachable,
    Absent,
}

impl Terminal {
    pub(super) fn for_plugin(exec: &ExecConfig, in_pod: bool) -> Result<Self, Error> {
        match (&exec.interactive_mode, io::stdin().is_terminal()) {
            (Some(ExecInteractiveMode::Always), false) => {
                Err(Error::config("interactiveMode is Always, but standard input is no terminal"))
            }
            (mode, true) if *mode != Some(ExecInteractiveMode::Never) => Ok(Self::Stdin),
            _ if !in_pod && std::fs::File::open("/dev/tty").is_ok() => Ok(Self::Reachable),
            _ => Ok(Self::Absent),
        }
    }
}

/// A running plugin. Dropping it kills the plugin and, if it leads a group, whatever it has started.
pub(super) struct Plugin {
    child: Child,
    leads_group: bool,
}

impl Plugin {
    pub(super) fn spawn(
        program: &str,
        exec: &ExecConfig,
        info: &Value,
        terminal: Terminal,
    ) -> Result<Self, Error> {
        let failed = |error: io::Error| {
            let hint =
                exec.install_hint.as_ref().filter(|_| error.kind() == io::ErrorKind::NotFound);
            let hint = hint.map(|hint| hint.split_whitespace().collect::<Vec<_>>().join(" "));
            let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            Error::login(format!("cannot be started: {error}{hint}"))
        };
        let mut command = Command::new(locate(program).map_err(failed)?);
        command.args(exec.args.iter().flatten());
        for variable in exec.env.iter().flatten() {
            if let (Some(name), Some(value)) = (variable.get("name"), variable.get("value")) {
                command.env(name, value);
            }
        }
        for name in exec.drop_env.iter().flatten() {
            command.env_remove(name);
        }
        command.env("KUBERNETES_EXEC_INFO", info.to_string());
        command.stdin(if terminal == Terminal::Stdin { Stdio::inherit() } else { Stdio::null() });
        // Its stderr is for people, who may have to follow a link there. kubectl passes it on too.
        command.stdout(Stdio::piped()).stderr(Stdio::inherit());
        // Outside our group, a process is stopped as soon as it reads the terminal.
        let leads_group = terminal == Terminal::Absent;
        #[cfg(unix)]
        if leads_group {
            command.process_group(0);
        }
        Ok(Self { child: command.kill_on_drop(true).spawn().map_err(failed)?, leads_group })
    }

    pub(super) async fn output(mut self) -> Result<Output, Error> {
        let lost = |error: io::Error| Error::login(format!("cannot be read: {error}"));
        let mut output = Output::default();
        if let Some(stdout) = &mut self.child.stdout {
            let mut chunk = vec![0; 16 << 10];
            while let read @ 1.. = stdout.read(&mut chunk).await.map_err(lost)? {
                output.push(&chunk[..read])?;
            }
        }
        match self.child.wait().await.map_err(lost)? {
            status if status.success() => Ok(output),
            status => Err(Error::login(format!("failed with {status}"))),
        }
    }
}

/// As in kubectl, a bare name is looked up in our `PATH`, and not in one that the plugin is given.
fn locate(program: &str) -> io::Result<PathBuf> {
    if program.contains(std::path::is_separator) {
        return Ok(program.into());
    }
    which::which(program).map_err(|_| io::Error::new(io::ErrorKind::NotFound, "it is not in PATH"))
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // The id is known only until the plugin has been reaped, so it cannot be another's yet.
        #[cfg(unix)]
        if let Some(id) = self.child.id().filter(|_| self.leads_group)
            && let Some(group) = id.try_into().ok().and_then(rustix::process::Pid::from_raw)
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}
