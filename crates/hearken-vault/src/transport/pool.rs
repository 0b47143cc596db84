//! Spreads requests over lanes.
//!
//! hyper-util keeps one HTTP/2 connection for each host, and queues what exceeds the server's
//! stream limit: for ever, if the streams are watches. So a pool has several of its clients, each
//! called a lane. They also honour `capture_connection`, and never pick a poisoned connection.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::Uri;
use http_body_util::Full;
use hyper_util::{
    client::legacy::{self, connect::Connection},
    rt::TokioTimer,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::{
    dial::{Dialer, Io},
    tasks::Tasks,
};
use crate::{
    Error,
    limits::{
        CONNECTION_WINDOW, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW, STREAMS_PER_CONNECTION,
    },
};

type Client = legacy::Client<Connector, Full<Bytes>>;

pub(crate) struct Pool {
    dialer: Dialer,
    lanes: Mutex<Vec<Arc<Lane>>>,
    /// Watches should resume elsewhere.
    moved: CancellationToken,
    /// The connections are presumed dead. This implies `moved`.
    condemned: CancellationToken,
}

impl Pool {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self::under(dialer, CancellationToken::new())
    }

    /// A pool for new credentials. Condemning it reaches what is still under way on this one.
    pub(crate) fn successor(&self, dialer: Dialer) -> Self {
        Self::under(dialer, self.condemned.clone())
    }

    fn under(dialer: Dialer, condemned: CancellationToken) -> Self {
        Self { dialer, lanes: Mutex::default(), moved: condemned.child_token(), condemned }
    }

    pub(crate) fn dialer(&self) -> Dialer {
        self.dialer.clone()
    }

    pub(crate) fn end_watches(&self) {
        self.moved.cancel();
    }

    pub(crate) fn condemn(&self) {
        self.condemned.cancel();
    }

    /// New requests get new connections. Those under way are left alone.
    pub(crate) fn redial(&self) {
        self.lanes.lock().clear();
    }

    /// A place on the first lane that has room, so that the later ones fall idle and close.
    pub(crate) fn lease(&self) -> Lease {
        let mut lanes = self.lanes.lock();
        lanes.retain(|lane| !lane.withdrawn.is_cancelled());
        let has_room =
            |lane: &&Arc<Lane>| lane.load.load(Ordering::Relaxed) < STREAMS_PER_CONNECTION;
        if let Some(lane) = lanes.iter().find(has_room) {
            return Lease::new(Arc::clone(lane));
        }
        let lane = self.lane(self.dialer.clone(), true);
        lanes.push(Arc::clone(&lane));
        Lease::new(lane)
    }

    /// An HTTP/1.1 connection for one request. HTTP/2 has no `Upgrade`.
    pub(crate) fn lease_for_upgrade(&self) -> Lease {
        Lease::new(self.lane(self.dialer.http1_only(), false))
    }

    fn lane(&self, dialer: Dialer, reusable: bool) -> Arc<Lane> {
        Arc::new(Lane {
            dialer,
            reusable,
            client: OnceCell::new(),
            load: AtomicUsize::new(0),
            withdrawn: CancellationToken::new(),
            moved: self.moved.child_token(),
            condemned: self.condemned.clone(),
            tasks: Tasks::default(),
        })
    }
}

/// Its connections close when neither the pool nor a lease holds it any more.
struct Lane {
    dialer: Dialer,
    reusable: bool,
    client: OnceCell<Client>,
    load: AtomicUsize,
    withdrawn: CancellationToken,
    moved: CancellationToken,
    condemned: CancellationToken,
    tasks: Tasks,
}

impl Lane {
    /// Dials once to learn the protocol. A client that does not know it opens a connection for
    /// every waiting request, only to drop all but one.
    async fn open(&self) -> Result<Client, Error> {
        let first = self.dialer.dial().await?;
        let mut builder = legacy::Client::builder(self.tasks.executor());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(if self.reusable { STREAMS_PER_CONNECTION } else { 0 })
            .http2_only(first.connected().is_negotiated_h2())
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true);
        let first = Arc::new(Mutex::new(Some(first)));
        Ok(builder.build(Connector { first, dialer: self.dialer.clone() }))
    }
}

/// One request's place on a lane, held until its response has ended.
pub(crate) struct Lease(Arc<Lane>);

impl Lease {
    fn new(lane: Arc<Lane>) -> Self {
        lane.load.fetch_add(1, Ordering::Relaxed);
        Self(lane)
    }

    pub(crate) async fn client(&self) -> Result<&Client, Error> {
        // When a dial fails the next waiter tries, so the wait needs a deadline of its own.
        self.0.dialer.in_time(self.0.client.get_or_try_init(|| self.0.open())).await
    }

    /// No new request will use this lane.
    pub(crate) fn withdraw(&self) {
        self.0.withdrawn.cancel();
    }

    /// The lane has gone silent: withdraws it, and sends its watches elsewhere.
    pub(crate) fn abandon(&self) {
        self.withdraw();
        self.0.moved.cancel();
    }

    pub(crate) fn moved(&self) -> &CancellationToken {
        &self.0.moved
    }

    pub(crate) fn condemned(&self) -> &CancellationToken {
        &self.0.condemned
    }

    /// Waits until hyper has handed an upgraded connection over, and so needs the lane no more.
    pub(crate) async fn handed_over(&self) {
        self.0.tasks.finished().await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub(crate) struct Connector {
    first: Arc<Mutex<Option<Box<dyn Io>>>>,
    dialer: Dialer,
}

impl tower::Service<Uri> for Connector {
    type Response = Box<dyn Io>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Box<dyn Io>, Error>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Error>> {
        Ok(()).into()
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let (first, dialer) = (self.first.lock().take(), self.dialer.clone());
        Box::pin(async move {
            match first {
                Some(connection) => Ok(connection),
                None => dialer.dial().await,
            }
        })
    }
}
