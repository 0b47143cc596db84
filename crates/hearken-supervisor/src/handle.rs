//! Changing and observing a tree while it runs.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::sync::oneshot;

use crate::{Child, ChildHealth, ChildId, Closed, Ended, tree::Shared};

/// Adds and removes the children of one supervisor, each in O(log n), and reads their health.
#[derive(Clone, Debug)]
pub struct Handle(pub(crate) Arc<Shared>);

impl Handle {
    /// Adds a child, which is forgotten once it has ended for good.
    ///
    /// It starts as soon as the supervisor runs. Added during the last shutdown, it never starts.
    ///
    /// # Errors
    ///
    /// If the tree has ended or was dropped.
    pub fn add(&self, child: impl Into<Child>) -> Result<ChildId, Closed> {
        self.0.add(child.into(), true)
    }

    /// Signals a child, waits for its [grace](Child::grace), aborts it, waits 250 ms more, and then
    /// abandons it. The removal goes ahead whether or not the result is awaited.
    pub fn remove(&self, id: ChildId) -> Removal {
        Removal(self.0.remove(id, false))
    }

    /// Removes a child with no grace, even if a removal is under way.
    pub fn abort(&self, id: ChildId) -> Removal {
        Removal(self.0.remove(id, true))
    }

    /// Every child below this supervisor, depth first in start order. Empty once the tree has ended.
    pub fn health(&self) -> Vec<ChildHealth> {
        let mut children = Vec::new();
        self.0.health(&self.0.name, &mut children);
        children
    }

    /// How many children this supervisor has, not counting theirs.
    pub fn child_count(&self) -> usize {
        self.0.child_count()
    }
}

/// Tells how a removed child ended. Dropping it does not cancel the removal.
#[derive(Debug)]
pub struct Removal(oneshot::Receiver<Ended>);

impl Future for Removal {
    type Output = Ended;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ended> {
        Pin::new(&mut self.0).poll(cx).map(|ended| ended.unwrap_or(Ended::NotRunning))
    }
}
