//! A running operator, seen from outside.

mod launch;
mod output;
mod probes;

use std::{
    cell::RefCell,
    fmt::Display,
    future::ready,
    path::{Path, PathBuf},
    process::{Child, ExitStatus},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

pub(crate) use self::launch::binary;
use self::output::Lines;
pub use self::{
    launch::Launch,
    output::Call,
    probes::{Answer, Metrics, Probes},
};
use crate::{PATIENCE, eventually, throughout, wait::within};

tokio::task_local! {
    static TAILS: RefCell<Vec<String>>;
}

/// Runs `work`, and adds to its error the last words of each [`Process`] that it dropped.
///
/// Outside of this they go to stderr, which the test harness shows only for a test that fails.
pub async fn with_logs<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let work = async {
        let outcome = work.await;
        outcome.map_err(|error| anyhow!("{error:#}\n{}", TAILS.with(RefCell::take).join("\n")))
    };
    TAILS.scope(RefCell::default(), work).await
}

/// An operator's process. It is killed when this is dropped, and when the test is killed.
///
/// A wait for something that it should do fails at once if it exits.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    started_at: Instant,
    calls: Lines<Call>,
    log: Lines<String>,
    probes: Probes,
    kubeconfig: PathBuf,
}

impl Process {
    fn adopt(name: String, mut child: Child, probes: Probes, kubeconfig: PathBuf) -> Result<Self> {
        Ok(Self {
            name,
            started_at: Instant::now(),
            calls: Lines::read(child.stdout.take().context("stdout is no pipe")?, Call::parse),
            log: Lines::read(child.stderr.take().context("stderr is no pipe")?, |line| line),
            child: Mutex::new(child),
            probes,
            kubeconfig,
        })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// When it was started.
    pub fn started_at(&self) -> Instant {
        self.started_at
    }

    /// The file in its `KUBECONFIG`, which a test may replace.
    pub fn kubeconfig_path(&self) -> &Path {
        &self.kubeconfig
    }

    /// Its `/livez`, `/readyz` and `/metrics`.
    pub fn probes(&self) -> Probes {
        self.probes
    }

    /// The handler calls so far.
    pub fn calls(&self) -> Vec<Call> {
        self.calls.with(<[Call]>::to_vec)
    }

    /// Reads the calls so far without copying them. No call is added until `read` returns.
    pub fn with_calls<T>(&self, read: impl FnOnce(&[Call]) -> T) -> T {
        self.calls.with(read)
    }

    /// The calls so far for the object `name`, each as `create 1`, or as `create` without a size.
    pub fn history(&self, name: &str) -> Vec<String> {
        let word = |call: &Call| match call.size {
            Some(size) => format!("{} {size}", call.handler),
            None => call.handler.clone(),
        };
        self.calls.with(|calls| calls.iter().filter(|call| call.name == name).map(word).collect())
    }

    /// How many calls so far meet `condition`.
    pub fn count(&self, condition: impl Fn(&Call) -> bool) -> usize {
        self.calls.with(|calls| calls.iter().filter(|call| condition(call)).count())
    }

    /// Waits for the first call of `handler` for the object `name`, with `size` unless it is `None`.
    pub async fn called(
        &self,
        handler: &str,
        name: &str,
        size: impl Into<Option<i64>>,
    ) -> Result<Call> {
        let size = size.into();
        let with = size.map(|size| format!(" with size {size}")).unwrap_or_default();
        let fits = |call: &Call| call.is(handler, name) && (size.is_none() || call.size == size);
        self.nth_call(format!("{handler} is called for {name:?}{with}"), 1, fits).await
    }

    /// Waits for the `n`th call that meets `condition`, counting from 1.
    pub async fn nth_call(
        &self,
        what: impl Display,
        n: usize,
        condition: impl Fn(&Call) -> bool,
    ) -> Result<Call> {
        let find = |calls: &[Call]| {
            calls.iter().filter(|call| condition(call)).nth(n.saturating_sub(1)).cloned()
        };
        self.wait(what, || ready(self.calls.with(find))).await
    }

    /// The lines on its stderr so far.
    pub fn log(&self) -> Vec<String> {
        self.log.with(<[String]>::to_vec)
    }

    /// Stops reading its stderr after the next line, as a stuck log collector would, or goes on.
    pub fn pause_log(&self, paused: bool) {
        self.log.pause(paused);
    }

    /// The warnings and errors in its log so far.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings_since(0)
    }

