//! An operator as a program: flags, logging, signals and the exit code.

mod args;
mod check;
mod commands;
mod forward;
mod install;
mod logging;
mod manifests;
mod output;
mod plan;
mod release;
mod scope;
mod signals;

use std::process::ExitCode;

pub use args::Args;
use clap::Parser;
pub(crate) use install::Declared;
use signals::Signals;

use crate::Operator;

/// A Kubernetes operator. With no command, it runs.
#[derive(Parser)]
struct Program {
    #[command(flatten)]
    args: Args,
}

impl Operator {
    /// Runs as the whole program: reads the flags, sets up logging unless a subscriber is set,
    /// and shuts down on SIGTERM or SIGINT. Given a command, such as `manifests` or `check`, it
    /// carries that out instead.
    ///
    /// Once a shutdown has begun, the process ends at its deadline even if a thread is blocked,
    /// and at once on a second signal. To go on afterwards, use [`run`](Self::run).
    pub async fn main(self) -> ExitCode {
        self.main_with(Program::parse().args).await
    }

    /// [`main`](Self::main), with [`Args`] that were flattened into your own parser.
    pub async fn main_with(self, args: Args) -> ExitCode {
        logging::init(&args.logging);
        let operator = args.configure(self);
        if let Some(command) = &args.command {
            return match command.run(&args, operator).await {
                Ok(()) => ExitCode::SUCCESS,
                Err(error) => logging::fatal(&args.logging, &error.to_string()),
            };
        }
        let signals = match Signals::listen(operator.shutdown_timeout) {
            Ok(signals) => signals,
            Err(error) => {
                return logging::fatal(
                    &args.logging,
                    &format!("cannot listen for signals: {error}"),
                );
            }
        };
        let failing = signals.clone();
        match operator.run_then(signals.first(), move || failing.start_deadline()).await {
            // What did not stop may be blocking a thread, and dropping the runtime would wait for it.
            Ok(report) if !report.is_clean() => std::process::exit(0),
            Ok(_) => ExitCode::SUCCESS,
            Err(error) => logging::fatal(&args.logging, &error.to_string()),
        }
    }
}
