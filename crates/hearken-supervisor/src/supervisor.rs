//! The builder of a tree, and the root's `run`.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Backoff, Budget, Child, Error, Handle, Report, Stop, Strategy, driver,
    nudge::Nudge,
    restart::after,
    settings::Settings,
    tree::{Body, Shared, Tree},
};

/// Runs children, restarts them and stops them. It can itself be the child of another.
#[derive(Debug)]
#[must_use = "a supervisor does nothing until it is run"]
pub struct Supervisor {
    tree: Tree,
}

impl Supervisor {
    /// A supervisor with no children.
    pub fn new(name: impl Into<String>) -> Self {
        let settings = Settings {
            strategy: Strategy::default(),
            backoff: Backoff::default(),
            budget: Budget::default(),
            // Container runtimes commonly kill a process 30 s after they ask it to stop.
            shutdown_timeout: Duration::from_secs(25),
            concurrent: false,
        };
        Self { tree: Tree { shared: Arc::new(Shared::new(name.into())), settings } }
    }

    /// Adds a [`Child`] or a nested `Supervisor`. Children are spawned in the order of adding; one
    /// does not wait for the one before it to be ready.
    pub fn child(self, child: impl Into<Child>) -> Self {
        // Only dropping `self` closes it, so this cannot fail.
        let _ = self.tree.shared.add(child.into(), false);
        self
    }

    /// Sets which children restart together: [`Strategy::OneForOne`] by default.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.tree.settings.strategy = strategy;
        self
    }

    /// Sets the backoff of children that have none of their own.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.tree.settings.backoff = backoff;
        self
    }

    /// Sets the budget of each child that has none of its own.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.tree.settings.budget = budget;
        self
    }

    /// Sets how long a shutdown may take: 25 s by default.
    ///
    /// A nested supervisor that is stopped by its parent keeps the parent's deadline instead.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.tree.settings.shutdown_timeout = timeout;
        self
    }

    /// Stops all children at the same time, for many that do not depend on each other.
    pub fn stop_concurrently(mut self) -> Self {
        self.tree.settings.concurrent = true;
        self
    }

    /// A handle that adds and removes children and reads their health. It works before `run` too.
    pub fn handle(&self) -> Handle {
        Handle(self.tree.shared.clone())
    }

    /// Runs the tree until `stop` completes or a failure escalates, then shuts it down.
    ///
    /// It keeps running when it has no children. Dropping the future aborts every task in the tree.
    ///
    /// # Errors
    ///
    /// The failure that escalated, with the report of the shutdown that followed.
    pub async fn run(self, stop: impl IntoFuture) -> Result<Report, Error> {
        let _nudge = Nudge::start();
        let (signal, timeout) = (Stop::new(), self.tree.settings.shutdown_timeout);
        let path = self.tree.shared.name.clone();
        let mut tree = pin!(driver::run(&self.tree, path, signal.clone(), timeout));
        let outcome = tokio::select! {
            biased;
            outcome = &mut tree => outcome,
            () = async { stop.await; } => {
                signal.request(after(Instant::now(), timeout));
                tree.await
            }
        };
        outcome.into_result()
    }
}

impl From<Supervisor> for Child {
    fn from(Supervisor { tree }: Supervisor) -> Self {
        Self::with_body(tree.shared.name.clone(), Body::Tree(tree))
    }
}
