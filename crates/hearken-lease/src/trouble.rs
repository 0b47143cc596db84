//! Why a replica cannot do its part, in words that say what to do.

use std::fmt;

use hearken_watch::TroubleKind as WatchKind;
use tokio::time::Instant;

use crate::{
    format::Layout,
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
}

impl TroubleKind {
    /// A fixed word for the cause, fit for a metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forbidden => "forbidden",
            Self::Disagreement => "disagreement",
            Self::CannotRenew => "cannot_renew",
            Self::CannotWatch => "cannot_watch",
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
    layout: &Layout,
    namespace: &str,
    now: Instant,
) -> Option<Trouble> {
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
        (None, None, None) => return None,
    };
    Some(Trouble { kind, since: now, message: message.replace(char::is_control, " ") })
}
