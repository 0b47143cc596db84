//! The user's code that belongs to the operator as a whole, and not to an object.

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt as _, future::BoxFuture};
use hearken_engine::{Error, Handle, HandlerFuture, Result, Shared};
use hearken_supervisor::{BoxError, Child, Fatal, Stop};

use crate::{Operator, OperatorContext, RunError};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

type Function = Arc<dyn Fn(OperatorContext) -> BoxFuture<'static, Result<()>> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Startup,
    Task,
    Shutdown,
}

#[derive(Default)]
pub(crate) struct Hooks {
    all: Vec<(Phase, String, Function)>,
    /// Whether a task is for the leader only.
    pub(crate) lead: bool,
}

impl Operator {
    /// Runs `function` after the login and before any watch. Startup handlers run in order, on
    /// every replica. An error is retried with backoff; a permanent one ends the operator.
    pub fn on_startup<F, Fut>(self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hook(Phase::Startup, id.into(), function)
    }

    /// Runs `function` once every watch has delivered its first list, so that stores are whole.
    /// Handlers do not wait for it. Its errors count as a [`task`](Self::task)'s do.
    pub fn on_synced<F, Fut>(self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        let function = Arc::new(function);
        self.task(id, move |cx| {
            let function = Arc::clone(&function);
            async move {
                tokio::select! {
                    () = cx.stopped() => Ok(()),
                    () = cx.synced() => function(cx.clone()).erase().await,
                }
            }
        })
    }

    /// Runs `function` at shutdown, whatever started it, after handlers and tasks have stopped.
    /// Shutdown handlers run once each, in order, and only if the startup handlers finished.
    pub fn on_shutdown<F, Fut>(self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hook(Phase::Shutdown, id.into(), function)
    }

    /// Runs `function` in the background, on every replica, until [`OperatorContext::stopped`].
    /// After an error or a panic it is restarted. A permanent error, or a sixth failure within a
    /// minute, ends the operator.
    pub fn task<F, Fut>(self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hook(Phase::Task, id.into(), function)
    }

    /// A [`task`](Self::task) that runs only while this replica holds the Lease, or the first
    /// shard's. It is cancelled when that ends, and its client can then no longer write. It starts
    /// anew each time that the Lease is taken. A standalone operator always runs it.
    pub fn leader_task<F, Fut>(mut self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hooks.lead = true;
        let function = Arc::new(function);
        self.task(id, move |cx| {
            let function = Arc::clone(&function);
            async move {
                tokio::select! {
                    () = cx.stopped() => Ok(()),
                    error = cx.while_leading(|cx| function(cx).erase()) => Err(error),
                }
            }
        })
    }

    fn hook<F, Fut>(mut self, phase: Phase, id: String, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hooks.all.push((phase, id, Arc::new(move |cx| function(cx).erase())));
        self
    }
}

impl Hooks {
    pub(crate) fn mistakes(&self) -> impl Iterator<Item = String> {
        let mut seen = HashSet::new();
        let repeated = self.all.iter().filter(move |(phase, id, _)| !seen.insert((phase, id)));
        repeated.map(|(phase, id, _)| format!("{phase:?} {id:?}: its id is already taken"))
    }

    fn of(&self, phase: Phase) -> impl DoubleEndedIterator<Item = (&String, &Function)> {
        self.all.iter().filter(move |hook| hook.0 == phase).map(|(_, id, function)| (id, function))
    }

    pub(crate) async fn start_up(
        &self,
        engine: &Handle,
        shared: &Shared,
        stop: &Stop,
    ) -> Result<(), RunError> {
        let cx = OperatorContext::new(engine, shared, stop.clone());
        for (id, function) in self.of(Phase::Startup) {
            let mut backoff = FIRST_RETRY;
            loop {
                let call =
                    AssertUnwindSafe(async { function(cx.clone()).await }).catch_unwind().await;
                let error = match call
                    .unwrap_or_else(|panic| Err(Error::permanent(Error::from_panic(&*panic))))
                {
                    Ok(()) => break,
                    Err(error) if error.is_permanent() => {
                        return Err(RunError::Startup { id: id.clone(), error });
                    }
                    Err(error) => error,
                };
                let delay = error.delay().unwrap_or(backoff);
                tracing::warn!(
                    handler = id,
                    error = error.to_string(),
                    ?delay,
                    "startup is not finished"
                );
                tokio::time::sleep(delay).await;
                backoff = LONGEST_RETRY.min(backoff * 2);
            }
        }
        Ok(())
    }

    /// A supervisor stops its children in reverse, so shutdown handlers come first, and last to first.
    pub(crate) fn children(&self, engine: &Handle, shared: &Shared) -> Vec<Child> {
        let child = |(id, function): (&String, &Function), phase| {
            let (engine, shared, function) = (engine.clone(), shared.clone(), Arc::clone(function));
            let name = format!("{}:{id}", if phase == Phase::Task { "task" } else { "shutdown" });
            Child::new(name, move |stop| {
                let cx = OperatorContext::new(&engine, &shared, stop);
                let function = Arc::clone(&function);
                async move {
                    if phase == Phase::Shutdown {
                        cx.stopped().await;
                    }
                    function(cx).await.map_err(|error| match error.is_permanent() {
                        true => BoxError::from(Fatal::new(error.into_source())),
                        false => error.into_source(),
                    })
                }
            })
        };
        let shutdowns = self.of(Phase::Shutdown).rev().map(|hook| child(hook, Phase::Shutdown));
        shutdowns.chain(self.of(Phase::Task).map(|hook| child(hook, Phase::Task))).collect()
    }
}
