//! An owner for the tasks that hyper spawns. Left to itself, a connection to a frozen peer would
//! outlive its client.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::JoinSet};

/// Aborts its tasks when dropped.
#[derive(Default)]
pub(super) struct Tasks(Arc<Mutex<JoinSet<()>>>);

impl Tasks {
    pub(super) fn executor(&self) -> Executor {
        Executor(Arc::downgrade(&self.0))
    }

    pub(super) async fn finished(&self) {
        let mut tasks = std::mem::take(&mut *self.0.lock());
        while tasks.join_next().await.is_some() {}
    }
}

/// Weak, because the tasks hold executors themselves.
#[derive(Clone)]
pub(super) struct Executor(Weak<Mutex<JoinSet<()>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        if let (Some(tasks), Ok(runtime)) = (self.0.upgrade(), Handle::try_current()) {
            let mut tasks = tasks.lock();
            while tasks.try_join_next().is_some() {}
            tasks.spawn_on(task, &runtime);
        }
    }
}
