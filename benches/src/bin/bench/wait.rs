//! Waiting that takes next to no CPU from the operator.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hearken_tests::{PATIENCE, Process};
use tokio::time::sleep;

use crate::usage;

/// Waits until `count` handlers have been called, for as long as calls keep coming.
pub(crate) async fn calls(process: &Process, count: usize) -> Result<()> {
    let (mut seen, mut progressed) = (0, Instant::now());
    loop {
        let now = process.count(|_| true);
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
        ensure!(progressed.elapsed() < 5 * PATIENCE, "the calls stopped at {now} of {count}");
        sleep(Duration::from_millis(if count - now > 1000 { 100 } else { 10 })).await;
    }
}

/// Waits until the process uses at most one tick of CPU in 300 ms.
pub(crate) async fn quiet(process: &Process) -> Result<()> {
    let began = Instant::now();
    loop {
        let before = usage::cpu(process)?;
        sleep(Duration::from_millis(300)).await;
        if usage::cpu(process)? - before <= Duration::from_millis(10) {
            return Ok(());
        }
        ensure!(began.elapsed() < 5 * PATIENCE, "it never comes to rest");
    }
}