    pub(crate) fn warnings_since(&self, line: usize) -> Vec<String> {
        let is_warning = |line: &&String| line.contains("WARN") || line.contains("ERROR");
        self.log.with(|log| log.iter().skip(line).filter(is_warning).cloned().collect())
    }

    /// Waits for a log line that contains all of `words`.
    pub async fn logged(&self, words: &[&str]) -> Result<String> {
        let find = |log: &[String]| log.iter().find(|line| contains_all(line, words)).cloned();
        self.wait(format!("the log says {words:?}"), || ready(self.log.with(find))).await
    }

    /// Waits until `/readyz` passes.
    pub async fn ready(&self) -> Result<Answer> {
        self.readyz("/readyz passes", Answer::passed).await
    }

    /// Waits until `/readyz` fails with a line that contains all of `words`.
    pub async fn unready(&self, words: &[&str]) -> Result<Answer> {
        let names = |answer: &Answer| answer.failures().any(|line| contains_all(line, words));
        self.readyz(format!("/readyz fails with {words:?}"), names).await
    }

    /// Fails if `/readyz` fails at any time in the next `period`.
    pub async fn stays_ready(&self, period: Duration) -> Result<()> {
        throughout(period, || self.probes.expect("/readyz")).await
    }

    async fn readyz(&self, what: impl Display, fits: impl Fn(&Answer) -> bool) -> Result<Answer> {
        let last = Mutex::new(String::from("nothing"));
        let check = || async {
            let answer = self.probes.get("/readyz").await.ok()?;
            last.lock().clone_from(&answer.body);
            fits(&answer).then_some(answer)
        };
        let answer = self.wait(what, check).await;
        answer.map_err(|error| anyhow!("{error:#}; it last said:\n{}", last.lock()))
    }

    /// Sends a signal, and returns when that was.
    pub fn signal(&self, signal: Signal) -> Result<Instant> {
        let mut child = self.child.lock();
        // The id of a process that has been waited for may be another's by now.
        ensure!(child.try_wait()?.is_none(), "{} has already exited", self.name);
        kill_process(Pid::from_child(&child), signal)?;
        Ok(Instant::now())
    }

    /// Its exit status, once it has exited and all its output is in.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        let status = self.child.lock().try_wait()?;
        Ok(status.filter(|_| self.calls.has_ended() && self.log.has_ended()))
    }

    /// Waits until it exits. The limit leaves room for the operator's own minute of patience.
    pub async fn exited(&self) -> Result<ExitStatus> {
        within(PATIENCE * 2, format!("{} exits", self.name), || ready(self.status())).await
    }

    /// Sends SIGTERM, and expects it to exit with 0.
    pub async fn stop(&self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let status = self.exited().await?;
        ensure!(status.success(), "after SIGTERM, {} ended with {status}", self.name);
        Ok(())
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub async fn kill(&self) -> Result<()> {
        self.signal(Signal::KILL)?;
        self.exited().await.map(drop)
    }

    async fn wait<T, F>(&self, what: impl Display, check: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Option<T>>,
    {
        eventually(what, || async {
            let status = self.status()?;
            match (check().await, status) {
                (None, Some(status)) => bail!("{} ended with {status}", self.name),
                (found, _) => Ok(found),
            }
        })
        .await
    }

    fn tail(&self) -> String {
        fn last<T>(lines: &[T], count: usize, show: impl Fn(&T) -> String) -> String {
            lines[lines.len().saturating_sub(count)..].iter().map(|l| show(l) + "\n").collect()
        }
        let calls = self.calls.with(|calls| last(calls, 8, |call| call.line.to_string()));
        let log = self.log.with(|log| last(log, 25, |line| line.chars().take(500).collect()));
        format!("--- the last calls of {} ---\n{calls}--- and its log ---\n{log}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        // This also closes its stdin, which ends the watchdog and whatever the operator started.
        let _ = child.wait();
        if TAILS.try_with(|tails| tails.borrow_mut().push(self.tail())).is_err() {
            eprintln!("{}", self.tail());
        }
    }
}

pub(crate) fn contains_all(line: &str, words: &[&str]) -> bool {
    let line = line.to_lowercase();
    words.iter().all(|word| line.contains(&word.to_lowercase()))
}
