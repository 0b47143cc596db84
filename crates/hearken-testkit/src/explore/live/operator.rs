//! The operator of one run, behind its balancer, through all its starts.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Halt, proxy::OperatorProxy, traffic::Traffic};
use crate::{
    Balancer,
    error::Result,
    explore::{Launcher, Run, launcher::Running, model::key::Kind},
};

/// Many interpreters that start at once on a small machine need half of this.
const LONGEST_START: Duration = Duration::from_secs(60);

pub(super) struct Operator {
    pub(super) launcher: Launcher,
    pub(super) run: Run,
    pub(super) log: Option<PathBuf>,
    pub(super) balancer: Balancer,
    pub(super) proxy: Arc<OperatorProxy>,
    /// It is back from a start, or from expired watches, once it watches these.
    pub(super) needs: BTreeSet<Kind>,
    pub(super) running: Option<Running>,
    pub(super) away_since: Instant,
}

impl Operator {
    pub(super) fn traffic(&self) -> Arc<Mutex<Traffic>> {
        Arc::clone(&self.proxy.traffic.lock())
    }

    pub(super) fn start(&mut self) -> Result<()> {
        *self.proxy.traffic.lock() = Traffic::new();
        self.running = Some(self.launcher.start(&self.run, self.log.as_deref())?);
        self.away_since = Instant::now();
        Ok(())
    }

    pub(super) async fn kill(&mut self) -> Result<()> {
        let cluster = &self.proxy.cluster;
        let _turn = cluster.turn().await;
        self.traffic().lock().is_dead = true;
        if let Some(running) = self.running.take() {
            running.kill().await;
        }
        self.balancer.cut();
        cluster.expire_leases().await
    }

    /// Starts it again if the proxy has struck it, and says so. Any other end is a failure.
    pub(super) async fn supervise(&mut self) -> Result<bool, Halt> {
        if let Some(halt) = self.proxy.state.lock().halt.take() {
            return Err(halt);
        }
        let is_struck = self.running.is_some() && self.traffic().lock().is_dead;
        if is_struck {
            self.kill().await?;
            self.start()?;
        }
        match self.running.as_mut().and_then(Running::ending) {
            Some(ending) => Err(Halt::failed(format!("the operator ended by itself: {ending}"))),
            None => Ok(is_struck),
        }
    }

    /// Notes that its watches have been ended, and that it must open them again.
    pub(super) fn lose_watches(&mut self) {
        self.traffic().lock().watching.clear();
        self.away_since = Instant::now();
    }

    /// Whether it has started, so that its silence means something.
    pub(super) fn is_back(&self) -> Result<bool, Halt> {
        let traffic = self.traffic();
        let traffic = traffic.lock();
        let lack = match self.needs.difference(&traffic.watching).next() {
            _ if !traffic.is_heard => "sent no request through the run's kubeconfig".to_owned(),
            Some(kind) => format!("did not begin to watch {kind}"),
            None => return Ok(true),
        };
        match self.away_since.elapsed() > LONGEST_START {
            true => Err(Halt::failed(format!("in {LONGEST_START:?}, the operator {lack}"))),
            false => Ok(false),
        }
    }
}
