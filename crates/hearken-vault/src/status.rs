use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use tokio::time::Instant;

/// A snapshot of the vault, for health checks and metrics. It holds no secret.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The name of the source whose credentials are in use.
    pub source: String,
    /// Starts at 1, and goes up whenever a login gives something other than what is in use.
    pub generation: u64,
    /// When the credentials in use expire, if that is known.
    pub expires_at: Option<Timestamp>,
    /// Every source, the preferred one first.
    pub sources: Vec<SourceStatus>,
    /// How often [`Vault::retire_connections`](crate::Vault::retire_connections) took effect.
    pub retirements: u64,
    /// The gravest thing that is wrong now.
    pub trouble: Option<Trouble>,
}

/// The logins at one source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceStatus {
    /// Unique in its vault.
    pub name: String,
    /// Logins that gave credentials, new or not.
    pub logins: u64,
    /// Logins that gave none.
    pub failures: u64,
}

/// Something that is wrong now, and that the vault keeps trying to cure. `Display` gives the
/// latest cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trouble {
    /// What sort of trouble it is.
    pub kind: TroubleKind,
    /// When it began.
    pub since: Instant,
    cause: String,
}

/// The sorts of [`Trouble`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TroubleKind {
    /// The server answers 401, and logging in again has not helped.
    Unauthorized,
    /// A source gives no credentials. Earlier ones, or another source's, may still work.
    LoginFailing,
    /// The CA file is unusable, and the last good roots stand in for it.
    StaleRoots,
}

impl TroubleKind {
    /// A fixed word for the cause, fit for a metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unauthorized => "unauthorized",
            Self::LoginFailing => "login_failing",
            Self::StaleRoots => "stale_roots",
        }
    }

    /// The gravest comes first.
    fn rank(self) -> u8 {
        match self {
            Self::Unauthorized => 0,
            Self::LoginFailing => 1,
            Self::StaleRoots => 2,
        }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Trouble {}

/// The present troubles by rank and source. Each is logged as it begins and as it ends.
#[derive(Default)]
pub(crate) struct Troubles(BTreeMap<(u8, usize), Trouble>);

impl Troubles {
    pub(crate) fn raise(&mut self, kind: TroubleKind, source: usize, cause: String) {
        let key = (kind.rank(), source);
        if let Some(known) = self.0.get_mut(&key) {
            known.cause = cause;
        } else {
            tracing::warn!(kind = kind.as_str(), cause, "trouble with credentials");
            self.0.insert(key, Trouble { kind, since: Instant::now(), cause });
        }
    }

    pub(crate) fn clear(&mut self, over: impl Fn(TroubleKind, usize) -> bool) {
        self.0.retain(|&(_, source), &mut Trouble { kind, .. }| {
            let over = over(kind, source);
            if over {
                tracing::info!(kind = kind.as_str(), "trouble with credentials is over");
            }
            !over
        });
    }

    pub(crate) fn gravest(&self) -> Option<Trouble> {
        self.0.values().next().cloned()
    }
}
