mod body;
mod connection;
mod fault;
mod matcher;
mod request;
mod rule;
mod state;
mod upstream;

use std::{fmt, net::SocketAddr, sync::Arc};

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::{
    body::{Body, BoxError, full},
    upstream::{Intercept, Upstream},
};
use self::{
    connection::Connection,
    state::{Shared, Switches},
};
pub use self::{fault::Fault, matcher::Matcher, request::Request, rule::Rule};
use crate::{
    Impact,
    error::Result,
    pki::Authority,
    runtime::{self, spawn_owned, wait_until},
    tcp,
};

/// A load balancer that terminates TLS, records requests, and disturbs the ones it is told to.
///
/// Like a cloud's, it answers HTTP/2 pings itself, and 502 when the API server is down. It allows
/// 100 streams on a connection. Tokens pass through it; client certificates and protocol upgrades
/// do not. Dropping it closes its port and its connections.
pub struct Balancer {
    address: SocketAddr,
    state: Shared,
    _stop: DropGuard,
}

impl Balancer {
    pub(crate) async fn start(
        upstream: Upstream,
        authority: &Authority,
        protocols: &[&str],
        intercept: Option<Arc<dyn Intercept>>,
    ) -> Result<Self> {
        let mut tls = authority.server_tls()?;
        tls.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        runtime::run(async move {
            let (listener, address) = tcp::listen(upstream.address()).await?;
            let (state, stop) = (Shared::default(), CancellationToken::new());
            let tls = TlsAcceptor::from(Arc::new(tls));
            let serve = serve(listener, tls, upstream, intercept, Arc::clone(&state), stop.clone());
            spawn_owned(&stop, serve);
            Ok(Self { address, state, _stop: stop.drop_guard() })
        })
        .await
    }

    /// The address that the balancer listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL to use in place of the API server's.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Applies `fault` to the requests that `matcher` picks, until the rule is lifted.
    pub fn inject(&self, matcher: Matcher, fault: Fault) -> Rule {
        let (open, future) = (matcher.open, matcher.future);
        let rule = Rule::new(matcher, fault);
        let mut state = self.state.lock();
        if open && rule.acts_on_body() {
            for open in state.open.values().filter(|open| rule.claim(&open.request)) {
                let _ = open.body_rules.send(rule.clone());
            }
        }
        if future {
            state.rules.push(rule.clone());
        } else {
            state.spent.push(rule.clone());
        }
        rule
    }

    /// Lifts every rule.
    pub fn heal(&self) {
        let state = &mut *self.state.lock();
        state.rules.drain(..).chain(state.spent.drain(..)).for_each(|rule| rule.lift());
    }

    /// Loses the upstream of the open client connections for good. New connections work.
    ///
    /// Every present and future request on them hangs, while their pings are still answered.
    pub fn freeze_upstream(&self) -> Impact {
        let impact = Impact::default();
        let state = self.state.lock();
        for switches in state.connections.values().filter(|open| !open.frozen.is_cancelled()) {
            switches.frozen.cancel();
            impact.add_connections(1);
        }
        impact
    }

    /// Closes the open client connections without a goodbye. New ones work.
    pub fn cut(&self) -> Impact {
        let impact = Impact::default();
        for (_, switches) in self.state.lock().connections.drain() {
            switches.closed.cancel();
            impact.add_connections(1);
        }
        impact
    }

    /// How many client connections the balancer has taken on so far.
    pub fn accepted(&self) -> usize {
        self.state.lock().accepted
    }

    /// How many client connections are open now.
    pub fn open_connections(&self) -> usize {
        self.state.lock().connections.len()
    }

    /// The recorded requests, in order of arrival. The record grows until it is taken.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().log.values().cloned().collect()
    }

    /// Returns the recorded requests, and forgets them.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().log).into_values().collect()
    }

    /// How many recorded requests meet the conditions of `matcher`.
    pub fn count(&self, matcher: &Matcher) -> usize {
        self.state.lock().log.values().filter(|request| matcher.matches(request)).count()
    }

    /// The requests whose responses have not ended, even if their records were taken.
    pub fn open_requests(&self) -> Vec<Request> {
        self.state.lock().open.values().map(|open| open.request.clone()).collect()
    }

    /// Waits until `count` matching requests are open and have been answered 200, for three minutes
    /// at most. This is how a test knows that its watches are established.
    pub async fn wait_for_open(&self, matcher: &Matcher, count: usize) -> Result<()> {
        let streaming =
            |request: &&Request| request.status() == Some(200) && matcher.matches(request);
        wait_until(&format!("{count} matching responses are open"), || {
            std::future::ready(Ok(self.open_requests().iter().filter(streaming).count() >= count))
        })
        .await
    }
}

impl fmt::Debug for Balancer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Balancer").field("address", &self.address).finish_non_exhaustive()
    }
}

async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    upstream: Upstream,
    intercept: Option<Arc<dyn Intercept>>,
    shared: Shared,
    stop: CancellationToken,
) {
    loop {
        let stream = tcp::accept(&listener).await;
        let (frozen, closed) = (CancellationToken::new(), stop.child_token());
        let id = {
            let state = &mut *shared.lock();
            state.accepted += 1;
            let switches = Switches { frozen: frozen.clone(), closed: closed.clone() };
            state.connections.insert(state.accepted, switches);
            state.accepted
        };
        let (upstream, intercept) = (upstream.another(), intercept.clone());
        let connection = Connection { id, upstream, intercept, frozen, state: Arc::clone(&shared) };
        let (shared, tls) = (Arc::clone(&shared), tls.clone());
        spawn_owned(&closed, async move {
            connection.serve(stream, tls).await;
            shared.lock().connections.remove(&id);
        });
    }
}
