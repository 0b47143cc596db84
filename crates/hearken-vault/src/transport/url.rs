//! The URLs of servers and proxies, and their parts.

use std::net::IpAddr;

use http::Uri;

use crate::Error;

/// Errors do not quote the text, which may hold a password.
pub(crate) fn server_url(text: &str) -> Result<Uri, Error> {
    let usable = |url: &Uri| {
        let (authority, host) = (url.authority().map(|a| a.as_str()), url.host().unwrap_or(""));
        // `Uri` lets a port through that is no number, and then reports none.
        let port = authority.and_then(|authority| authority.strip_prefix(host));
        matches!(url.scheme_str(), Some("http" | "https"))
            && !host.is_empty()
            && port.is_some_and(|port| port.is_empty() || url.port_u16().is_some())
    };
    let expected = "must be a URL such as https://host:6443, with no user or password";
    text.parse().ok().filter(usable).ok_or_else(|| Error::config(expected))
}

pub(super) fn bare_host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub(super) fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 })
}

pub(crate) fn is_loopback(url: &Uri) -> bool {
    let host = bare_host(url);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
