use std::collections::BTreeMap;

use jiff::Timestamp;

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

/// Something that is wrong now, and that the vault keeps trying to cure.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trouble {
    /// What sort of trouble it is.
    pub kind: TroubleKind,
    /// The latest cause, for people to read.
    pub cause: String,
    /// When it began.
    pub since: Timestamp,
}

/// The sorts of [`Trouble`], the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TroubleKind {
    /// The server answers 401, and logging in again has not helped.
    Rejected,
    /// A source gives no credentials. Earlier ones, or another source's, may still work.
    LoginFailing,
    /// The CA file is unusable, and the last good roots stand in for it.
    StaleRoots,
}

/// The present troubles by kind and source. Each is logged as it begins and as it ends.
#[derive(Default)]
pub(crate) struct Troubles(BTreeMap<(TroubleKind, usize), Trouble>);

impl Troubles {
    pub(crate) fn raise(&mut self, kind: TroubleKind, source: usize, cause: String) {
        if let Some(known) = self.0.get_mut(&(kind, source)) {
            known.cause = cause;
        } else {
            tracing::warn!(?kind, cause, "trouble with credentials");
            self.0.insert((kind, source), Trouble { kind, cause, since: Timestamp::now() });
        }
    }

    pub(crate) fn clear(&mut self, over: impl Fn(TroubleKind, usize) -> bool) {
        self.0.retain(|&(kind, source), _| {
            let over = over(kind, source);
            if over {
                tracing::info!(?kind, "trouble with credentials is over");
            }
            !over
        });
    }

    pub(crate) fn gravest(&self) -> Option<Trouble> {
        self.0.values().next().cloned()
    }
}
