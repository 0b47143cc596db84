use std::{fmt, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::ServerConfig;

/// How the server is doing, from [`Server::status`](crate::Server::status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Why this replica should get no requests, or `None` if it is ready.
    ///
    /// Once ready, only a stop or an expired certificate ends that. Trouble with the API server
    /// would hit all replicas at once, and leave the Service empty while they can still answer.
    pub not_ready: Option<String>,
    /// What failed in the last check of the certificate and the configurations.
    pub trouble: Option<Trouble>,
    /// When the certificate being served expires.
    pub certificate_expires_at: Option<Timestamp>,
}

impl Status {
    /// Whether this replica should get requests.
    pub fn is_ready(&self) -> bool {
        self.not_ready.is_none()
    }
}

/// Something that is wrong now, and that the server keeps trying to cure. `Display` says what.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble(String);

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Trouble {}

/// Where the upkeep leaves its results, for the listener and the readiness check.
#[derive(Default)]
pub(crate) struct Board(Mutex<Notes>);

#[derive(Default)]
struct Notes {
    running: bool,
    registered: bool,
    tls: Option<(Arc<ServerConfig>, Timestamp)>,
    trouble: Option<String>,
}

impl Board {
    pub(crate) fn serve(&self, config: ServerConfig, expiry: Timestamp) {
        self.0.lock().tls = Some((Arc::new(config), expiry));
    }

    pub(crate) fn registered(&self) {
        self.0.lock().registered = true;
    }

    /// Ends a round, and returns whether the webhooks have ever been registered.
    pub(crate) fn report(&self, trouble: Option<String>) -> bool {
        let mut notes = self.0.lock();
        let (registered, before) = (notes.registered, notes.trouble.clone());
        notes.trouble.clone_from(&trouble);
        drop(notes);
        match trouble {
            _ if trouble == before => {}
            Some(cause) => tracing::warn!(?cause, "cannot keep the webhooks up to date; retrying"),
            None => tracing::info!("the webhooks are up to date again"),
        }
        registered
    }

    pub(super) fn set_running(&self, running: bool) {
        self.0.lock().running = running;
    }

    pub(super) fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.0.lock().tls.as_ref().map(|(config, _)| Arc::clone(config))
    }

    pub(super) fn status(&self, now: Timestamp) -> Status {
        let notes = self.0.lock();
        let certificate_expires_at = notes.tls.as_ref().map(|(_, expiry)| *expiry);
        let cause = match certificate_expires_at {
            _ if !notes.running => Some("the webhook server is not running".to_owned()),
            Some(expiry) if expiry <= now => Some(format!("the certificate expired at {expiry}")),
            _ if notes.registered => None,
            None => Some("waiting for a certificate".to_owned()),
            Some(_) => Some("waiting for the API server to trust the certificate".to_owned()),
        };
        let not_ready = cause.map(|cause| match &notes.trouble {
            Some(trouble) => format!("{cause}: {trouble}"),
            None => cause,
        });
        Status { not_ready, trouble: notes.trouble.clone().map(Trouble), certificate_expires_at }
    }
}
