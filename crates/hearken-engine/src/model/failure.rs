//! Why a request did not succeed.

use std::{fmt, time::Duration};

use http::{HeaderMap, StatusCode};

/// Only this much is shown. The message stays whole until then, so that it can be redacted.
const MESSAGE_CHARS: usize = 1024;
/// What etcd and its client say of an object that is too large.
const TOO_LARGE: [&str; 2] = ["request is too large", "message larger than max"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// The HTTP status, if there was a response.
    pub(crate) code: Option<u16>,
    pub(crate) message: String,
    pub(crate) retry_after: Option<Duration>,
    /// The API server objects to the content, so that sending it again cannot help.
    pub(crate) refused: bool,
}

/// What is at fault when a request fails, as far as its answer tells.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Culprit {
    /// The operator lacks a right, in this namespace.
    Rights(Option<String>),
    /// The API server, or the way to it.
    Server,
    /// An internal error or a timeout, which may be the server's or the object's.
    Unknown,
    /// A rule that covers some objects: the webhook or policy of this name, or else validation.
    Rule(Option<String>),
}

/// Why state that belongs in the status does not stay there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    Pruned,
    Refused,
    /// By somebody else's write.
    Dropped,
}

impl Failure {
    pub(crate) fn other(message: impl fmt::Display) -> Self {
        Self { code: None, message: message.to_string(), retry_after: None, refused: false }
    }

    /// A write that we know the server would refuse.
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self { code: Some(422), refused: true, ..Self::other(message) }
    }

    pub(crate) fn from_response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let explained = hearken_json::from_slice::<kube_core::Status>(body).map(|s| s.message);
        let explained = explained.ok().filter(|message| !message.is_empty());
        // A rejected patch may be quoted back whole, Secret data and all.
        let explained = explained.map(|message| match message.find("Invalid value: \"{") {
            Some(quote) => {
                let reason = message.rsplit_once("}\": ").map_or("", |(_, reason)| reason);
                format!("{}{reason}", &message[..quote])
            }
            None => message,
        });
        let refused = is_refusal(status.as_u16(), explained.as_deref());
        let message = explained.unwrap_or_else(|| status.to_string());
        let seconds =
            headers.get(http::header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
        Self {
            code: Some(status.as_u16()),
            message,
            retry_after: seconds.map(|seconds: u64| Duration::from_secs(seconds.min(300))),
            refused,
        }
    }

    pub(crate) fn is(&self, code: u16) -> bool {
        self.code == Some(code)
    }

    /// Whether the object is not the one, or not the version, that the request was meant for.
    pub(crate) fn is_overtaken(&self) -> bool {
        let is_about_uid = self.is(422) && self.message.contains("metadata.uid: Invalid value");
        is_about_uid || (!self.refused && (self.is(404) || self.is(409)))
    }

    /// `None` if it can only be the object itself, which is in `namespace`.
    pub(crate) fn culprit(&self, namespace: Option<&str>) -> Option<Culprit> {
        let rule = [("webhook \"", '"'), ("ValidatingAdmissionPolicy '", '\'')].iter().find_map(
            |(before, after)| Some(self.message.split_once(before)?.1.split_once(*after)?.0),
        );
        let is_too_large = self.is(413)
            || TOO_LARGE.iter().chain(&["Too long"]).any(|phrase| self.message.contains(phrase));
        Some(match self.code {
            Some(_) if rule.is_some() => Culprit::Rule(rule.map(str::to_owned)),
            _ if is_too_large || self.is(409) => return None,
            _ if self.refused => Culprit::Rule(None),
            Some(403) => Culprit::Rights(namespace.map(str::to_owned)),
            Some(500 | 504) => Culprit::Unknown,
            _ => Culprit::Server,
        })
    }
}

/// The code alone does not tell: a webhook may deny with any, and etcd's refusal comes as a 500.
/// `explanation` is the message of a `Status`, which a proxy's own answer does not have.
fn is_refusal(code: u16, explanation: Option<&str>) -> bool {
    const DENIALS: [&str; 2] = ["denied the request", "denied request"];
    let says =
        |phrases: &[&str]| explanation.is_some_and(|text| phrases.iter().any(|p| text.contains(p)));
    match code {
        400 | 405 | 413 | 415 | 422 => true,
        _ if says(&DENIALS) || says(&TOO_LARGE) => true,
        // The authorizer's verdict is about who we are. Any other is about the object.
        403 => explanation
            .is_some_and(|text| !(text.contains("User \"") && text.contains("\" cannot "))),
        _ => false,
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.MESSAGE_CHARS$}", self.message)?;
        match self.code {
            Some(code) if !self.message.starts_with(&code.to_string()) => write!(f, " ({code})"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Failure {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_culprit_is_told_from_the_answer() {
        let rule = |name: &str| Some(Culprit::Rule(Some(name.to_owned())));
        let forbidden = r#"widgets "a" is forbidden: User "x" cannot patch resource "widgets""#;
        let policy = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no";
        for (code, message, culprit) in [
            (500, r#"Internal error occurred: failed calling webhook "a.io": EOF"#, rule("a.io")),
            (409, r#"admission webhook "b.io" denied the request: "a" is bad"#, rule("b.io")),
            (422, policy, rule("p")),
            (422, "spec.size: Required value", Some(Culprit::Rule(None))),
            (422, "metadata.annotations: Too long: may not be more than 262144 bytes", None),
            (500, "etcdserver: request is too large", None),
            (500, "etcdserver: request timed out", Some(Culprit::Unknown)),
            (403, forbidden, Some(Culprit::Rights(Some("shop".to_owned())))),
            (429, "too many requests", Some(Culprit::Server)),
        ] {
            let body = serde_json::json!({ "code": code, "message": message }).to_string();
            let status = StatusCode::from_u16(code).unwrap();
            let failure = Failure::from_response(status, &HeaderMap::new(), body.as_bytes());
            assert_eq!(failure.culprit(Some("shop")), culprit, "{message}");
        }
    }

    #[test]
    fn a_refusal_is_what_no_retry_will_cure() {
        let forbidden = r#"widgets "a" is forbidden: User "x" cannot patch resource "widgets""#;
        for (code, explanation, refused) in [
            (500, Some("etcdserver: request is too large"), true),
            (500, Some("trying to send message larger than max (2500000 vs. 2097152)"), true),
            (409, Some(r#"admission webhook "a.io" denied the request: no"#), true),
            (403, Some("exceeded quota: compute"), true),
            (500, Some(r#"failed calling webhook "a.io": connection refused"#), false),
            (500, Some("etcdserver: request timed out"), false),
            (403, Some(forbidden), false),
            (403, None, false),
        ] {
            assert_eq!(is_refusal(code, explanation), refused, "{code} {explanation:?}");
        }
    }
}
