//! The listener, and the bounds on its connections.

use std::{
    collections::VecDeque, convert::Infallible, fmt, io, net::SocketAddr, pin::pin, sync::Arc,
    time::Duration,
};

use http::Request;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet, yield_now},
    time::{sleep, timeout},
};

use crate::{Endpoint, Probes, listener::listen, routes::Routes};

/// A quarter of the usual limit on open files.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long requests under way may go on after the stop.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The port could not be taken.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve probes on {endpoint}")]
pub struct BindError {
    endpoint: Endpoint,
    source: io::Error,
}

/// A bound port, which stays taken until this is dropped.
pub struct Server {
    listener: TcpListener,
    addr: SocketAddr,
    routes: Arc<Routes>,
}

impl Probes {
    /// Takes the port. Requests wait until [`Server::run`] runs.
    ///
    /// # Errors
    ///
    /// If the host does not resolve, or the address is in use or not ours to take.
    pub async fn bind(self, endpoint: &Endpoint) -> Result<Server, BindError> {
        let failed = |source| BindError { endpoint: endpoint.clone(), source };
        let listener = match endpoint.host().parse() {
            Ok(ip) => listen(SocketAddr::new(ip, endpoint.port())).await,
            Err(_) => TcpListener::bind((endpoint.host(), endpoint.port())).await,
        };
        let listener = listener.map_err(failed)?;
        let addr = listener.local_addr().map_err(failed)?;
        let routes = Routes { probes: self, liveness_alias: endpoint.path().map(str::to_owned) };
        Ok(Server { listener, addr, routes: Arc::new(routes) })
    }
}

impl Server {
    /// The address that it listens on, with the port chosen for a request of port 0.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// Answers requests until `stop` completes, and those under way for up to 250 ms more.
    ///
    /// It can be called again afterwards. Dropping the future closes the open connections.
    pub async fn run(&self, stop: impl IntoFuture) {
        let mut stop = pin!(stop.into_future());
        let mut tasks = JoinSet::new();
        let mut open = VecDeque::<AbortHandle>::new();
        let mut failing = false;
        loop {
            let accepted = tokio::select! {
                biased;
                _ = &mut stop => break,
                Some(_) = tasks.join_next() => continue,
                accepted = self.listener.accept() => accepted,
            };
            open.retain(|task| !task.is_finished());
            // The usual failure is a lack of file descriptors, which closing one cures too.
            if (accepted.is_err() || open.len() >= MAX_CONNECTIONS)
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            match accepted {
                Ok((stream, _)) => {
                    failing = false;
                    open.push_back(tasks.spawn(converse(stream, self.routes.clone())));
                    // Lets it be answered before a flood behind it makes it the oldest.
                    yield_now().await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, addr = %self.addr, "cannot accept probes; retrying");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        let _ = timeout(DRAIN_TIMEOUT, async { while tasks.join_next().await.is_some() {} }).await;
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("addr", &self.addr).finish_non_exhaustive()
    }
}

async fn converse(stream: TcpStream, routes: Arc<Routes>) {
    let limit = routes.probes.timeout.saturating_add(HEAD_TIMEOUT + WRITE_TIMEOUT);
    let service = service_fn(move |request: Request<_>| {
        let (routes, (head, _)) = (routes.clone(), request.into_parts());
        async move { Ok::<_, Infallible>(routes.respond(&head.method, &head.uri).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(2 * MAX_HEAD_BYTES)
        .keep_alive(false)
        // `nc` and its like close their side as soon as the request is sent.
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(limit, connection).await {
        tracing::debug!(%error, "a probe connection failed");
    }
}
