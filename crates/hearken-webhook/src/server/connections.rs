//! The open connections, and the bounds on them.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::{AbortHandle, JoinSet, yield_now},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{Board, activity::Activity, exchange::Routes};
use crate::{Webhooks, certificates::Source};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s, so that it never sends on a connection that we are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A connection that has brought no review for this long is the first to make room.
const SUSPECT_AFTER: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: usize = 64 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Connection {
    activity: Mutex<Activity>,
    routes: Arc<Routes>,
    closing: CancellationToken,
}

pub(super) struct Connections {
    tasks: JoinSet<()>,
    open: Vec<(AbortHandle, Arc<Connection>)>,
    limit: usize,
    /// Where to find the certificate, unless the server speaks plain HTTP.
    tls: Option<Arc<Board>>,
    routes: Arc<Routes>,
    closing: CancellationToken,
    drain_timeout: Duration,
}

impl Connections {
    pub(super) fn new(webhooks: &Webhooks, board: &Arc<Board>, routes: Arc<Routes>) -> Self {
        let longest = webhooks.hooks.iter().map(|hook| hook.spec.timeout).max();
        Self {
            tasks: JoinSet::new(),
            open: Vec::new(),
            limit: webhooks.max_connections,
            tls: (!matches!(webhooks.source, Source::Plain)).then(|| Arc::clone(board)),
            routes,
            closing: CancellationToken::new(),
            drain_timeout: longest.unwrap_or_default(),
        }
    }

    /// Cancel safe.
    pub(super) async fn accept(&mut self, listener: &TcpListener) -> Infallible {
        let mut failing = false;
        loop {
            let accepted = tokio::select! {
                Some(_) = self.tasks.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            self.open.retain(|(task, _)| !task.is_finished());
            match accepted {
                Ok((stream, _)) => {
                    failing = false;
                    // With every connection in a handler, the new one is closed at once.
                    if self.open.len() < self.limit || self.make_room() {
                        self.start(stream);
                    }
                    // Lets it get on before a crowd behind it makes it the oldest.
                    yield_now().await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, "cannot accept webhook connections; retrying");
                    }
                    // The usual cause is a lack of file descriptors.
                    self.make_room();
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    /// Closes idle connections, and waits for the others no longer than their callers do.
    pub(super) async fn drain(mut self) {
        self.closing.cancel();
        let all = async { while self.tasks.join_next().await.is_some() {} };
        if timeout(self.drain_timeout, all).await.is_err() {
            tracing::warn!(connections = self.tasks.len(), "abandoned webhook connections");
        }
    }

    /// Closes the connection that is least likely to be missed, so slow clients cannot fill up.
    fn make_room(&mut self) -> bool {
        let ranks = self.open.iter().enumerate().filter_map(|(index, (_, connection))| {
            match *connection.activity.lock() {
                Activity::New(since) => Some((since.elapsed() < SUSPECT_AFTER, since, index)),
                Activity::Idle(since) => Some((true, since, index)),
                Activity::Handling => None,
            }
        });
        ranks.min().map(|(_, _, index)| self.open.swap_remove(index).0.abort()).is_some()
    }

    fn start(&mut self, stream: TcpStream) {
        let acceptor = match self.tls.as_ref().map(|board| board.tls()) {
            // There is no certificate yet.
            Some(None) => return,
            config => config.flatten().map(TlsAcceptor::from),
        };
        let connection = Arc::new(Connection {
            activity: Mutex::new(Activity::New(Instant::now())),
            routes: Arc::clone(&self.routes),
            closing: self.closing.clone(),
        });
        let task = self.tasks.spawn(Arc::clone(&connection).run(stream, acceptor));
        self.open.push((task, connection));
    }
}

impl Connection {
    async fn run(self: Arc<Self>, stream: TcpStream, acceptor: Option<TlsAcceptor>) {
        // Failing to set it costs only latency.
        let _ = stream.set_nodelay(true);
        let Some(acceptor) = acceptor else { return self.converse(stream, None).await };
        match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => {
                let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
                let peer = chain.first().map(|der| Arc::from(der.as_ref()));
                self.converse(stream, peer).await;
            }
            Ok(Err(error)) => tracing::debug!(%error, "a webhook handshake failed"),
            Err(_) => tracing::debug!("a webhook handshake timed out"),
        }
    }

    async fn converse(&self, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Option<Arc<[u8]>>) {
        let service = service_fn(|request| {
            let response = self.routes.respond(request, &self.activity, peer.clone());
            async { Ok::<_, Infallible>(response.await) }
        });
        let mut http = pin!(
            http1::Builder::new()
                // `neglected` covers a slow head, and a client that does not read, too.
                .header_read_timeout(None)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service)
        );
        let result = tokio::select! {
            biased;
            result = http.as_mut() => result,
            () = self.neglected() => return,
            () = self.closing.cancelled() => {
                http.as_mut().graceful_shutdown();
                http.await
            }
        };
        if let Err(error) = result {
            tracing::debug!(%error, "a webhook connection failed");
        }
    }

    /// Completes when no handler has run on this connection for the idle timeout.
    async fn neglected(&self) {
        loop {
            let activity = *self.activity.lock();
            let deadline = match activity {
                Activity::New(since) | Activity::Idle(since) => since + IDLE_TIMEOUT,
                Activity::Handling => Instant::now() + IDLE_TIMEOUT,
            };
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }
}
