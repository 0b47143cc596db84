//! One failed request, in terms that are safe to log.

use std::{error::Error, iter, time::Duration};

use kube_core::Status;

use crate::{TroubleKind, trouble::printable};

/// The API server asks for 32 s at most. A wild value from a proxy must not park a stream for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) kind: TroubleKind,
    pub(crate) detail: String,
    pub(crate) retry_after: Duration,
    /// Whether it struck a list page that may have been too long, in bytes or in time.
    pub(crate) overlong: bool,
}

impl Failure {
    pub(crate) fn new(kind: TroubleKind, detail: &str) -> Self {
        Self { kind, detail: printable(detail), retry_after: Duration::ZERO, overlong: false }
    }

    pub(crate) fn endless_list() -> Self {
        Self::new(TroubleKind::Malformed, "a list page continues with itself")
    }

    pub(crate) fn ended_stream() -> Self {
        Self::new(TroubleKind::Stalled, "the supplied stream has ended")
    }

    pub(crate) fn from_code(code: u16, detail: &str) -> Self {
        let kind = match code {
            401 => TroubleKind::Unauthorized,
            403 => TroubleKind::Forbidden,
            404 => TroubleKind::NotFound,
            429 => TroubleKind::Throttled,
            code => TroubleKind::Server { code },
        };
        Self::new(kind, detail)
    }

    pub(crate) fn from_status(status: &Status) -> Self {
        let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        let code = if status.code == 0 { 500 } else { status.code };
        Self::from_code(code, &status.message).retry_after(seconds.into())
    }

    pub(crate) fn from_error(error: &(dyn Error + 'static)) -> Self {
        let mut detail = String::new();
        for cause in iter::successors(Some(error), |&error| error.source()).take(16) {
            let boxed = cause.downcast_ref::<Box<Status>>().map(|status| &**status);
            if let Some(status) = boxed.or_else(|| cause.downcast_ref()) {
                return Self::from_status(status);
            }
            // The texts of these two can quote a plugin's output or an object's data.
            match cause.downcast_ref() {
                Some(kube_client::Error::Auth(_)) => {
                    return Self::new(TroubleKind::Unauthorized, "the client has no credentials");
                }
                Some(kube_client::Error::SerdeError(_)) => {
                    return Self::new(TroubleKind::Malformed, "an object does not fit its type");
                }
                // This one only repeats its source.
                Some(kube_client::Error::Service(_)) => continue,
                _ => {}
            }
            let text = cause.to_string();
            if !detail.contains(&text) {
                detail.extend([if detail.is_empty() { "" } else { ": " }, &text]);
            }
        }
        Self::new(TroubleKind::Network, &detail)
    }

    pub(crate) fn retry_after(self, seconds: u64) -> Self {
        let asked = Duration::from_secs(seconds).min(MAX_RETRY_AFTER);
        Self { retry_after: self.retry_after.max(asked), ..self }
    }

    /// Whether the cursor or the page token is older than the server remembers.
    pub(crate) fn is_expiry(&self) -> bool {
        self.kind == TroubleKind::Server { code: 410 }
    }
}
