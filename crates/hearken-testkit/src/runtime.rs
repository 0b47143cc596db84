//! The kit's own runtime.
//!
//! Proxies and shared control planes run here, so that they outlive a test's runtime, ignore its
//! paused clock and its blocked threads, and add nothing to its count of tasks.

use std::{sync::LazyLock, time::Duration};

use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::error::{Context as _, Error, Result};

/// How long the kit waits for anything. Only a broken set-up gets near it, however busy the machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) fn get() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
        Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("hearken-testkit")
            .enable_all()
            .build()
            .cannot("start the test kit's runtime")
    });
    RUNTIME.as_ref().map_err(Clone::clone)
}

/// Runs `work` on the kit's runtime. It finishes even if the caller stops waiting.
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    get()?.spawn(work).await.cannot("finish a task of the test kit")?
}

/// Runs `task` on the current runtime until it ends or its owner cancels `owner`.
pub(crate) fn spawn_owned(
    owner: &CancellationToken,
    task: impl Future<Output = ()> + Send + 'static,
) {
    tokio::runtime::Handle::current().spawn(owner.clone().run_until_cancelled_owned(task));
}

/// Polls `check` until it holds. An error ends the wait at once.
pub(crate) async fn wait_until<F>(what: &str, mut check: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let poll = async {
        let mut pause = Duration::from_millis(10);
        while !check().await? {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, poll)
        .await
        .map_err(|_| Error::new(format!("gave up after {PATIENCE:?} of waiting until {what}")))?
}
