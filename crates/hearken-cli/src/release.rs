//! The command `release`.

use clap::builder::BoolishValueParser;
use hearken_engine::Released;
use kube_client::Client;

use crate::{
    Description, leases,
    output::{Result, print},
    pause,
};

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken-release")]
pub(crate) struct Release {
    /// Only say what would be removed
    #[arg(id = "hearken-dry-run", long = "dry-run", env = "HEARKEN_DRY_RUN")]
    #[arg(value_parser = BoolishValueParser::new())]
    dry_run: bool,

    /// Go on while the operator runs, and let terminating objects go without their cleanup
    #[arg(id = "hearken-force", long = "force", env = "HEARKEN_FORCE")]
    #[arg(value_parser = BoolishValueParser::new())]
    force: bool,
}

/// What a release has done so far. It prints each step.
#[derive(Default)]
struct Tally {
    dry_run: bool,
    released: usize,
    skipped: usize,
    failures: usize,
}

impl Release {
    pub(crate) async fn run(&self, operator: &Description, client: &Client) -> Result {
        let inspector = operator.engine.inspect(Some(client)).await?;
        print(format_args!("scope: {}\n", inspector.release_scope(client)))?;
        if operator.needs_one_worker && !self.force {
            self.require_stopped(operator, client).await?;
        }
        let mut tally = Tally { dry_run: self.dry_run, ..Tally::default() };
        #[cfg(feature = "webhook")]
        let mut inspector = inspector;
        // First, since a webhook that nobody serves would refuse the writes.
        #[cfg(feature = "webhook")]
        if let Some(webhooks) = &operator.webhooks {
            match webhooks.uninstall(client, self.dry_run).await {
                Ok(deleted) => {
                    deleted.iter().for_each(|it| tally.say("would delete", "deleted", it))
                }
                Err(error) => tally.fail(error),
            }
            let (inspector, dry_run) = (&mut inspector, self.dry_run);
            crate::unregister::remove_conversions(operator, webhooks, inspector, client, dry_run)
                .await?;
        }
        inspector.problems().for_each(|problem| tally.fail(problem));
        let mut how = hearken_engine::Release::default();
        (how.dry_run, how.force) = (self.dry_run, self.force);
        let each = |outcome| match outcome {
            Ok(released) => tally.count(released),
            Err(error) => tally.fail(error),
        };
        inspector.release(client, how, each).await;
        match pause::remove(operator, client, self.dry_run).await {
            Ok(pauses) => pauses.iter().for_each(|it| tally.say("would remove", "removed", it)),
            Err(error) => tally.fail(error),
        }
        tally.conclude()
    }

    /// Fails unless it can see that no replica works on these objects.
    async fn require_stopped(&self, operator: &Description, client: &Client) -> Result {
        const UNKNOWN: &str = "cannot tell whether the operator runs";
        let look = async {
            let found = leases::overlapping(operator, client).await?;
            found.running().await.map(|running| (found, running))
        };
        let obstacle = match look.await {
            Ok((_, Some(running))) => format!("{running}; scale the operator to zero first"),
            Ok((found, None)) if found.is_forbidden() && !operator.standalone => {
                format!("{UNKNOWN}: this client may not read its Leases")
            }
            Ok((found, None)) => {
                return print(format_args!(
                    "no replica for these is renewing a Lease in {found}\n"
                ));
            }
            Err(error) => format!("{UNKNOWN}: {error}"),
        };
        match self.dry_run {
            true => print(format_args!("would refuse: {obstacle}\n")),
            false => {
                Err(format!("nothing was released: {obstacle}; --force overrides this").into())
            }
        }
    }
}

impl Tally {
    fn say(&self, would: &str, did: &str, what: &str) {
        // An output that fails is no reason to stop halfway. The summary reports it.
        let _failed = print(format_args!("{} {what}\n", if self.dry_run { would } else { did }));
    }

    fn count(&mut self, outcome: Released) {
        match outcome {
            Released::Done(object) => {
                self.released += 1;
                self.say("would release", "released", &object);
            }
            Released::Skipped(object) => {
                self.skipped += 1;
                self.say("would skip", "skipped", &format!("{object}: it is terminating"));
            }
        }
    }

    fn fail(&mut self, error: impl ToString) {
        self.failures += 1;
        tracing::error!(error = error.to_string(), "not removed");
    }

    fn conclude(self) -> Result {
        let Self { dry_run, released, skipped, failures } = self;
        let verb = if dry_run { "would release" } else { "released" };
        print(format_args!("{verb} {released} object(s)\n"))?;
        if failures > 0 {
            return Err(format!("{failures} failure(s): mend them, and release again").into());
        }
        if skipped > 0 && !dry_run {
            return Err(format!(
                "skipped {skipped} terminating object(s): run the operator until it has cleaned \
                 them up, or pass --force to let them go without that"
            )
            .into());
        }
        Ok(())
    }
}
