//! Processes and a directory that cannot outlive us.
//!
//! Destructors do not run in a process that is killed, or for a static. What does always happen is
//! that the kernel closes our end of a pipe, so small shell scripts wait for that. Each has its own
//! process group, out of reach of a signal to ours.

use std::{
    env,
    fs::{self, File},
    io::{self, PipeWriter},
    os::unix::{fs::DirBuilderExt as _, process::CommandExt as _},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::{
    error::{Context as _, Error, Result},
    files::last_lines,
};

/// Becomes the server, beside a subshell that kills their group when stdin closes. The server
/// keeps the janitor's pipe, which arrives as stdout, open as descriptor 4.
const WATCHDOG: &str = r#"exec 3<&0 4>&1 1>&2 </dev/null
(read -r _ <&3; kill -s KILL 0) &
exec "$@" 3<&-"#;

/// Removes the directory once we and all the servers, which might still write to it, are gone.
const JANITOR: &str = r#"read -r _; rm -rf -- "$1""#;

pub(super) struct Workdir {
    path: PathBuf,
    janitor: Child,
    in_use: PipeWriter,
}

impl Workdir {
    pub(super) fn create() -> Result<Self> {
        let create = || -> io::Result<Self> {
            let path = std::path::absolute(env::temp_dir().join(crate::files::unique("hearken")))?;
            let (released, in_use) = io::pipe()?;
            let janitor = shell(JANITOR, "hearken-janitor")
                .arg(&path)
                .stdin(released)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
            let dir = Self { path, janitor, in_use };
            fs::DirBuilder::new().mode(0o700).create(&dir.path)?;
            Ok(dir)
        };
        create().cannot(format_args!("create a directory in {}", env::temp_dir().display()))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Starts `program` in this directory, with its output in `<name>.log`.
    pub(super) fn spawn(
        &self,
        name: &'static str,
        program: &Path,
        args: &[String],
    ) -> Result<Server> {
        let log = self.path.join(format!("{name}.log"));
        let spawn = || {
            let mut command = shell(WATCHDOG, "hearken-watchdog");
            if cfg!(target_arch = "aarch64") {
                // Before 3.5, etcd refuses to start on Arm without this.
                command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
            }
            command
                .arg(program)
                .args(args)
                .current_dir(&self.path)
                .stdin(Stdio::piped())
                .stdout(self.in_use.try_clone()?)
                .stderr(File::options().create(true).append(true).open(&log)?)
                .spawn()
        };
        let child = spawn().cannot(format_args!("start {}", program.display()))?;
        Ok(Server { name, child, log })
    }
}

impl Drop for Workdir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

/// The environment is left out, since etcd takes flags from it and Go takes proxies.
fn shell(script: &str, name: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, name]).env_clear().process_group(0);
    command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// A running server. Dropping it kills it.
pub(super) struct Server {
    name: &'static str,
    child: Child,
    log: PathBuf,
}

impl Server {
    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait().cannot(format_args!("check on {}", self.name))? {
            None => Ok(()),
            Some(status) => Err(Error::new(format!("{} ended ({status})", self.name))),
        }
    }

    pub(super) fn log_tail(&self) -> String {
        format!("--- the end of {}'s log ---\n{}", self.name, last_lines(&self.log))
    }

    /// Runs `work` while every thread of the server stands still.
    pub(super) fn paused<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_alive()?;
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).cannot(format_args!("pause {}", self.name))?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let result = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options))
            .cannot(format_args!("wait for {} to pause", self.name))
            .and_then(|_| work());
        kill_process(pid, Signal::CONT).cannot(format_args!("resume {}", self.name))?;
        result
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        // This also closes the server's stdin, which ends the watchdog.
        let _ = self.child.wait();
    }
}
