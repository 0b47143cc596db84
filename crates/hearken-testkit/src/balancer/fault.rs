use std::time::Duration;

use bytes::Bytes;
use serde_json::json;

/// What a rule does to a request that it hits.
///
/// A fault acts either before the response's headers or on its body. A request takes the oldest
/// matching rule of the first kind, and every matching rule of the second. What hangs, hangs until
/// the client gives up, even if the rule is lifted.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Head(Head),
    Body(Body),
}

#[derive(Clone, Debug)]
pub(super) enum Head {
    Reply { status: u16, headers: Vec<(String, String)>, body: Bytes },
    Delay(Duration),
    HangBeforeForwarding,
    HangAfterForwarding,
    ResetAfterForwarding,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Stall,
    Half,
    Delay(Duration),
    EndWith(Bytes),
    Swallow { bookmarks: bool },
}

impl Fault {
    /// Answers with `status` and a line of plain text, without forwarding the request.
    pub fn status(status: u16) -> Self {
        Self::reply(status, &[("content-type", "text/plain")], "injected by the balancer\n")
    }

    /// Answers 429 with `Retry-After` and a line of plain text, without forwarding the request.
    pub fn too_many_requests(retry_after_seconds: u64) -> Self {
        let seconds = retry_after_seconds.to_string();
        let headers = [("content-type", "text/plain"), ("retry-after", &seconds)];
        Self::reply(429, &headers, "too many requests\n")
    }

    /// Answers with `status` and a `Status` object, as the API server itself would.
    pub fn api_status(status: u16) -> Self {
        Self::reply(status, &[("content-type", "application/json")], failure(status).to_string())
    }

    /// Answers 200 with a recorded JSON body or stream of watch events, which then ends.
    pub fn replay(body: impl Into<Bytes>) -> Self {
        Self::reply(200, &[("content-type", "application/json")], body)
    }

    /// Answers exactly so, without forwarding the request.
    ///
    /// If HTTP does not allow the status or a header, the answer is a 500 that says so.
    pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self::head(Head::Reply { status, headers, body: body.into() })
    }

    /// Never forwards the request, and never answers.
    pub fn withhold_request() -> Self {
        Self::head(Head::HangBeforeForwarding)
    }

    /// Forwards the request, so that a write lands, and never answers.
    pub fn withhold_reply() -> Self {
        Self::head(Head::HangAfterForwarding)
    }

    /// Forwards the request, so that a write lands, and then resets the stream.
    pub fn reset_reply() -> Self {
        Self::head(Head::ResetAfterForwarding)
    }

    /// Queues the request for `delay`, or until the rule is lifted, and then forwards it.
    pub fn delay_request(delay: Duration) -> Self {
        Self::head(Head::Delay(delay))
    }

    /// Sends no more of the body, and never ends it. The connection's other streams go on.
    pub fn stall() -> Self {
        Self::body(Body::Stall)
    }

    /// Sends half of the body, or of a watch's next event, and then stalls.
    pub fn half_body() -> Self {
        Self::body(Body::Half)
    }

    /// Makes each part of the body, and its end, arrive `delay` late, until the rule is lifted.
    pub fn delay_body(delay: Duration) -> Self {
        Self::body(Body::Delay(delay))
    }

    /// Ends a watch with an `ERROR` event. A `code` of 410 says that its version has expired.
    pub fn watch_error(code: u16) -> Self {
        let event = json!({ "type": "ERROR", "object": failure(code) });
        Self::body(Body::EndWith(format!("{event}\n").into()))
    }

    /// Ends a watch cleanly before its time.
    pub fn end_early() -> Self {
        Self::body(Body::EndWith(Bytes::new()))
    }

    /// Drops a watch's events and bookmarks until the rule is lifted, as a stuck cache would. The
    /// response still ends on time.
    pub fn swallow_events() -> Self {
        Self::body(Body::Swallow { bookmarks: true })
    }

    /// Drops a watch's events but passes its bookmarks, so that the client resumes beyond them.
    pub fn skip_events() -> Self {
        Self::body(Body::Swallow { bookmarks: false })
    }

    fn head(head: Head) -> Self {
        Self { action: Action::Head(head) }
    }

    fn body(body: Body) -> Self {
        Self { action: Action::Body(body) }
    }
}

fn failure(code: u16) -> serde_json::Value {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "",
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "message": "injected by the balancer",
        "reason": reason,
        "code": code,
    })
}
