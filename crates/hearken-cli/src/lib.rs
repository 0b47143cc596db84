//! The command line of an operator: flags, logging, signals, the exit code, and the commands
//! `manifests`, `chart`, `check`, `explain`, `plan`, `status`, `pause`, `resume`, `migrate` and
//! `release`.
//!
//! It does not know how an operator is wired. The caller applies the flags' [`Overrides`], and then
//! either gives a command a [`Description`], or runs its own tasks until a signal arrives.
//!
//! ```no_run
//! use std::{process::ExitCode, time::Duration};
//!
//! use hearken_cli::{Description, Program};
//! use hearken_engine::{Engine, Registry};
//! use hearken_supervisor::BoxError;
//! use kube_client::Client;
//!
//! async fn main_with(handlers: Registry) -> ExitCode {
//!     let program = Program::from_command_line();
//!     let namespaces = program.overrides().namespaces.unwrap_or_default();
//!     let engine = Engine::new("greeter.example.com", handlers).namespaces(namespaces);
//!     if let Some(command) = program.command() {
//!         let mut description = Description::new("greeter.example.com", engine);
//!         description.standalone = true;
//!         return command.run(&description, Client::try_default()).await;
//!     }
//!     let operator = async |signals: hearken_cli::Signals| {
//!         let (tasks, _handle) = engine.start(Client::try_default().await?)?;
//!         Ok::<_, BoxError>(tasks.run(signals.first()).await?)
//!     };
//!     program.run(Duration::from_secs(25), operator).await
//! }
//! ```

mod args;
mod chart;
mod check;
mod command;
mod description;
mod forward;
mod install;
mod leases;
mod logging;
mod manifests;
mod migrate;
mod monitoring;
mod objects;
mod output;
mod pause;
mod plan;
mod program;
mod release;
mod scope;
mod signals;
mod status;
mod stderr;
mod traces;
#[cfg(feature = "webhook")]
mod unregister;

pub use args::{Args, Overrides};
pub use command::Command;
pub use description::Description;
pub use install::deployment_name;
pub use program::Program;
pub use signals::Signals;
pub use stderr::dropped_log_lines;
