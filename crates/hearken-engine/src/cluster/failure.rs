//! Why a request did not succeed.

use std::{fmt, time::Duration};

use http::{HeaderMap, StatusCode};

/// Proxies answer with whole web pages.
const MESSAGE_CHARS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// The HTTP status, if there was a response.
    pub(crate) code: Option<u16>,
    pub(crate) message: String,
    pub(crate) retry_after: Option<Duration>,
}

impl Failure {
    pub(crate) fn other(message: impl fmt::Display) -> Self {
        Self { code: None, message: message.to_string(), retry_after: None }
    }

    /// A write that we know the server would refuse.
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self { code: Some(422), ..Self::other(message) }
    }

    pub(super) fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let explained = serde_json::from_slice::<kube_core::Status>(body).map(|s| s.message);
        let explained = explained.ok().filter(|message| !message.is_empty());
        // A rejected patch may be quoted back whole, Secret data and all.
        let explained = explained.map(|message| match message.find("Invalid value: \"{") {
            Some(quote) => {
                let reason = message.rsplit_once("}\": ").map_or("", |(_, reason)| reason);
                format!("{}{reason}", &message[..quote])
            }
            None => message,
        });
        let message = explained.unwrap_or_else(|| status.to_string());
        let seconds =
            headers.get(http::header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
        Self {
            code: Some(status.as_u16()),
            message: message.chars().take(MESSAGE_CHARS).collect(),
            retry_after: seconds.map(|seconds: u64| Duration::from_secs(seconds.min(300))),
        }
    }

    pub(crate) fn is(&self, code: u16) -> bool {
        self.code == Some(code)
    }

    /// Whether the server objects to the content, so that sending it again cannot help. A 403 is
    /// about who we are, unless it comes from admission.
    pub(crate) fn is_rejection(&self) -> bool {
        let admission = ["admission webhook", "AdmissionPolicy", "exceeded quota", "PodSecurity"];
        match self.code {
            Some(403) => admission.iter().any(|phrase| self.message.contains(phrase)),
            code => matches!(code, Some(400 | 405 | 413 | 415 | 422)),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Some(code) if !self.message.starts_with(&code.to_string()) => {
                write!(f, "{} ({code})", self.message)
            }
            _ => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Failure {}
