//! The bound port, and one run on it.

mod activity;
mod connections;
mod exchange;
mod listener;
mod namespaces;
mod status;
mod tls;
mod upkeep;

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube_client::Client;
use tokio::{net::TcpListener, sync::Mutex, time::sleep};

pub use self::status::{Status, Trouble};
use self::{connections::Connections, exchange::Routes, status::Board, upkeep::Upkeep};
use crate::{Error, Webhooks, address::Place, site::Site};

/// How long a Pod that is told to stop may stay among its Service's endpoints.
const SERVICE_STOP_DELAY: Duration = Duration::from_secs(5);

/// Webhooks with their port taken, from [`Webhooks::bind`]. Clones are the same server.
#[derive(Clone)]
pub struct Server {
    webhooks: Arc<Webhooks>,
    address: SocketAddr,
    board: Arc<Board>,
    kept: Arc<Mutex<Kept>>,
}

/// What one run leaves for the next.
struct Kept {
    listener: Option<TcpListener>,
    upkeep: Option<Upkeep>,
}

impl Webhooks {
    /// Checks the set-up and takes the port. Nothing is served until [`Server::run`].
    pub async fn bind(self) -> Result<Server, Error> {
        match self.mistakes() {
            mistakes if mistakes.is_empty() => Server::bind(self).await,
            mistakes => Err(Error::Setup { mistakes }),
        }
    }
}

impl Server {
    async fn bind(mut webhooks: Webhooks) -> Result<Self, Error> {
        let listener = listen(webhooks.listen).await?;
        let address = listener
            .local_addr()
            .map_err(|source| Error::Bind { address: webhooks.listen, source })?;
        if let Place::Url(url) = &mut webhooks.address
            && let Some(host) = url.trim_end_matches('/').strip_suffix(":0")
        {
            *url = format!("{host}:{}", address.port());
        }
        let kept = Arc::new(Mutex::new(Kept { listener: Some(listener), upkeep: None }));
        Ok(Self { webhooks: Arc::new(webhooks), address, board: Arc::default(), kept })
    }

    /// The address that it listens on. The port chosen for port 0 also replaces a `:0` in the URL.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// How it is doing now. This never waits.
    pub fn status(&self) -> Status {
        self.board.status(Timestamp::now())
    }

    /// Serves, and tends the certificate and the configurations, until `stop` completes.
    ///
    /// From then on it is not ready and writes nothing. It serves for the
    /// [stop delay](Webhooks::stop_delay), closes the port, and finishes the requests under way.
    ///
    /// Trouble is retried for ever, and shows in [`status`](Self::status). Dropping the future
    /// cancels the handlers and closes the connections. It can be called again after that or after
    /// a stop, and fails only if the port was lost meanwhile. A second call waits for the first.
    pub async fn run(&self, client: Client, stop: impl IntoFuture) -> Result<(), Error> {
        let kept = &mut *self.kept.lock().await;
        let listener = match kept.listener.take() {
            Some(listener) => listener,
            None => listen(self.address).await?,
        };
        let listener = kept.listener.insert(listener);
        let site = Site::new(&self.webhooks, client.default_namespace()).in_this_pod();
        let upkeep = kept.upkeep.get_or_insert_with(|| {
            Upkeep::new(Arc::clone(&self.webhooks), Arc::clone(&self.board), &site)
        });
        let routes = Arc::new(Routes::new(&self.webhooks, site.scope, client.clone()));
        let mut connections = Connections::new(&self.webhooks, &self.board, Arc::clone(&routes));

        let running = Running::start(&self.board);
        tokio::select! {
            biased;
            _ = stop.into_future() => {}
            never = upkeep.run(&client) => match never {},
            never = connections.accept(listener) => match never {},
        }
        drop(running);

        routes.stop_keeping_alive();
        let delay = self.webhooks.stop_delay.unwrap_or(match self.webhooks.address {
            Place::Service(_) => SERVICE_STOP_DELAY,
            Place::Url(_) => Duration::ZERO,
        });
        tokio::select! {
            () = sleep(delay) => {}
            never = connections.accept(listener) => match never {},
        }
        // A refusal fails fast, where a port that nobody answers would take the caller's timeout.
        kept.listener = None;
        connections.drain().await;
        Ok(())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

/// Ends readiness however the run ends.
struct Running<'a>(&'a Board);

impl<'a> Running<'a> {
    fn start(board: &'a Board) -> Self {
        board.set_running(true);
        Self(board)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.set_running(false);
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    listener::listen(address).await.map_err(|source| Error::Bind { address, source })
}
