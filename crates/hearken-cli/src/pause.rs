//! The commands `pause` and `resume`, and what the other commands make of a pause.
//!
//! A pause holds for every shard and for a laptop that takes over, and `release` removes it. A call
//! that has begun runs its hook for giving up too. Raw events are kept, up to their usual limit. An
//! object that is created and deleted within one pause gets no create or delete handler.
//!
//! | The error says | Cause | What to do |
//! |---|---|---|
//! | Replicas hold Leases and have not confirmed it | They are of a release without `pause` | Upgrade them, or scale them to zero |
//! | No replica has confirmed it | The operator runs in a namespace that `pause` could not find. A standalone one has no Lease to show where it runs | Give that namespace with `--lease-namespace` |
//! | | It is standalone, and lacks the right to read the pause | Apply its `manifests` again. It obeys within a minute |
//! | | It is not running, and `pause` cannot be sure of that | Nothing: it will start paused |
//! | Found no installation for these namespaces | The flags select other namespaces than the operator serves. Nothing was stored | Give its own `-n`, or `--lease-namespace` |

use hearken_engine::Namespaces;
use hearken_lease::{Installations, PauseRequest, Paused};
use kube_client::Client;

use crate::{
    Description, leases,
    output::{Format, Result, print},
};

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken-pause")]
pub(crate) struct Pause {
    /// Why, for the log and for `status`. The first 256 characters are kept
    #[arg(id = "hearken-reason", long = "reason", env = "HEARKEN_REASON", value_name = "TEXT")]
    reason: Option<String>,
}

impl Pause {
    pub(crate) async fn run(&self, operator: &Description, client: &Client) -> Result {
        require_pausable(operator)?;
        let home = operator.lease_namespace.as_deref().or(operator.own_namespace.as_deref());
        let served = match operator.engine.served() {
            it if *it == Namespaces::default() => Some(client.default_namespace().to_owned()),
            it => (!it.is_all()).then(|| it.to_string()),
        };
        let request = PauseRequest {
            home: home.unwrap_or(client.default_namespace()),
            served: served.as_deref(),
            standalone: operator.standalone,
            reason: self.reason.as_deref(),
        };
        let Paused { namespaces, confirmations, .. } =
            leases::meant(operator, client).await?.pause(request).await?;
        print(format_args!("the pause is stored in namespace {}\n", namespaces.join(" and ")))?;
        if confirmations.is_empty() {
            print(
                "no replica is renewing a Lease; any that keeps its Leases there starts paused\n",
            )?;
        }
        confirmations.iter().try_for_each(|it| match (&it.replica, it.running) {
            (replica, 0) => print(format_args!("replica {replica:?} is paused\n")),
            (replica, running) => print(format_args!(
                "replica {replica:?} is paused, but {running} call(s) that had begun still run\n"
            )),
        })
    }
}

pub(crate) async fn resume(operator: &Description, client: &Client) -> Result {
    require_pausable(operator)?;
    let found = leases::meant(operator, client).await?;
    match &found.resume().await?[..] {
        [] => print(format_args!("nothing to resume in {found}\n")),
        namespaces => print(format_args!("resumed in namespace {}\n", namespaces.join(" and "))),
    }
}

fn require_pausable(operator: &Description) -> Result {
    const OBSERVER: &str = "this operator only observes, so it reads no Leases and cannot be \
                            paused; scale it to zero to stop it";
    if operator.needs_one_worker { Ok(()) } else { Err(OBSERVER.into()) }
}

/// Removes what would pause a later installation, for `release`. Gives a phrase for each pause.
pub(crate) async fn remove(
    operator: &Description,
    client: &Client,
    dry_run: bool,
) -> Result<Vec<String>> {
    if !operator.needs_one_worker {
        return Ok(Vec::new());
    }
    let found = leases::overlapping(operator, client).await?;
    let pauses = found.pauses();
    if !dry_run && !pauses.is_empty() {
        found.resume().await?;
    }
    Ok(pauses.iter().map(|(namespace, _)| format!("the pause in namespace {namespace}")).collect())
}

/// Adds to an answer about objects that none of it happens for now, if that is so.
pub(crate) async fn mention(operator: &Description, client: &Client, format: Format) -> Result {
    if !operator.needs_one_worker {
        return Ok(());
    }
    match leases::meant(operator, client).await {
        Ok(found) => announce(&found, format),
        Err(error) => {
            tracing::warn!(%error, "cannot tell whether there is a pause");
            Ok(())
        }
    }
}

pub(crate) fn announce(found: &Installations, format: Format) -> Result {
    found.pauses().iter().try_for_each(|(namespace, pause)| {
        let text = format!("the operator in namespace {namespace} is {pause}");
        format.remark(&format!("No call starts until `resume`: {text}"))
    })
}
