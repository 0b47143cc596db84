//! A span for each attempt at a request, with the fields of the semantic conventions for HTTP.
//!
//! No body, header or query is in it: any of them may hold a secret.

use std::sync::OnceLock;

use http::{HeaderMap, StatusCode, Uri, request::Parts};
use tracing::{Level, Span, field::Empty};

use crate::Error;

/// With the lowest level, this lets a log leave them out and an exporter ask for them alone.
const TARGET: &str = "hearken_vault::trace";

static PROPAGATOR: OnceLock<fn(&Span, &mut HeaderMap)> = OnceLock::new();

/// Has every vault call `propagator` with the span and the headers of each request whose span is
/// enabled, so that it can add `traceparent`. Only the first call in a process has an effect.
///
/// Those spans have the target `hearken_vault::trace` and the level `TRACE`.
pub fn set_trace_propagator(propagator: fn(&Span, &mut HeaderMap)) {
    PROPAGATOR.get_or_init(|| propagator);
}

/// `resends` is the number of earlier attempts.
pub(super) fn span(request: &Parts, server: &Uri, resends: i64) -> Span {
    if !tracing::span_enabled!(target: TARGET, Level::TRACE) {
        return Span::none();
    }
    let (method, path) = (request.method.as_str(), request.uri.path());
    let (scheme, host) =
        (server.scheme_str().unwrap_or("https"), server.host().unwrap_or_default());
    let port = server.port_u16().unwrap_or(if scheme == "http" { 80 } else { 443 });
    let (prefix, template) = (server.path().trim_end_matches('/'), template(path));
    tracing::trace_span!(
        target: TARGET,
        "request",
        otel.name = template.as_ref().map_or(method.to_owned(), |it| format!("{method} {it}")),
        otel.kind = "client",
        otel.status_description = Empty,
        http.request.method = method,
        http.request.resend_count = (resends > 0).then_some(resends),
        http.response.status_code = Empty,
        server.address = host.trim_matches(['[', ']']),
        server.port = i64::from(port),
        url.full = format_args!("{scheme}://{host}:{port}{prefix}{path}"),
        url.template = template,
        "error.type" = Empty,
    )
}

pub(super) fn propagate(span: &Span, headers: &mut HeaderMap) {
    if let Some(propagator) = PROPAGATOR.get().filter(|_| !span.is_disabled()) {
        propagator(span, headers);
    }
}

pub(super) fn conclude(span: Span, result: Result<StatusCode, &Error>) {
    if span.is_disabled() {
        return;
    }
    let (kind, description) = match result {
        Ok(status) => {
            span.record("http.response.status_code", i64::from(status.as_u16()));
            if status.as_u16() < 400 {
                return;
            }
            (status.as_str().to_owned(), String::new())
        }
        Err(error) => (format!("{:?}", error.kind()), error.to_string()),
    };
    span.record("error.type", kind).record("otel.status_description", description);
}

/// The path without its names, if it is that of a resource.
fn template(path: &str) -> Option<String> {
    let mut segments = Vec::from_iter(path.split('/'));
    let mut resource = match segments[..] {
        ["", "api", _, _, ..] => 3,
        ["", "apis", _, _, _, ..] => 4,
        _ => return None,
    };
    if let ["namespaces", _, next, ..] = segments[resource..]
        && !matches!(next, "status" | "finalize")
    {
        segments[resource + 1] = "{namespace}";
        resource += 2;
    }
    segments.truncate(resource + 3);
    segments.get_mut(resource + 1).into_iter().for_each(|name| *name = "{name}");
    Some(segments.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_has_no_names() {
        for (path, expected) in [
            ("/version", None),
            ("/apis/apps/v1", None),
            ("/api/v1/nodes", Some("/api/v1/nodes")),
            ("/api/v1/namespaces/a", Some("/api/v1/namespaces/{name}")),
            ("/api/v1/namespaces/a/status", Some("/api/v1/namespaces/{name}/status")),
            ("/apis/b/v1/namespaces/a/cs", Some("/apis/b/v1/namespaces/{namespace}/cs")),
            (
                "/api/v1/namespaces/a/services/b/proxy/c/d",
                Some("/api/v1/namespaces/{namespace}/services/{name}/proxy"),
            ),
        ] {
            assert_eq!(template(path).as_deref(), expected, "{path}");
        }
    }
}
