//! Running one child, and what its parent learns when it ends.

use std::{pin::Pin, sync::Arc, time::Duration};

use tokio::{task::JoinError, time::Instant};

use crate::{
    BoxError, Child, Error, Fatal, Report, Stop,
    error::{Escalation, describe},
    tree::Body,
};

#[derive(Default)]
pub(crate) struct Outcome {
    pub(super) failure: Option<Failure>,
    /// Empty unless the child is a tree.
    pub(super) report: Report,
}

pub(super) struct Failure {
    pub(super) cause: BoxError,
    pub(super) fatal: bool,
    /// When the shutdown that it caused began. The deadline counts from here at every level.
    pub(super) at: Instant,
    /// The path and restarts of the task at fault, once the failure has escalated.
    pub(super) origin: Option<(String, u64)>,
}

impl Failure {
    pub(super) fn new(cause: impl Into<BoxError>) -> Self {
        let (cause, fatal) = match cause.into().downcast::<Fatal>() {
            Ok(fatal) => (fatal.0, true),
            Err(cause) => (cause, false),
        };
        Self { cause, fatal, at: Instant::now(), origin: None }
    }

    pub(super) fn describe(&self) -> String {
        let cause = describe(&*self.cause);
        match &self.origin {
            Some((path, _)) => format!("task {path:?} failed: {cause}"),
            None => cause,
        }
    }
}

impl Outcome {
    pub(super) fn failed(cause: impl Into<BoxError>) -> Self {
        Self { failure: Some(Failure::new(cause)), report: Report::default() }
    }

    pub(super) fn of_lost_task(error: JoinError) -> Self {
        let Ok(panic) = error.try_into_panic() else { return Self::failed("was cancelled") };
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::failed(format!("panicked: {text}"))
    }

    pub(crate) fn into_result(self) -> Result<Report, Error> {
        let Self { failure, report } = self;
        let Some(Failure { cause, origin, .. }) = failure else { return Ok(report) };
        let (path, restarts) = origin.unwrap_or_default();
        Err(Error(Box::new(Escalation { path, restarts, cause, report })))
    }
}

/// One run of `child`. Its own code is called only when this is polled, inside its task.
///
/// Boxed, because a tree's future contains those of its children.
pub(super) fn run_child(
    child: Arc<Child>,
    parent: &str,
    stop: Stop,
    timeout: Duration,
) -> Pin<Box<dyn Future<Output = Outcome> + Send>> {
    let path = child.tree().map(|_| format!("{parent}/{}", child.name)).unwrap_or_default();
    Box::pin(async move {
        match &child.body {
            Body::Tree(tree) => Box::pin(super::run(tree, path, stop, timeout)).await,
            Body::Task(start) => {
                let run = (start.lock())(stop);
                run.await.map_or_else(Outcome::failed, |()| Outcome::default())
            }
        }
    })
}
