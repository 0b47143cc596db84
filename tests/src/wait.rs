//! Waiting for an outcome on a machine of unknown speed.

use std::{fmt::Display, time::Duration};

use anyhow::{Context as _, Result};
use tokio::time::{Instant, sleep, timeout};

/// How long the lab waits for anything. Only a fault gets near it, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls `check` until it gives a value, for [`PATIENCE`] at most. An error ends the wait at once.
pub async fn eventually<T, F>(what: impl Display, check: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    within(PATIENCE, what, check).await
}

/// Waits until `condition` holds, for [`PATIENCE`] at most.
pub async fn until(what: impl Display, mut condition: impl FnMut() -> bool) -> Result<()> {
    eventually(what, || std::future::ready(Ok(condition().then_some(())))).await
}

/// Repeats `check` for all of `period`, to show that something does not happen.
pub async fn throughout<F>(period: Duration, mut check: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let end = Instant::now() + period;
    while Instant::now() < end {
        check().await?;
        sleep(LONGEST_PAUSE).await;
    }
    check().await
}

pub(crate) async fn within<T, F>(
    limit: Duration,
    what: impl Display,
    mut check: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let poll = async {
        let mut pause = Duration::from_millis(5);
        loop {
            if let Some(value) = check().await? {
                return anyhow::Ok(value);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    let outcome = timeout(limit, poll).await.ok();
    outcome
        .with_context(|| format!("gave up after {limit:?} of waiting until {what}"))?
        .with_context(|| format!("cannot wait until {what}"))
}
