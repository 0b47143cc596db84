//! An operator as a process.

use std::{fmt::Display, process::ExitCode, time::Duration};

use clap::Parser;
use hearken_supervisor::Report;

use crate::{Args, Command, Overrides, Signals, logging, stderr, traces::Traces};

/// A Kubernetes operator. With no command, it runs.
#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    args: Args,
}

/// This process, with the arguments that it was started with.
#[derive(Debug)]
pub struct Program {
    args: Args,
    /// A command exports none.
    traces: Option<Traces>,
}

impl Program {
    /// Sets up logging as `args` say, unless a subscriber is set. A thread writes the lines, and
    /// dropping the program waits up to a second for the last ones.
    ///
    /// With the feature `opentelemetry` it also exports traces, as the `OTEL_*` variables say.
    pub fn new(args: Args) -> Self {
        let traces = args.command.is_none().then(Traces::from_env);
        logging::init(&args.logging, traces.as_ref());
        Self { args, traces }
    }

    /// [`new`](Self::new), for a program with no flags of its own. A bad flag ends the process.
    pub fn from_command_line() -> Self {
        Self::new(CommandLine::parse().args)
    }

    /// What the flags and variables set.
    pub fn overrides(&self) -> Overrides {
        self.args.overrides()
    }

    /// The command to carry out in place of running the operator, if one was given.
    pub fn command(&self) -> Option<Command<'_>> {
        Some(Command { args: &self.args, subcommand: self.args.command.as_ref()? })
    }

    /// Runs `operator`, which is to shut down at the [first signal](Signals::first), and reports
    /// its error. Once a shutdown has begun, the process ends after `shutdown_timeout` even if a
    /// thread is blocked, and at once on a second signal.
    pub async fn run<E: Display>(
        &self,
        shutdown_timeout: Duration,
        operator: impl AsyncFnOnce(Signals) -> Result<Report, E>,
    ) -> ExitCode {
        let ended = match Signals::listen(shutdown_timeout) {
            Ok(signals) => operator(signals).await.map_err(|error| error.to_string()),
            Err(error) => Err(format!("cannot listen for signals: {error}")),
        };
        self.traces.iter().for_each(Traces::finish);
        match ended {
            // What did not stop may be blocking a thread, and dropping the runtime would wait for it.
            Ok(report) if !report.is_clean() => stderr::exit(0),
            Ok(_) => ExitCode::SUCCESS,
            Err(error) => logging::fatal(&self.args.logging, &error),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.traces.iter().for_each(Traces::finish);
        stderr::finish();
    }
}
