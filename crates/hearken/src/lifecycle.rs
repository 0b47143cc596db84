//! The builder's startup handlers, shutdown handlers and background tasks.

use std::sync::Arc;

use hearken_engine::HandlerFuture;

use crate::{Operator, OperatorContext, hooks::Phase};

impl Operator {
    /// Runs `function` after the login and before any watch. Startup handlers run in order, on
    /// every replica. An error is retried with backoff; a permanent one, or a panic, ends the
    /// operator.
    pub fn on_startup<F, Fut>(mut self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hooks.add(Phase::Startup, id.into(), move |cx| function(cx).erase());
        self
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
    pub fn on_shutdown<F, Fut>(mut self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hooks.add(Phase::Shutdown, id.into(), move |cx| function(cx).erase());
        self
    }

    /// Runs `function` in the background, on every replica, until [`OperatorContext::stopped`].
    /// After an error or a panic it is restarted. A permanent error, or a sixth failure within a
    /// minute, ends the operator.
    pub fn task<F, Fut>(mut self, id: impl Into<String>, function: F) -> Self
    where
        F: Fn(OperatorContext) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        self.hooks.add(Phase::Task, id.into(), move |cx| function(cx).erase());
        self
    }

    /// A [`task`](Self::task) that runs only while this replica holds the Lease, or the first
    /// shard's. It is cancelled when that ends, and its client can then no longer write. It starts
    /// anew each time that the Lease is taken. A standalone operator always runs it. The command
    /// `pause` cancels it too, until `resume`.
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
}
