//! What a request is, as far as deadlines and replays care.

use std::time::Duration;

use http::{HeaderMap, Method, StatusCode, header, request::Parts};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};

use crate::limits::LONGEST_RETRY_AFTER;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Single,
    /// A list, or the deletion of a collection.
    Collection,
    Watch,
    /// A followed log or a proxied request, whose body may rightly be silent.
    Stream,
    Upgrade,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Shape {
    pub form: Form,
    /// Sending it twice does no harm.
    pub read: bool,
    /// The caller must see a `Retry-After`, to report that it is behind. Whoever lists or watches
    /// must, and any other says so with `Prefer: wait=0`.
    pub impatient: bool,
}

impl Shape {
    pub(super) fn of(request: &Parts) -> Self {
        let flag = |name: &str| {
            form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .find(|(key, _)| key == name)
                .is_some_and(|(_, value)| value != "0" && !value.eq_ignore_ascii_case("false"))
        };
        let segments: Vec<_> = request.uri.path().split('/').filter(|s| !s.is_empty()).collect();
        let resource = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        let resource = match resource {
            ["namespaces", _, "status" | "finalize"] => resource,
            ["namespaces", _, rest @ ..] if !rest.is_empty() => rest,
            _ => resource,
        };
        let read = matches!(request.method, Method::GET | Method::HEAD | Method::OPTIONS);
        let form = match resource {
            _ if request.headers.contains_key(header::UPGRADE) => Form::Upgrade,
            ["watch", _, ..] if read => Form::Watch,
            [_] if read && flag("watch") => Form::Watch,
            [_] if read || request.method == Method::DELETE => Form::Collection,
            [_, _, "proxy", ..] => Form::Stream,
            _ if flag("follow") => Form::Stream,
            _ => Form::Single,
        };
        let impatient = (read && matches!(form, Form::Collection | Form::Watch))
            || request.headers.get("prefer").is_some_and(|value| value == "wait=0");
        // An exec is a GET, yet it runs a command.
        Self { form, read: read && form != Form::Upgrade, impatient }
    }

    /// How long to wait before sending the request again, if the vault should do that.
    pub(super) fn retry_after(
        self,
        status: StatusCode,
        headers: &HeaderMap,
        now: Timestamp,
    ) -> Option<Duration> {
        // A 429 is a refusal, but a balancer may send a 503 after passing the request on.
        let safe = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::SERVICE_UNAVAILABLE && self.read);
        if self.impatient || !safe {
            return None;
        }
        let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
        let delay = value.parse().map(Duration::from_secs).ok().or_else(|| {
            let date = DateTimeParser::new().parse_timestamp(value).ok()?;
            Some(date.duration_since(now).try_into().unwrap_or_default())
        })?;
        (delay <= LONGEST_RETRY_AFTER).then_some(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(line: &str) -> Shape {
        let (method, uri) = line.split_once(' ').unwrap();
        let mut request = http::Request::builder().method(method).uri(uri);
        if uri.contains("/exec") {
            request = request.header(header::UPGRADE, "websocket");
        }
        Shape::of(&request.body(()).unwrap().into_parts().0)
    }

    #[test]
    fn requests_are_told_apart() {
        for (line, form, read) in [
            ("GET /version", Form::Single, true),
            ("GET /apis/apps/v1", Form::Single, true),
            ("GET /api/v1/namespaces", Form::Collection, true),
            ("GET /api/v1/namespaces/watch", Form::Single, true),
            ("GET /api/v1/namespaces/a/status", Form::Single, true),
            ("GET /api/v1/namespaces/a/pods?&limit=5", Form::Collection, true),
            ("GET /api/v1/pods?watch=false", Form::Collection, true),
            ("GET /api/v1/pods?labelSelector=watch%3Dtrue", Form::Collection, true),
            ("GET /apis/apps/v1/namespaces/a/deployments?&watch=true", Form::Watch, true),
            ("GET /api/v1/watch/namespaces/a/pods", Form::Watch, true),
            ("GET /api/v1/namespaces/a/pods/b/log?follow=true", Form::Stream, true),
            ("POST /api/v1/namespaces/a/services/b/proxy/c", Form::Stream, false),
            ("GET /api/v1/namespaces/a/pods/b/exec", Form::Upgrade, false),
            ("POST /api/v1/namespaces/a/pods", Form::Single, false),
            ("DELETE /api/v1/namespaces/a/pods", Form::Collection, false),
        ] {
            assert_eq!((shape(line).form, shape(line).read), (form, read), "{line}");
        }
    }

    #[test]
    fn retry_after_is_followed_only_where_that_is_safe() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        for (line, status, value, seconds) in [
            ("POST /api/v1/nodes", 429, "2", Some(2)),
            ("POST /api/v1/nodes", 503, "2", None),
            ("GET /api/v1/nodes/a", 503, "2", Some(2)),
            ("GET /api/v1/nodes/a", 500, "2", None),
            ("GET /api/v1/nodes/a", 429, "Tue, 01 Jan 2030 00:00:07 GMT", Some(7)),
            ("GET /api/v1/nodes/a", 429, "33", None),
            ("GET /api/v1/nodes/a", 429, "-1", None),
            ("GET /api/v1/nodes", 429, "2", None),
            ("GET /api/v1/nodes?watch=1", 429, "2", None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, value.parse().unwrap())]);
            let delay = shape(line).retry_after(status.try_into().unwrap(), &headers, now);
            assert_eq!(delay, seconds.map(Duration::from_secs), "{line} {status} {value}");
        }
    }
}
