//! Runs a function of the user's on a runtime of its own.
//!
//! It may then block or panic without harm to other runs, and stopping it stops all that it spawned.

use std::{any::Any, fmt::Display, panic::AssertUnwindSafe, sync::Arc, thread, time::Duration};

use futures::{FutureExt as _, TryFutureExt as _, future::LocalBoxFuture};
use tokio::{runtime::Builder, sync::oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Run;
use crate::error::{Context as _, Result};

/// How a function ended: well, or with the text of its error or its panic.
pub(super) type Ending = Result<(), String>;

/// How long a stop waits for a thread that is blocked.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Function(Arc<dyn Fn(Run) -> LocalBoxFuture<'static, Ending> + Send + Sync>);

/// Dropping it stops it.
pub(super) struct Task {
    stop: DropGuard,
    ended: oneshot::Receiver<Ending>,
}

impl Function {
    pub(super) fn new<F, E>(function: impl Fn(Run) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: Display + 'static,
    {
        let told = |error: E| format!("{error:#}");
        Self(Arc::new(move |run| function(run).map_err(told).boxed_local()))
    }

    pub(super) fn spawn(&self, name: &str, run: &Run) -> Result<Task> {
        let run = run.detached();
        let (function, stop) = (Arc::clone(&self.0), CancellationToken::new());
        let (stopped, (end, ended)) = (stop.clone(), oneshot::channel());
        let work = move || {
            let call = AssertUnwindSafe(async { function(run).await }).catch_unwind();
            let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
            let ending = runtime.map_err(|error| error.to_string()).and_then(|runtime| {
                let ending = runtime.block_on(stopped.run_until_cancelled(call));
                runtime.shutdown_timeout(GRACE);
                ending.unwrap_or(Ok(Ok(()))).unwrap_or_else(|panic| Err(message(&*panic)))
            });
            let _ = end.send(ending);
        };
        thread::Builder::new().name(name.into()).spawn(work).cannot("start a thread")?;
        Ok(Task { stop: stop.drop_guard(), ended })
    }
}

impl Task {
    /// How it ended, the first time that this is asked after its end.
    pub(super) fn ending(&mut self) -> Option<Ending> {
        self.ended.try_recv().ok()
    }

    pub(super) async fn stop(self) {
        drop(self.stop);
        if !self.ended.is_terminated() {
            let _ = tokio::time::timeout(2 * GRACE, self.ended).await;
        }
    }
}

fn message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").to_owned()
}
