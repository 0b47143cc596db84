use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};

use crate::error::{Context as _, Error, Result};

/// A TCP port that stays ours while its server is down.
///
/// It lies below the range from which the kernel serves outgoing connections and binds to port 0.
/// Other processes that use the kit keep off it because we hold the UDP port of the same number.
pub(super) struct Port {
    pub(super) address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub(super) fn reserve(ip: IpAddr) -> Result<Self> {
        TcpListener::bind((ip, 0)).cannot(format_args!("listen on {ip}"))?;
        let attempt = |_| {
            let address = SocketAddr::new(ip, 15_000 + (crate::files::entropy() % 15_000) as u16);
            let claim = UdpSocket::bind(address).ok()?;
            // A probe that listened could live on in a child that another thread is forking.
            let probe = if ip.is_ipv4() {
                tokio::net::TcpSocket::new_v4()
            } else {
                tokio::net::TcpSocket::new_v6()
            }
            .ok()?;
            probe.set_reuseaddr(true).and_then(|()| probe.bind(address)).ok()?;
            Some(Self { address, _claim: claim })
        };
        (0..1000).find_map(attempt).ok_or_else(|| Error::new(format!("no port is free on {ip}")))
    }
}
