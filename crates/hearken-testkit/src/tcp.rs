use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Impact,
    error::{Context as _, Result},
    runtime::{self, spawn_owned},
};

/// A proxy that disturbs TCP connections, as a network would. TLS passes through it untouched.
///
/// Dropping it closes its port and its connections.
#[derive(Debug)]
pub struct TcpProxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    _stop: DropGuard,
}

#[derive(Debug, Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    connections: Mutex<Connections>,
    /// When a throttled link will have carried what it has taken on.
    busy_until: Mutex<Option<Instant>>,
}

/// The faults that last until the proxy is healed.
#[derive(Debug, Default)]
struct Faults {
    freeze: Option<Impact>,
    refuse: Option<Impact>,
    delay: Option<(Duration, Impact)>,
    /// In bytes a second.
    throttle: Option<(u32, Impact)>,
}

#[derive(Debug, Default)]
struct Connections {
    accepted: usize,
    open: HashMap<usize, Arc<Connection>>,
}

#[derive(Debug, Default)]
struct Connection {
    /// Set once the connection is silent for good.
    dead: OnceLock<Impact>,
    cut: CancellationToken,
}

impl TcpProxy {
    /// Starts a proxy on loopback in front of `upstream`, which may be a
    /// [`Balancer`](crate::Balancer).
    pub async fn start(upstream: SocketAddr) -> Result<Self> {
        runtime::run(async move {
            let (listener, address) = listen(upstream).await?;
            let (shared, stop) = (Arc::<Shared>::default(), CancellationToken::new());
            spawn_owned(&stop, serve(listener, upstream, Arc::clone(&shared), stop.clone()));
            Ok(Self { address, shared, _stop: stop.drop_guard() })
        })
        .await
    }

    /// The address that the proxy listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL to use in place of the API server's.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// How many connections the proxy has taken on so far.
    pub fn accepted(&self) -> usize {
        self.shared.connections.lock().accepted
    }

    /// How many connections are open now.
    pub fn open_connections(&self) -> usize {
        self.shared.connections.lock().open.len()
    }

    /// Silences the open connections for good, as a NAT that forgot them would. New ones work.
    ///
    /// Their bytes vanish, and the client never sees them close.
    pub fn freeze_open(&self) -> Impact {
        let impact = Impact::default();
        let connections = self.shared.connections.lock();
        let frozen = connections.open.values().filter(|open| open.dead.set(impact.clone()).is_ok());
        impact.add_connections(frozen.count());
        impact
    }

    /// Holds the bytes of all connections, open and new, until [`heal`](Self::heal) delivers them.
    pub fn freeze_all(&self) -> Impact {
        let impact = self.impact_on_open();
        self.shared.faults.send_modify(|faults| {
            faults.freeze = Some(impact.clone());
        });
        impact
    }

    /// Resets the open connections. New ones work.
    pub fn cut(&self) -> Impact {
        let impact = Impact::default();
        for (_, connection) in self.shared.connections.lock().open.drain() {
            connection.cut.cancel();
            impact.add_connections(1);
        }
        impact
    }

    /// Resets each new connection on arrival, until [`heal`](Self::heal). Open ones work.
    pub fn refuse(&self) -> Impact {
        let impact = Impact::default();
        self.shared.faults.send_modify(|faults| faults.refuse = Some(impact.clone()));
        impact
    }

    /// Adds `latency` to all bytes in each direction, until [`heal`](Self::heal).
    pub fn delay(&self, latency: Duration) -> Impact {
        let impact = self.impact_on_open();
        self.shared.faults.send_modify(|faults| faults.delay = Some((latency, impact.clone())));
        impact
    }

    /// Lets all connections together receive this many bytes a second, until [`heal`](Self::heal).
    /// What clients send is not slowed.
    pub fn throttle(&self, bytes_per_second: u32) -> Impact {
        let (rate, impact) = (bytes_per_second.max(1), self.impact_on_open());
        self.shared.faults.send_modify(|faults| faults.throttle = Some((rate, impact.clone())));
        impact
    }

    /// Ends [`freeze_all`](Self::freeze_all), [`refuse`](Self::refuse), [`delay`](Self::delay) and
    /// [`throttle`](Self::throttle).
    pub fn heal(&self) {
        self.shared.faults.send_replace(Faults::default());
    }

    fn impact_on_open(&self) -> Impact {
        let impact = Impact::default();
        impact.add_connections(self.open_connections());
        impact
    }
}

/// Listens on the loopback address of `upstream`'s family.
pub(crate) async fn listen(upstream: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let ip =
        if upstream.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let listener = TcpListener::bind(SocketAddr::new(ip, 0)).await.cannot("listen on loopback")?;
    let address = listener.local_addr().cannot("learn the proxy's port")?;
    Ok((listener, address))
}

pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                return stream;
            }
            // Out of descriptors, most likely. That passes as connections close.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn serve(
    listener: TcpListener,
    upstream: SocketAddr,
    shared: Arc<Shared>,
    stop: CancellationToken,
) {
    loop {
        let mut client = accept(&listener).await;
        let Some((id, connection)) = shared.admit() else {
            let _ = client.set_zero_linger();
            continue;
        };
        let shared = Arc::clone(&shared);
        spawn_owned(&stop, async move {
            let relay = relay(&mut client, upstream, &connection, &shared);
            if !matches!(connection.cut.run_until_cancelled(relay).await, Some(Ok(()))) {
                let _ = client.set_zero_linger();
            }
            shared.connections.lock().open.remove(&id);
        });
    }
}

impl Shared {
    fn admit(&self) -> Option<(usize, Arc<Connection>)> {
        let faults = self.faults.borrow();
        if let Some(refusal) = &faults.refuse {
            refusal.add_connections(1);
            return None;
        }
        for impact in faults.freeze.iter().chain(faults.delay.iter().map(|(_, impact)| impact)) {
            impact.add_connections(1);
        }
        let mut connections = self.connections.lock();
        connections.accepted += 1;
        let (id, connection) = (connections.accepted, Arc::<Connection>::default());
        connections.open.insert(id, Arc::clone(&connection));
        Some((id, connection))
    }

    /// Waits until a throttled link has carried these bytes.
    async fn carry(&self, bytes: usize) {
        let Some((rate, impact)) = self.faults.borrow().throttle.clone() else { return };
        impact.add_bytes(bytes);
        let until = {
            let (mut busy_until, now) = (self.busy_until.lock(), Instant::now());
            let start = busy_until.map_or(now, |until| until.max(now));
            *busy_until.insert(start + Duration::from_secs(bytes as u64) / rate)
        };
        sleep_until(until).await;
    }

    /// Waits until the faults let through something that arrived at `arrival`.
    async fn hold(&self, arrival: Instant, bytes: usize) {
        let mut faults = self.faults.subscribe();
        let delay = faults.borrow().delay.clone();
        if let Some((latency, impact)) = delay {
            impact.add_bytes(bytes);
            let healed = faults.wait_for(|faults| faults.delay.is_none());
            let _ = tokio::time::timeout(latency.saturating_sub(arrival.elapsed()), healed).await;
        }
        if let Some(impact) = &faults.borrow().freeze {
            impact.add_bytes(bytes);
        }
        let _ = faults.wait_for(|faults| faults.freeze.is_none()).await;
    }
}

async fn relay(
    client: &mut TcpStream,
    upstream: SocketAddr,
    connection: &Connection,
    shared: &Shared,
) -> io::Result<()> {
    shared.hold(Instant::now(), 0).await;
    let mut server = TcpStream::connect(upstream).await?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let up = async {
        pump(from_client, to_server, connection, shared, false).await?;
        // The client has given up on a dead connection, so there is nobody left to fool.
        connection.dead.get().map_or(Ok(()), |_| Err(io::ErrorKind::ConnectionAborted.into()))
    };
    let down = async {
        let end = pump(from_server, to_client, connection, shared, true).await;
        // The server's close or reset is lost like its other packets.
        if connection.dead.get().is_some() { Ok(()) } else { end }
    };
    tokio::try_join!(up, down).map(drop)
}

/// Carries one direction. Reading runs ahead of writing, so a delay does not limit throughput.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    connection: &Connection,
    shared: &Shared,
    to_client: bool,
) -> io::Result<()> {
    // When 256 reads are in flight, TCP's own flow control stops the sender.
    let (sender, mut in_flight) = mpsc::channel(256);
    let read = async move {
        let mut buffer = vec![0; 32 * 1024];
        loop {
            let chunk = from.read(&mut buffer).await.map(|length| buffer[..length].to_vec());
            let last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
            if sender.send((Instant::now(), chunk)).await.is_err() || last {
                return Ok(());
            }
        }
    };
    let write = async {
        while let Some((arrival, chunk)) = in_flight.recv().await {
            shared.hold(arrival, chunk.as_ref().map_or(0, Vec::len)).await;
            let chunk = chunk?;
            if to_client {
                shared.carry(chunk.len()).await;
            }
            match connection.dead.get() {
                Some(impact) => impact.add_bytes(chunk.len()),
                None if chunk.is_empty() => to.shutdown().await?,
                None => to.write_all(&chunk).await?,
            }
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
