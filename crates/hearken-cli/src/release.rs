//! The command `release`.

use clap::builder::BoolishValueParser;
use hearken_engine::{Inspector, Released};
use hearken_lease::{Installations, Search};
use kube_client::Client;

use crate::{
    Description,
    output::{Result, print},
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
        let mut tally = Tally { dry_run: self.dry_run, ..Tally::default() };
        let _elsewhere = match self.force || !operator.needs_one_worker {
            true => None,
            false => self.require_stopped(operator, &inspector, client).await?,
        };
        // First, since a webhook that nobody serves would refuse the writes.
        #[cfg(feature = "webhook")]
        self.remove_webhooks(operator, client, _elsewhere, &mut tally).await?;
        inspector.problems().for_each(|problem| tally.fail(problem));
        let mut how = hearken_engine::Release::default();
        (how.dry_run, how.force) = (self.dry_run, self.force);
        let each = |outcome| match outcome {
            Ok(released) => tally.count(released),
            Err(error) => tally.fail(error),
        };
        inspector.release(client, how, each).await;
        tally.conclude()
    }

    /// Fails while a replica works on these objects. Returns the installations that serve others.
    async fn require_stopped(
        &self,
        operator: &Description,
        inspector: &Inspector<'_>,
        client: &Client,
    ) -> Result<Option<Installations>> {
        let unknown = |cause| format!("cannot tell whether the operator runs: {cause}");
        let look = async {
            let mut found = search(operator, inspector, client).run().await?;
            let elsewhere =
                found.split_off(&operator.engine.disjoint(client, found.scopes()).await);
            found.running().await.map(|running| (found, running, elsewhere))
        };
        let obstacle = match look.await {
            Ok((_, Some(running), _)) => format!("{running}; scale the operator to zero first"),
            Ok((found, ..)) if found.is_forbidden() && !operator.standalone => {
                unknown("this client may not read its Leases".to_owned())
            }
            Ok((found, None, elsewhere)) => {
                print(format_args!("no replica for these is renewing a Lease in {found}\n"))?;
                return Ok(Some(elsewhere));
            }
            Err(error) => unknown(error.to_string()),
        };
        match self.dry_run {
            true => print(format_args!("would refuse: {obstacle}\n")).map(|()| None),
            false => {
                Err(format!("nothing was released: {obstacle}; --force overrides this").into())
            }
        }
    }

    /// They belong to the whole cluster, so they stay while the operator runs for other namespaces.
    #[cfg(feature = "webhook")]
    async fn remove_webhooks(
        &self,
        operator: &Description,
        client: &Client,
        elsewhere: Option<Installations>,
        tally: &mut Tally,
    ) -> Result {
        let Some(webhooks) = &operator.webhooks else { return Ok(()) };
        if let Some(elsewhere) = elsewhere
            && let Some(running) = elsewhere.running().await?
        {
            return print(format_args!("the webhook configurations stay, since {running}\n"));
        }
        match webhooks.uninstall(client, self.dry_run).await {
            Ok(deleted) => {
                deleted.iter().for_each(|name| tally.say("would delete", "deleted", name))
            }
            Err(error) => tally.fail(error),
        }
        Ok(())
    }
}

/// A deployment keeps its Leases in its Pods' namespace, which this process cannot know.
fn search(operator: &Description, inspector: &Inspector<'_>, client: &Client) -> Search {
    let within = |namespace| Search::new(client.clone(), namespace, &operator.name);
    let search = match operator.lease_namespace.as_deref() {
        Some(namespace) => within(namespace),
        None => {
            let served = inspector.namespaces().literal().unwrap_or_default();
            let likely = served.into_iter().chain(operator.own_namespace.as_deref());
            within(client.default_namespace()).everywhere(likely)
        }
    };
    search.timings(operator.lease_timings)
}

impl Tally {
    fn say(&self, would: &str, did: &str, what: &str) {
        // A closed pipe is no reason to stop halfway. The summary reports it.
        let _closed = print(format_args!("{} {what}\n", if self.dry_run { would } else { did }));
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
