use std::time::Instant;

use http::{HeaderMap, Method, Uri, Version, header::AUTHORIZATION, request::Parts};

/// A request that a [`Balancer`](crate::Balancer) received. It holds no token and no body.
#[derive(Clone, Debug)]
pub struct Request {
    at: Instant,
    method: Method,
    uri: Uri,
    version: Version,
    headers: HeaderMap,
    connection: usize,
    token: Option<String>,
    pub(super) status: Option<u16>,
    pub(super) open: bool,
}

/// What a path under `/api` or `/apis` points at.
#[derive(Debug, Default, PartialEq)]
struct Target<'a> {
    namespace: Option<&'a str>,
    resource: Option<&'a str>,
    name: Option<&'a str>,
    subresource: Option<&'a str>,
}

impl Request {
    pub(super) fn new(parts: &Parts, connection: usize) -> Self {
        let mut headers = parts.headers.clone();
        let token = headers.remove(AUTHORIZATION).map(|value| {
            let value = value.as_bytes();
            crate::account::fingerprint(value.strip_prefix(b"Bearer ").unwrap_or(value))
        });
        Self {
            at: Instant::now(),
            method: parts.method.clone(),
            uri: parts.uri.clone(),
            version: parts.version,
            headers,
            connection,
            token,
            status: None,
            open: true,
        }
    }

    /// When the request arrived.
    pub fn at(&self) -> Instant {
        self.at
    }

    /// The method, such as `PATCH`.
    pub fn method(&self) -> &str {
        self.method.as_str()
    }

    /// The path, without the query.
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    /// The path and the query, as sent.
    pub fn path_and_query(&self) -> &str {
        self.uri.path_and_query().map_or("/", |both| both.as_str())
    }

    /// The decoded value of a query parameter.
    pub fn query(&self, key: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.uri.query()?.as_bytes());
        pairs.find(|(name, _)| name == key).map(|(_, value)| value.into_owned())
    }

    /// The value of any header but `Authorization`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The status that the client was sent, if it has been sent one.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// Whether the client was still waiting for the end of the response when this copy was made.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The client connection that carried it. They are numbered from 1, in order of arrival.
    pub fn connection(&self) -> usize {
        self.connection
    }

    /// A short digest of the bearer token, equal to
    /// [`Token::fingerprint`](crate::Token::fingerprint).
    pub fn token_fingerprint(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Whether the client spoke HTTP/2.
    pub fn is_http2(&self) -> bool {
        self.version == Version::HTTP_2
    }

    /// Whether it is a `POST`, `PUT`, `PATCH` or `DELETE`.
    pub fn is_write(&self) -> bool {
        matches!(self.method, Method::POST | Method::PUT | Method::PATCH | Method::DELETE)
    }

    /// Whether it is a watch. A streamed list is one too.
    pub fn is_watch(&self) -> bool {
        let on = |value: String| value != "0" && !value.eq_ignore_ascii_case("false");
        self.method == Method::GET && self.query("watch").is_some_and(on)
    }

    /// Whether it reads a collection, or a page of one, without watching it.
    pub fn is_list(&self) -> bool {
        let Target { resource, name, .. } = target(self.path());
        self.method == Method::GET && resource.is_some() && name.is_none() && !self.is_watch()
    }

    /// The group and the version in the path. The core group is `""`.
    pub(crate) fn group_version(&self) -> Option<(&str, &str)> {
        let mut segments = self.path().split('/').filter(|segment| !segment.is_empty());
        match segments.next()? {
            "api" => Some(("", segments.next()?)),
            "apis" => segments.next().zip(segments.next()),
            _ => None,
        }
    }

    /// The namespace in the path.
    pub fn namespace(&self) -> Option<&str> {
        target(self.path()).namespace
    }

    /// The plural in the path, such as `secrets`. Discovery has none.
    pub fn resource(&self) -> Option<&str> {
        target(self.path()).resource
    }

    /// The object's name in the path.
    pub fn name(&self) -> Option<&str> {
        target(self.path()).name
    }

    /// The subresource in the path, such as `status`.
    pub fn subresource(&self) -> Option<&str> {
        target(self.path()).subresource
    }
}

fn target(path: &str) -> Target<'_> {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = segments.as_slice() else {
        return Target::default();
    };
    let (namespace, rest) = match rest {
        ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => (None, rest),
        ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
        _ => (None, rest),
    };
    let part = |index: usize| rest.get(index).copied();
    Target { namespace, resource: part(0), name: part(1), subresource: part(2) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_the_api_server_reads_them() {
        for (path, expected) in [
            ("/version", "- - - -"),
            ("/api/v1", "- - - -"),
            ("/apis/apps/v1", "- - - -"),
            ("/api/v1/secrets", "- secrets - -"),
            ("/api/v1/namespaces", "- namespaces - -"),
            ("/api/v1/namespaces/shop", "- namespaces shop -"),
            ("/api/v1/namespaces/shop/status", "- namespaces shop status"),
            ("/api/v1/namespaces/shop/secrets", "shop secrets - -"),
            ("/apis/apps/v1/namespaces/shop/deployments/web/status", "shop deployments web status"),
        ] {
            let Target { namespace, resource, name, subresource } = target(path);
            let parts = [namespace, resource, name, subresource].map(|part| part.unwrap_or("-"));
            assert_eq!(parts.join(" "), expected, "{path}");
        }
    }
}
