//! Takes a port, for IPv4 and IPv6 alike.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// What tokio's own `bind` asks for.
const BACKLOG: u32 = 128;

/// `0.0.0.0` and `::` both mean every address of the host, as they do in Go.
pub(crate) async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return TcpListener::bind(address).await;
    }
    match dual_stack(address.port()) {
        // The host has no IPv6. A port that is taken must not leave us with half of it.
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

fn dual_stack(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    // The default is a setting of the host: `net.ipv6.bindv6only` on Linux.
    SockRef::from(&socket).set_only_v6(false)?;
    // On Windows this would let us take a port that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}
