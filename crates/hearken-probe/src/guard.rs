//! Calls the owner's closures so that a panic or a hang becomes a cause in the answer.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use tokio::task::JoinSet;

pub(crate) fn call<T>(closure: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(closure)).map_err(|panic| panicked(&*panic))
}

/// Runs `work` in a task of its own, so that the limit holds even if it blocks its thread.
pub(crate) async fn run<T: Send + 'static>(
    limit: Duration,
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T, String> {
    let mut task = JoinSet::new();
    task.spawn(work);
    match tokio::time::timeout(limit, task.join_next()).await {
        Ok(Some(Ok(output))) => Ok(output),
        Ok(Some(Err(error))) if error.is_panic() => Err(panicked(&*error.into_panic())),
        Ok(_) => Err("cancelled".into()),
        Err(_) => Err(format!("timed out after {limit:?}")),
    }
}

fn panicked(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("panicked: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message"))
}
