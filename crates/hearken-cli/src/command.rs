//! Carries out a command: each asks the engine, and prints the answer on standard output.

use std::process::ExitCode;

use hearken_engine::{Right, SetupError};
use hearken_supervisor::BoxError;
use kube_client::Client;

use crate::{
    Args, Description,
    args::Subcommand,
    forward, logging,
    output::{Format, Result, print},
    pause, plan,
};

/// A command such as `manifests`, `check` or `status`, with its flags.
#[derive(Debug)]
pub struct Command<'a> {
    pub(crate) args: &'a Args,
    pub(crate) subcommand: &'a Subcommand,
}

impl Command<'_> {
    /// Prints the answer, or why there is none. `connect` is awaited only if a cluster is needed.
    pub async fn run<E: Into<BoxError>>(
        &self,
        operator: &Description,
        connect: impl Future<Output = std::result::Result<Client, E>>,
    ) -> ExitCode {
        // Boxed, or the nested futures take the user's `main` past the compiler's recursion limit.
        let connect = Box::pin(async { connect.await.map_err(Into::into) });
        match Box::pin(self.answer(operator, connect)).await {
            Ok(code) => code,
            Err(error) => logging::fatal(&self.args.logging, &error.to_string()),
        }
    }

    async fn answer(
        &self,
        operator: &Description,
        connect: impl Future<Output = Result<Client>>,
    ) -> Result<ExitCode> {
        let mut mistakes = [operator.engine.mistakes(), operator.mistakes.clone()].concat();
        mistakes.extend(operator.rights.iter().filter_map(Right::mistake));
        SetupError::check(mistakes)?;
        let answered = match self.subcommand {
            Subcommand::Manifests(manifests) => {
                let args = forward::pod_arguments(self.args, "manifests", None)?;
                manifests.run(operator, &args, connect).await
            }
            Subcommand::Chart(chart) => {
                let args = forward::pod_arguments(self.args, "chart", chart.dir.to_str())?;
                chart.run(operator, &args, connect).await
            }
            Subcommand::Check(check) => check.run(operator, &connect.await?).await,
            Subcommand::Migrate => crate::migrate::run(operator, &connect.await?).await,
            Subcommand::Explain { object } => {
                let client = connect.await?;
                print(
                    operator.engine.inspect(Some(&client)).await?.explain(&client, object).await?,
                )?;
                pause::mention(operator, &client, Format::Text).await
            }
            Subcommand::Plan { output } => {
                let client = connect.await?;
                let plans = operator.inspect_whole(Some(&client)).await?.plan(&client).await?;
                plan::print(&plans, *output)?;
                pause::mention(operator, &client, *output).await
            }
            Subcommand::Status(status) => return status.run(operator, &connect.await?).await,
            Subcommand::Pause(pause) => pause.run(operator, &connect.await?).await,
            Subcommand::Resume => pause::resume(operator, &connect.await?).await,
            Subcommand::Release(release) => release.run(operator, &connect.await?).await,
        };
        answered.map(|()| ExitCode::SUCCESS)
    }
}
