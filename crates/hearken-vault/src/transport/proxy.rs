//! Proxy URLs, and the proxy variables as Go, and so kubectl, reads them.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::url::{bare_host, is_loopback, port, server_url};
use crate::{Error, environment::Environment};

#[derive(Clone, PartialEq)]
pub(crate) struct Proxy {
    /// With an explicit port and without the password, so that it can be shown.
    pub(super) url: Uri,
    pub(super) user_and_password: Option<(String, String)>,
}

impl Proxy {
    /// Errors do not quote the URL, which may hold a password.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let scheme = scheme.to_ascii_lowercase();
        let default_port = match scheme.as_str() {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return Err(Error::config("the proxy's scheme must be http, https or socks5")),
        };
        let (userinfo, address) = rest.rsplit_once('@').map_or((None, rest), |(u, a)| (Some(u), a));
        let url = server_url(&format!("http://{address}")).ok().and_then(|url| {
            let port = url.port_u16().unwrap_or(default_port);
            format!("{scheme}://{}:{port}", url.host()?).parse().ok()
        });
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Ok(Self {
            url: url.ok_or_else(|| Error::config("the proxy's URL is malformed"))?,
            user_and_password: userinfo.map(|userinfo| {
                let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
                (decode(user), decode(password))
            }),
        })
    }

    pub(crate) fn from_environment(env: &Environment, target: &Uri) -> Result<Option<Self>, Error> {
        let lookup = |name: &str| env.text(name).or_else(|| env.text(&name.to_lowercase()));
        let name = if target.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let exempt = lookup("NO_PROXY").unwrap_or_default().to_lowercase();
        if is_loopback(target) || exempt.split(',').any(|entry| exempts(entry.trim(), target)) {
            return Ok(None);
        }
        lookup(name).map(|url| Self::parse(&url).map_err(|error| error.at(name))).transpose()
    }
}

fn exempts(entry: &str, target: &Uri) -> bool {
    let host = bare_host(target).to_lowercase();
    let address = host.parse::<IpAddr>().ok();
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    if let Ok(listed) = entry.parse() {
        return address == Some(listed);
    }
    let name = match entry.rsplit_once(':') {
        Some((name, listed)) if listed.parse() == Ok(port(target)) => name,
        Some(_) => return false,
        None => entry,
    };
    if let Some(address) = address {
        return name.trim_matches(['[', ']']).parse() == Ok(address);
    }
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, target, direct) in [
            ("", "https://api.example.com", false),
            ("", "https://localhost:6443", true),
            ("", "https://[::1]:6443", true),
            ("*", "https://api.example.com", true),
            ("a, Example.com ,", "https://api.example.com", true),
            ("example.com", "https://example.com", true),
            ("example.com", "https://notexample.com", false),
            (".example.com", "https://example.com", false),
            ("*.example.com", "https://api.example.com", true),
            ("example.com:443", "https://example.com", true),
            ("example.com:443", "https://example.com:6443", false),
            ("192.0.2.0/24", "https://192.0.2.7", true),
            ("192.0.2.0/24", "https://198.51.100.7", false),
            ("2.7", "https://192.0.2.7", false),
            ("2001:db8::1", "https://[2001:db8::1]", true),
            ("[2001:db8::1]:6443", "https://[2001:db8::1]:6443", true),
            ("nonsense/99,:::", "https://example.com", false),
        ] {
            let env = Environment::fixed([("https_proxy", "proxy:3128"), ("NO_PROXY", no_proxy)]);
            let proxy = Proxy::from_environment(&env, &target.parse().unwrap()).unwrap();
            assert_eq!(proxy.is_none(), direct, "{no_proxy:?} for {target}");
        }
    }

    #[test]
    fn the_password_is_decoded_and_kept_out_of_the_url_and_errors() {
        let proxy = Proxy::parse("socks5://me:p%40ss@proxy/").unwrap();
        assert_eq!(proxy.url, "socks5://proxy:1080/");
        assert_eq!(proxy.user_and_password, Some(("me".into(), "p@ss".into())));
        for bad in ["ftp://me:hunter2@proxy", "http://me:hunter2@", "http://me:hunter2"] {
            assert!(!Proxy::parse(bad).err().unwrap().to_string().contains("hunter2"));
        }
    }
}
