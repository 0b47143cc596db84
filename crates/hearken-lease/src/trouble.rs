//! Why a replica cannot do its part, in words that say what to do.

use std::fmt;

use hearken_watch::TroubleKind as WatchKind;
use tokio::time::Instant;

use crate::{
    format::Holder,
    replica::Replica,
    store::{GROUP, verbs},
};

/// Why a replica is not ready. `Display` says what failed, on what, and what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trouble {
    /// The cause.
    pub kind: TroubleKind,
    /// Since when there has been trouble of this kind.
    pub since: Instant,
    message: String,
}

/// The cause of a [`Trouble`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TroubleKind {
    /// A right on Leases is missing.
    Forbidden,
    /// Replicas with another number of shards, or other namespaces, are at work.
    Disagreement,
    /// A Lease cannot be taken, renewed or released, even on a second try.
    CannotRenew,
    /// The Leases cannot be watched.
    CannotWatch,
    /// It has asked to [take over](crate::ElectorBuilder::take_over), and waits for its turn.
    TakingOver,
    /// It has asked to take over, and a replica has kept its Lease for longer than a drain takes.
    NotHandedOver,
}

impl TroubleKind {
    /// A fixed word for the cause, fit for a metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forbidden => "forbidden",
            Self::Disagreement => "disagreement",
            Self::CannotRenew => "cannot_renew",
            Self::CannotWatch => "cannot_watch",
            Self::TakingOver => "taking_over",
            Self::NotHandedOver => "not_handed_over",
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Trouble {}

/// The most pressing trouble, if there is any.
pub(crate) fn diagnose(
    replica: &Replica,
    watch: Option<&hearken_watch::Trouble>,
    me: &Holder,
    namespace: &str,
    now: Instant,
) -> Option<Trouble> {
    let layout = &me.layout;
    let cannot = |verb: &dyn fmt::Display| {
        format!("cannot {verb} leases.{GROUP} in namespace {namespace:?}")
    };
    let grant = || {
        format!(
            "add the rule {{apiGroups: [{GROUP}], resources: [leases], verbs: [{}]}} to the \
             operator's Role there, or run a single replica with --standalone",
            verbs(layout.shards).join(", ")
        )
    };
    let (kind, message) = match (watch, replica.failure(), replica.rival(now)) {
        (Some(watch), ..) if watch.kind == WatchKind::Forbidden => {
            (TroubleKind::Forbidden, format!("{}: forbidden; {}", cannot(&watch.verb), grant()))
        }
        // A quota or an admission policy gives 403 too, so the server's words are kept.
        (_, Some(failure), _) if failure.code == Some(403) => {
            let (what, cause) = (cannot(&failure.verb), &failure.cause);
            (TroubleKind::Forbidden, format!("{what}: forbidden ({cause:.400}); {}", grant()))
        }
        (_, _, Some(rival)) => {
            let message = format!(
                "replica {:?} runs with {}, and this one with {layout}; it takes nothing until \
                 those have all stopped, so match their settings or roll out with strategy Recreate",
                rival.holder.as_deref().unwrap_or_default(),
                rival.stamp,
            );
            (TroubleKind::Disagreement, message)
        }
        (_, Some(failure), _) => {
            let code = failure.code.map(|code| format!("{code}: ")).unwrap_or_default();
            let (what, cause) = (cannot(&failure.verb), &failure.cause);
            let message =
                format!("{what}: {code}{cause:.400}; shards that are not renewed are given up");
            (TroubleKind::CannotRenew, message)
        }
        (Some(watch), ..) => (TroubleKind::CannotWatch, watch.to_string()),
        (None, None, None) => take_over(replica, me, now)?,
    };
    Some(Trouble { kind, since: now, message: message.replace(char::is_control, " ") })
}

/// What a replica that has asked for all the work waits for.
fn take_over(replica: &Replica, me: &Holder, now: Instant) -> Option<(TroubleKind, String)> {
    let is_overdue = now >= replica.asking_since()? + me.timings.hand_over();
    let awaited = replica.awaited(now).and_then(|record| record.holder.as_ref());
    let message = match (replica.taken_over_by(now), awaited) {
        (Some(other), _) => {
            format!("waiting for {other:?} to stop, since it has taken over already")
        }
        (None, Some(holder)) if is_overdue => {
            let message = format!(
                "replica {holder:?} keeps its Lease, so this process is still waiting to take over; \
                 if that replica is of a release without --take-over, upgrade it or scale its \
                 Deployment to zero"
            );
            return Some((TroubleKind::NotHandedOver, message));
        }
        (None, Some(holder)) => {
            format!(
                "waiting to take over until replica {holder:?} has drained and released its Lease"
            )
        }
        (None, None) => "waiting to take over until the Lease is claimed".to_owned(),
    };
    Some((TroubleKind::TakingOver, message))
}
