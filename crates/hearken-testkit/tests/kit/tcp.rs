use std::{
    io::ErrorKind,
    time::{Duration, Instant},
};

use hearken_testkit::TcpProxy;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{TcpListener, TcpStream},
};

use crate::support::{Scene, eventually, hangs, next, soon, watch};

struct Wire {
    proxy: TcpProxy,
    upstream: TcpListener,
}

impl Wire {
    async fn new() -> Self {
        let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { proxy: TcpProxy::start(upstream.local_addr().unwrap()).await.unwrap(), upstream }
    }

    /// The client's and the server's end of a new connection.
    async fn connect(&self) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(self.proxy.address()).await.unwrap();
        (client, soon(self.upstream.accept()).await.unwrap().0)
    }
}

async fn carries(from: &mut TcpStream, to: &mut TcpStream) {
    from.write_u8(7).await.unwrap();
    assert_eq!(soon(to.read_u8()).await.unwrap(), 7);
}

#[tokio::test]
async fn a_frozen_connection_hides_even_the_servers_close() {
    let wire = Wire::new().await;
    let (mut client, mut server) = wire.connect().await;
    let impact = wire.proxy.freeze_open();
    wire.proxy.heal();
    server.write_all(b"lost").await.unwrap();
    drop(server);
    eventually(|| impact.bytes() == 4).await;
    client.write_all(b"too").await.unwrap();
    eventually(|| impact.bytes() == 7).await;
    assert!(hangs(client.read_u8()).await);
    assert_eq!(impact.connections(), 1);

    drop(client);
    eventually(|| wire.proxy.open_connections() == 0).await;
    let (mut client, mut server) = wire.connect().await;
    carries(&mut client, &mut server).await;
}

#[tokio::test]
async fn healing_a_full_freeze_delivers_what_was_held() {
    let wire = Wire::new().await;
    let (mut client, mut server) = wire.connect().await;
    let impact = wire.proxy.freeze_all();
    client.write_u8(1).await.unwrap();
    let mut late = TcpStream::connect(wire.proxy.address()).await.unwrap();
    eventually(|| (impact.connections(), impact.bytes()) == (2, 1)).await;
    assert!(hangs(server.read_u8()).await && hangs(wire.upstream.accept()).await);

    wire.proxy.heal();
    assert_eq!(soon(server.read_u8()).await.unwrap(), 1);
    carries(&mut late, &mut soon(wire.upstream.accept()).await.unwrap().0).await;
}

#[tokio::test]
async fn refusing_hits_new_connections_and_cutting_hits_open_ones() {
    let wire = Wire::new().await;
    let (mut client, mut server) = wire.connect().await;
    let refusal = wire.proxy.refuse();
    let attempt = async { TcpStream::connect(wire.proxy.address()).await?.read_u8().await };
    assert_eq!(soon(attempt).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(refusal.connections(), 1);
    carries(&mut server, &mut client).await;

    assert_eq!(wire.proxy.cut().connections(), 1);
    assert_eq!(soon(client.read_u8()).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
    wire.proxy.heal();
    let (mut client, mut server) = wire.connect().await;
    carries(&mut client, &mut server).await;
}

#[tokio::test]
async fn a_delay_holds_bytes_and_then_the_close() {
    let wire = Wire::new().await;
    let (mut client, mut server) = wire.connect().await;
    let (impact, start) = (wire.proxy.delay(Duration::from_millis(300)), Instant::now());
    server.write_all(b"late").await.unwrap();
    drop(server);
    let mut received = String::new();
    soon(client.read_to_string(&mut received)).await.unwrap();
    assert!(start.elapsed() >= Duration::from_millis(300));
    assert_eq!((received.as_str(), impact.bytes()), ("late", 4));
}

#[tokio::test]
async fn a_throttle_is_shared_by_all_connections() {
    let wire = Wire::new().await;
    let mut pairs = [wire.connect().await, wire.connect().await];
    let (impact, start) = (wire.proxy.throttle(10_000), Instant::now());
    for (_, server) in &mut pairs {
        server.write_all(&[0; 1500]).await.unwrap();
    }
    for (client, _) in &mut pairs {
        soon(client.read_exact(&mut [0; 1500])).await.unwrap();
    }
    assert!(start.elapsed() >= Duration::from_millis(300));
    assert_eq!(impact.bytes(), 3000);
}

#[tokio::test]
async fn a_watch_passes_through_until_the_proxy_is_dropped() {
    let scene = Scene::new().await;
    let proxy = scene.plane.tcp_proxy().await.unwrap();
    let mut events = watch(&scene.maps(proxy.url()).await, 280).await;
    scene.create("a").await;
    assert_eq!(next(&mut events).await, "+a");
    drop(proxy);
    assert!(["broken", "end"].contains(&next(&mut events).await.as_str()));
}
