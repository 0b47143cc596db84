//! The other clusters that handlers use: one for each Secret, open for as long as it is needed.
//!
//! Nothing here reaches a health check. A cluster that is down costs its objects one short call
//! each, and then one probe at a time for all of them.

mod client;
mod keeper;
mod state;
mod visits;
mod waiters;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hearken_watch::Budget;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout},
};
pub(super) use visits::Visits;

use self::state::Cluster;
use super::Runtime;
use crate::{
    cluster::{Connector, Pool},
    model::{BoxError, Class, ClusterSecret, Obstacle, Settings},
};

/// How often waiting objects are woken, and unused clusters closed.
const TICK: Duration = Duration::from_millis(250);
/// For the responses that are being received, as they will be once decoded: from all clusters, and
/// what each may have regardless, which is room for the largest object that etcd stores.
const MEMORY: usize = 256 << 20;
const LEAST_MEMORY: usize = 8 << 20;
/// Each call keeps its worker for a moment. So this bounds the delay that slow clusters cause.
const CALLS_PER_WORKER: usize = 16;
const LEAST_CALLS: usize = 4;
/// The values of the metric's label.
const STATES: [&str; 5] = ["connecting", "connected", "unreachable", "unauthorized", "invalid"];

pub(super) struct Clusters {
    connector: Option<Connector>,
    open: Mutex<BTreeMap<ClusterSecret, Entry>>,
    opened: Notify,
    calls: Arc<Pool>,
    memory: Arc<Pool>,
    /// For the watches of the Secrets. In the engine's, they would slow its other watches' renewals.
    budget: Budget,
}

struct Entry {
    cluster: Arc<Cluster>,
    keeper: Option<AbortHandle>,
    used_at: Instant,
}

impl Clusters {
    pub(super) fn new(connector: Option<Connector>, settings: &Settings) -> Self {
        // Half of the slow pool stays free for work that is slow for other reasons.
        let calls = (settings.workers * CALLS_PER_WORKER).min(settings.slow_workers / 2);
        Self {
            connector,
            open: Mutex::default(),
            opened: Notify::new(),
            calls: Pool::new(calls, LEAST_CALLS),
            memory: Pool::new(MEMORY, LEAST_MEMORY),
            budget: settings.budget(),
        }
    }

    /// The cluster stays open while what this gives is held.
    fn open(&self, secret: &ClusterSecret) -> Arc<Cluster> {
        let mut open = self.open.lock();
        let entry = open.entry(secret.clone()).or_insert_with(|| {
            self.opened.notify_one();
            let cluster = Cluster::new(secret.clone(), self.calls.share(), self.memory.share());
            Entry { cluster: Arc::new(cluster), keeper: None, used_at: Instant::now() }
        });
        entry.used_at = Instant::now();
        Arc::clone(&entry.cluster)
    }

    /// How many are open, by their state.
    pub(super) fn count(&self) -> Vec<(&'static str, usize)> {
        let mut counts = [0; STATES.len()];
        for Entry { cluster, .. } in self.open.lock().values() {
            counts[match cluster.verdict() {
                None => 0,
                Some(Ok(()) | Err(Obstacle::Busy)) => 1,
                Some(Err(Obstacle::Unreachable)) => 2,
                Some(Err(Obstacle::Unauthorized)) => 3,
                Some(Err(Obstacle::Invalid)) => 4,
            }] += 1;
        }
        STATES.into_iter().zip(counts).collect()
    }
}

impl Entry {
    fn is_needed(&mut self, runtime: &Runtime) -> bool {
        let is_idle = self.used_at.elapsed() >= runtime.setup.settings.cluster_idle;
        // This entry and the keeper are not users.
        let is_held = Arc::strong_count(&self.cluster) > 2;
        let is_awaited = || {
            let mut waiters = self.cluster.waiters.lock();
            runtime.work.lock(|state| {
                waiters.remain(|key| state.scheduler.is_watched(key).is_some(), Instant::now())
            })
        };
        if is_held || (is_idle && is_awaited()) {
            self.used_at = Instant::now();
            return true;
        }
        !is_idle
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.keeper.iter().for_each(AbortHandle::abort);
        self.cluster.close();
    }
}

/// Closes all clusters when it is dropped, since a handle to the engine may outlive its tasks.
struct Closing<'a>(&'a Clusters);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.open.lock().clear();
    }
}

/// Runs a keeper for each cluster, wakes the objects that wait, and closes what is unused.
pub(super) async fn keep(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    let (clusters, mut keepers) = (&runtime.clusters, JoinSet::new());
    let _closing = Closing(clusters);
    loop {
        while keepers.try_join_next().is_some() {}
        let mut woken = Vec::new();
        clusters.open.lock().retain(|secret, entry| {
            if entry.keeper.as_ref().is_none_or(AbortHandle::is_finished) {
                let keeper = keeper::run(Arc::clone(&runtime), Arc::clone(&entry.cluster));
                entry.keeper = Some(keepers.spawn(keeper));
            }
            let due = entry.cluster.due_waiters();
            if !due.is_empty() {
                entry.used_at = Instant::now();
                woken.push((Arc::<str>::from(secret.to_string()), due));
            }
            entry.is_needed(&runtime)
        });
        for (by, readers) in woken {
            let now = runtime.clock.now();
            runtime.work.change(|state| {
                readers.iter().for_each(|reader| state.wake_one(reader, &by, Class::Backlog, now));
            });
        }
        if keepers.is_empty() {
            clusters.opened.notified().await;
        } else {
            let _ticked = timeout(TICK, clusters.opened.notified()).await;
        }
    }
}
