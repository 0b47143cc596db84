//! The description of one supervised task.

use std::{
    fmt,
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;

use super::Tree;
use crate::{Backoff, BoxError, Budget, Fatal, Restart, Stop};

type Run = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

pub(crate) enum Body {
    Task(Mutex<Box<dyn FnMut(Stop) -> Run + Send>>),
    Tree(Tree),
}

/// Identifies a child that a [`Handle`](crate::Handle) added. No two in a process are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChildId(u64);

impl ChildId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A named task, and the rules for keeping it running. A [`Supervisor`](crate::Supervisor)
/// converts into one.
#[must_use = "a child does nothing until a supervisor has it"]
pub struct Child {
    pub(crate) name: String,
    pub(crate) body: Body,
    pub(crate) repeatable: bool,
    pub(crate) restart: Restart,
    pub(crate) escalates: bool,
    pub(crate) backoff: Option<Backoff>,
    pub(crate) budget: Option<Budget>,
    pub(crate) grace: Option<Duration>,
}

impl Child {
    /// A task that `start` makes afresh for each run. Names need not be unique.
    pub fn new<F, Fut, E>(name: impl Into<String>, mut start: F) -> Self
    where
        F: FnMut(Stop) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let start = move |stop| -> Run {
            let run = start(stop);
            Box::pin(async move { run.await.map_err(Into::into) })
        };
        Self::with_body(name.into(), Body::Task(Mutex::new(Box::new(start))))
    }

    /// A task that can run only once.
    ///
    /// Until it has returned `Ok`, the supervisors above it cannot be restarted either, so its
    /// failure ends the whole tree.
    pub fn once<F, Fut, E>(name: impl Into<String>, start: F) -> Self
    where
        F: FnOnce(Stop) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let mut start = Some(start);
        let child = Self::new(name, move |stop| {
            let run = start.take().map(|start| start(stop));
            async move {
                let Some(run) = run else {
                    return Err(Fatal::new("it was interrupted and can run only once").into());
                };
                run.await.map_err(Into::<BoxError>::into)
            }
        });
        Self { repeatable: false, ..child }
    }

    pub(crate) fn with_body(name: String, body: Body) -> Self {
        Self {
            name,
            body,
            repeatable: true,
            restart: Restart::default(),
            escalates: true,
            backoff: None,
            budget: None,
            grace: None,
        }
    }

    /// Sets when it restarts: [`Restart::OnFailure`] by default.
    pub fn restart(self, restart: Restart) -> Self {
        Self { restart, ..self }
    }

    /// Overrides its supervisor's backoff.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff: Some(backoff), ..self }
    }

    /// Overrides its supervisor's budget.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// Restarts it for ever, with backoff and no budget.
    ///
    /// A failure that allows no restart, [`Fatal`] included, then ends this child alone.
    pub fn never_escalate(self) -> Self {
        Self { escalates: false, ..self }
    }

    /// Limits the time from its stop signal until it is aborted.
    ///
    /// Without one, a removal allows its supervisor's shutdown timeout. In a shutdown, the tree's
    /// deadline holds even if the grace is longer.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    pub(crate) fn tree(&self) -> Option<&Tree> {
        match &self.body {
            Body::Tree(tree) => Some(tree),
            Body::Task(_) => None,
        }
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("name", &self.name).finish_non_exhaustive()
    }
}
