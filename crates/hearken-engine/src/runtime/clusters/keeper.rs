//! The task of one cluster. It follows the Secret, and it alone decides whether the cluster is up:
//! a request that fails may have itself to blame, so it only asks for a probe.

use std::{sync::Arc, time::Duration};

use futures::StreamExt as _;
use hearken_watch::Event;
use tokio::time::{Instant, sleep, sleep_until};

use super::state::Cluster;
use crate::{
    cluster::Remote,
    model::{ClusterSecret, Obstacle},
    runtime::Runtime,
};

/// Between the starts of two probes: while the cluster is down, and at least.
const WHILE_DOWN: Duration = Duration::from_secs(2);
const SHORTEST_GAP: Duration = Duration::from_millis(500);
const BETWEEN_READS: Duration = Duration::from_secs(5);

pub(super) async fn run(runtime: Arc<Runtime>, cluster: Arc<Cluster>) {
    let probe_each_client = async {
        loop {
            let remote = cluster.remote().await;
            tokio::select! {
                biased;
                () = cluster.replaced(&remote) => {}
                () = probe(&runtime, &cluster, &remote) => {}
            }
        }
    };
    tokio::select! {
        biased;
        () = follow_secret(&runtime, &cluster) => {}
        () = probe_each_client => {}
    }
}

/// A client may be held for long, and then no call reads the Secret.
async fn follow_secret(runtime: &Runtime, cluster: &Cluster) {
    let name = &cluster.secret.name;
    // The Secret has been seen to exist, so its name needs no escaping.
    let (mut events, _monitor) = (runtime.watches.watch(ClusterSecret::kind().resource()))
        .budget(&runtime.clusters.budget)
        .namespace(name.namespace().unwrap_or_default())
        .fields(format!("metadata.name={}", name.name()))
        .metadata_only()
        .start();
    while let Some(event) = events.next().await {
        let seen = match &event {
            Event::Applied { object, .. } => Some(object.resource_version()),
            _ => None,
        };
        while let Err(error) = cluster.reload(runtime, seen).await {
            tracing::debug!(error = error.to_string(), "keeping a cluster's last kubeconfig");
            sleep(BETWEEN_READS).await;
        }
    }
}

async fn probe(runtime: &Runtime, cluster: &Cluster, remote: &Arc<Remote>) {
    let mut was_up = false;
    loop {
        let began = Instant::now();
        let mut verdict = remote.probe().await;
        match verdict {
            // The watch may have yet to tell of new credentials.
            Err((Obstacle::Unauthorized, _)) if was_up => drop(cluster.reload(runtime, None).await),
            // It may be only the connection that has died.
            Err(_) if was_up => verdict = remote.probe().await,
            _ => {}
        }
        was_up = verdict.is_ok();
        let explain = |(obstacle, cause)| cluster.secret.unavailable(obstacle, cause);
        cluster.record(remote, verdict.map(|()| began).map_err(explain));
        sleep_until(began + if was_up { SHORTEST_GAP } else { WHILE_DOWN }).await;
        if was_up {
            cluster.doubt.notified().await;
        }
    }
}
