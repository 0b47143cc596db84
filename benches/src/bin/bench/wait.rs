//! Waiting that takes next to no CPU from the operator.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hearken_tests::{PATIENCE, Process};
use tokio::time::sleep;

use crate::{
    cluster::Cluster,
    usage::{self, GLANCE},
};

/// Waits until `count` handlers have been called, for as long as calls keep coming.
pub(crate) async fn calls(process: &Process, count: usize) -> Result<()> {
    let (mut seen, mut progressed) = (0, Instant::now());
    loop {
        let now = process.with_calls(<[_]>::len);
        if now >= count {
            return Ok(());
        }
        if let Some(status) = process.status()? {
            bail!("it ended with {status} after {now} of {count} calls");
        }
        if std::mem::replace(&mut seen, now) != now {
            progressed = Instant::now();
        }
        // Some operators write every finalizer before they call the first handler.
        let patience = 5 * PATIENCE + Duration::from_millis(10 * count as u64);
        ensure!(progressed.elapsed() < patience, "the calls stopped at {now} of {count}");
        sleep(Duration::from_millis(if count - now > 1000 { 100 } else { 10 })).await;
    }
}

/// Waits until the process uses at most one tick of CPU in 300 ms.
pub(crate) async fn quiet(process: &Process) -> Result<()> {
    let began = Instant::now();
    loop {
        let before = usage::cpu(process.id())?;
        sleep(GLANCE).await;
        if usage::cpu(process.id())? - before <= Duration::from_millis(10) {
            return Ok(());
        }
        ensure!(began.elapsed() < 5 * PATIENCE, "it never comes to rest");
    }
}

/// Waits until 1.2 s have passed with no call, and with the operator and the servers all but idle.
///
/// That outlasts a peer's retry after 1 s. The servers count because an operator that waits for
/// their answers looks idle.
pub(crate) async fn rest(process: &Process, cluster: &Cluster) -> Result<()> {
    let (began, mut calm) = (Instant::now(), 0);
    while calm < 4 {
        let (calls, operator) = (process.with_calls(<[_]>::len), usage::cpu(process.id())?);
        let servers = cluster.servers().await?;
        sleep(GLANCE).await;
        let busy = process.with_calls(<[_]>::len) > calls
            || usage::cpu(process.id())? - operator > Duration::from_millis(20)
            || cluster.servers().await?.since(servers).is_busy();
        calm = if busy { 0 } else { calm + 1 };
        if let Some(status) = process.status()? {
            bail!("it ended with {status}");
        }
        ensure!(began.elapsed() < 10 * PATIENCE, "it never comes to rest");
    }
    Ok(())
}

/// When a handler was called for `name` with `size`, if one was after the first `skip` calls.
pub(crate) fn called(process: &Process, skip: usize, name: &str, size: i64) -> Option<Instant> {
    process.with_calls(|calls| {
        let call = calls[skip..].iter().find(|call| call.size == Some(size) && call.name == name);
        call.map(|call| call.at)
    })
}
