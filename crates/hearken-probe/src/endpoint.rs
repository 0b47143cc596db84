//! Where the server listens, written as a URL.

use std::{
    fmt,
    net::{Ipv6Addr, SocketAddr},
    str::FromStr,
};

use crate::paths::Route;

/// An address to listen on and, optionally, one more path that answers as `/livez` does.
///
/// It is parsed from `http://host:port/path`. `0.0.0.0`, `[::]` and an empty host all mean every
/// address of the host, IPv4 and IPv6. No port means 80, and port 0 picks a free one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    host: String,
    port: u16,
    path: String,
}

impl Endpoint {
    /// The host name or IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The extra path for liveness.
    pub fn path(&self) -> Option<&str> {
        Some(self.path.as_str()).filter(|path| !path.is_empty())
    }
}

/// A text is not an [`Endpoint`]. The message does not repeat it, since it may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}; expected a URL such as http://0.0.0.0:8080/healthz")]
pub struct EndpointError(&'static str);

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(url: &str) -> Result<Self, EndpointError> {
        let (scheme, rest) = url.split_once("://").ok_or(EndpointError("the scheme is missing"))?;
        if !scheme.eq_ignore_ascii_case("http") {
            return Err(EndpointError("only http is served"));
        }
        if rest.contains(['?', '#']) {
            return Err(EndpointError("a query or fragment is not allowed"));
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err(EndpointError("a user name or password is not allowed"));
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port),
            _ => (authority, "80"),
        };
        let host = parse_host(host)?.to_owned();
        let port = port.parse().ok().filter(|_| !port.starts_with('+'));
        let port = port.ok_or(EndpointError("the port is not a number from 0 to 65535"))?;
        if !path.bytes().all(|b| b.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:@".contains(&b)) {
            return Err(EndpointError("the path has a character that must be percent-encoded"));
        }
        match Route::of(path) {
            None | Some(Route::Live("")) => Ok(Self { host, port, path: path.to_owned() }),
            Some(_) => {
                Err(EndpointError("the path is taken by /readyz, /metrics, /explain or a check"))
            }
        }
    }
}

fn parse_host(host: &str) -> Result<&str, EndpointError> {
    let in_name = |b: u8| b.is_ascii_alphanumeric() || b"-._".contains(&b);
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => Ok(ip),
        None if host.is_empty() => Ok("0.0.0.0"),
        None if host.bytes().all(in_name) => Ok(host),
        _ => Err(EndpointError("the host is not a name, an IPv4 address or an [IPv6] address")),
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(addr: SocketAddr) -> Self {
        Self { host: addr.ip().to_string(), port: addr.port(), path: String::new() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, path } = self;
        if host.contains(':') {
            write!(f, "http://[{host}]:{port}{path}")
        } else {
            write!(f, "http://{host}:{port}{path}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read() {
        for (url, meaning) in [
            ("http://localhost:0/healthz", "http://localhost:0/healthz"),
            ("HTTP://:8080/livez", "http://0.0.0.0:8080/livez"),
            ("http://[::1]:81/", "http://[::1]:81/"),
            ("http://[::]", "http://[::]:80"),
            ("http://h/readyzz", "http://h:80/readyzz"),
        ] {
            assert_eq!(url.parse::<Endpoint>().unwrap().to_string(), meaning);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (url, cause) in [
            ("localhost:80", "scheme"),
            ("https://h:1", "only http"),
            ("http://h:65536", "port"),
            ("http://h:/x", "port"),
            ("http://::1:80", "host"),
            ("http://[nope]:80", "host"),
            ("http://me:hunter2@h:80", "password"),
            ("http://h:80/a?b", "query"),
            ("http://h:80/a b", "percent-encoded"),
            ("http://h:80/readyz", "taken"),
            ("http://h:80/livez/x", "taken"),
        ] {
            let error = url.parse::<Endpoint>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
        }
    }
}
