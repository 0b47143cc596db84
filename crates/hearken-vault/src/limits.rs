//! Every bound that the vault keeps. Users can change only the `Timeouts`.

use std::time::Duration;

/// The deadlines that a user can set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub connect: Duration,
    pub response: Duration,
    /// Unless it is set, [`LOGIN`] or [`ATTENDED_LOGIN`].
    pub login: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            // Leaves room for two lost SYNs, which are sent again after 1 s and 3 s.
            connect: Duration::from_secs(5),
            // Priority and fairness may queue a request for 15 s before it sends any header.
            response: Duration::from_secs(20),
            login: None,
        }
    }
}

/// Settings are clamped to this, so that adding one to an instant cannot overflow.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// The server allows itself 60 s for a whole collection: three times the default response timeout.
pub(crate) const COLLECTION_FACTOR: u32 = 3;
/// It allows itself 34 s for a write, which webhooks may use up: twice that timeout covers it.
pub(crate) const WRITE_FACTOR: u32 = 2;

/// How long a request may stay silent on a retired connection.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// Retirements closer together than this are one retirement.
pub(crate) const RETIREMENT_GAP: Duration = Duration::from_secs(1);

/// The API server allows 100; the rest is room for cancelled streams that it still counts.
pub(crate) const STREAMS_PER_CONNECTION: usize = 90;
pub(crate) const STREAM_WINDOW: u32 = 2 << 20;
/// More than all streams' windows together, so that unread responses cannot starve the others.
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 30;
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Replays of one request after a failed or retired connection.
pub(crate) const REPLAYS: u32 = 2;
/// Retries of one request that was answered with `Retry-After`.
pub(crate) const THROTTLED_RETRIES: u32 = 3;
/// The longest `Retry-After` that the API server sends. Longer ones go to the caller.
pub(crate) const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(32);
/// Up to this much is added to each `Retry-After`.
pub(crate) const RETRY_JITTER: Duration = Duration::from_millis(250);

pub(crate) const FILE_POLL: Duration = Duration::from_millis(400);
pub(crate) const FILE_BYTES: u64 = 16 << 20;
/// For a kubeconfig that is a stranger's: its size, which is the most that a Secret holds, and how
/// many values and how much text it may have once its YAML aliases are expanded.
pub(crate) const UNTRUSTED_BYTES: usize = 1 << 20;
pub(crate) const UNTRUSTED_VALUES: usize = 20_000;
pub(crate) const UNTRUSTED_TEXT: usize = 2 << 20;
/// For a plugin's output and an OIDC issuer's answers.
pub(crate) const CREDENTIAL_BYTES: usize = 1 << 20;
/// Requests for an OIDC issuer's discovery document, as in Go.
pub(crate) const REDIRECTS: usize = 10;
/// Several times the largest tokens in use, which list hundreds of groups.
pub(crate) const TOKEN_BYTES: usize = 128 << 10;

pub(crate) const LOGIN: Duration = Duration::from_secs(30);
/// For a plugin outside a pod. The codes of a login in a browser last about this long.
pub(crate) const ATTENDED_LOGIN: Duration = Duration::from_secs(15 * 60);
/// A plugin that takes longer is named in the log.
pub(crate) const SLOW_PLUGIN: Duration = Duration::from_secs(5);
/// For kubectl's lock on a kubeconfig, which it holds only while it writes.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(1);
pub(crate) const LOCK_POLL: Duration = Duration::from_millis(20);

/// The least time between two logins at one source. It doubles until the server accepts one.
pub(crate) const LOGIN_GAP: Duration = Duration::from_millis(250);
pub(crate) const FILE_LOGIN_GAP_CAP: Duration = Duration::from_secs(2);
/// For plugins, issuers and login functions, where a login costs somebody something.
pub(crate) const COSTLY_LOGIN_GAP_CAP: Duration = Duration::from_secs(10);
/// The same pair for going back to a preferred source while a lesser one works.
pub(crate) const RETURN_GAP: Duration = Duration::from_secs(1);
pub(crate) const RETURN_GAP_CAP: Duration = Duration::from_secs(60);
pub(crate) const HINT_GAP: Duration = Duration::from_secs(2);
pub(crate) const RENEWAL_GAP: Duration = Duration::from_secs(1);
/// How long before the expiry a source with a cache is asked. Go's oauth2 lets go at 10 s.
pub(crate) const LATE_RENEWAL: Duration = Duration::from_secs(8);
/// A renewal is never cut shorter than this to make room for a second try.
pub(crate) const RENEWAL_PATIENCE: Duration = Duration::from_secs(2);

/// A request that got a 401 waits for a login only if that starts within this time,
pub(crate) const LOGIN_START_WAIT: Duration = Duration::from_millis(600);
/// and for no longer than this.
pub(crate) const LOGIN_WAIT: Duration = Duration::from_secs(5);
