use std::{fmt, sync::Arc};

use kube_core::ApiResource;
use tokio::time::Instant;

/// Why a stream is not following the cluster. `Display` says what failed, on what, and what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trouble {
    /// The latest cause.
    pub kind: TroubleKind,
    /// The request that fails.
    pub verb: Verb,
    /// When it began. This starts anew only when the cause moves between refused access
    /// (401 and 403), a kind that is not served, and everything else.
    pub since: Instant,
    /// Whether this is no cause for alarm: the kind is not served, and the watch is
    /// [optional](crate::Watch::optional).
    pub quiet: bool,
    pub(crate) subject: Arc<str>,
    pub(crate) detail: String,
}

/// The cause of a [`Trouble`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TroubleKind {
    /// 401, or the client could not get credentials.
    Unauthorized,
    /// 403.
    Forbidden,
    /// 404: the kind is not served.
    NotFound,
    /// 429.
    Throttled,
    /// Any other status that is not a success.
    Server {
        /// The HTTP status code.
        code: u16,
    },
    /// The connection could not be made, or broke.
    Network,
    /// The server fell silent, or its watch does not deliver changes.
    Stalled,
    /// A watch event or a list page is over the limit.
    TooLarge,
    /// The response is not what the API specifies.
    Malformed,
    /// No request fails, yet the stream cannot show that it is current. Changes may be arriving too
    /// slowly, or the server may be cut off from its storage.
    Behind,
}

/// The RBAC verb of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// `list`.
    List,
    /// `watch`.
    Watch,
}

impl TroubleKind {
    /// A fixed word for the cause, fit for a metric label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unauthorized => "unauthorized",
            Self::Forbidden => "forbidden",
            Self::NotFound => "not_found",
            Self::Throttled => "throttled",
            Self::Server { .. } => "server",
            Self::Network => "network",
            Self::Stalled => "stalled",
            Self::TooLarge => "too_large",
            Self::Malformed => "malformed",
            Self::Behind => "behind",
        }
    }

    /// The HTTP status behind the cause, if it has one.
    pub fn code(self) -> Option<u16> {
        match self {
            Self::Unauthorized => Some(401),
            Self::Forbidden => Some(403),
            Self::NotFound => Some(404),
            Self::Throttled => Some(429),
            Self::Server { code } => Some(code),
            Self::Network | Self::Stalled | Self::TooLarge | Self::Malformed | Self::Behind => None,
        }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::List => "list",
            Self::Watch => "watch",
        })
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PATH: &str = "check the API server and the network path to it";
        const FIELDS: &str = "check the field's spelling, add it to the CRD's selectableFields \
                              (Kubernetes 1.31 or later), or filter by it in the client instead";
        // Each kind words this in its own way.
        let is_about_a_field =
            ["field label", "field selector"].iter().any(|words| self.detail.contains(words));
        let grant = format!("grant \"{}\" on it to this client", self.verb);
        let (cause, advice) = match self.kind {
            TroubleKind::Unauthorized => ("unauthorized", "renew the client's credentials"),
            TroubleKind::Forbidden => ("forbidden", grant.as_str()),
            TroubleKind::NotFound => ("the kind is not served", "install its CRD or API service"),
            TroubleKind::Throttled => ("throttled", "check the server's priority and fairness"),
            TroubleKind::Server { code: 400 } if is_about_a_field => {
                ("the field selector was refused", FIELDS)
            }
            TroubleKind::Server { code: 400 | 405 | 422 } => {
                ("the request was refused", "check the kind and the selectors")
            }
            TroubleKind::Server { .. } if self.detail.contains("conversion webhook") => {
                ("a conversion failed", "check the CRD's webhook, and any object that it names")
            }
            TroubleKind::Server { .. } => ("server error", "check the API server's health"),
            TroubleKind::Network => ("connection failed", PATH),
            TroubleKind::Stalled => ("stalled", PATH),
            TroubleKind::TooLarge => ("the response is too large", "check what serves this kind"),
            TroubleKind::Malformed => ("the response is malformed", PATH),
            TroubleKind::Behind => {
                ("behind", "check the API server, its storage and the network path to it")
            }
        };
        write!(f, "cannot {} {}: {cause}", self.verb, self.subject)?;
        match (self.kind.code(), self.detail.as_str()) {
            (None, "") => {}
            (None, detail) => write!(f, " ({detail})")?,
            (Some(code), "") => write!(f, " ({code})")?,
            (Some(code), detail) => write!(f, " ({code}: {detail})")?,
        }
        write!(f, "; {advice}")
    }
}

impl std::error::Error for Trouble {}

/// Names what is watched: `widgets.example.com in namespace "shop"`.
pub(crate) fn subject(resource: &ApiResource, namespace: Option<&str>) -> Arc<str> {
    let dot = if resource.group.is_empty() { "" } else { "." };
    let kind = printable(&format!("{}{dot}{}", resource.plural, resource.group));
    match namespace {
        Some(namespace) => format!("{kind} in namespace {namespace:?}").into(),
        None => kind.into(),
    }
}

/// Text from outside, cut short and kept on one line.
pub(crate) fn printable(text: &str) -> String {
    const LIMIT: usize = 400;
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = chars.by_ref().take(LIMIT).collect();
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}
