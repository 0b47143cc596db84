//! Hands objects to a bounded number of workers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hearken_supervisor::Stop;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, timeout_at},
};

use super::{Runtime, worker::Worker};
use crate::model::{BoxError, StopReason};

/// Kept back from the deadline, to say what is being abandoned.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub(super) async fn dispatch(runtime: Arc<Runtime>, stop: Stop) -> Result<(), BoxError> {
    let mut turns = JoinSet::new();
    tokio::select! {
        biased;
        () = stop.wait() => {}
        result = hand_out(&runtime, &mut turns) => match result? {},
    }

    runtime.work.lock(|state| {
        state.terms.values().for_each(|term| term.closing.raise(StopReason::Shutdown))
    });
    let deadline = stop.deadline().and_then(|at| at.checked_sub(LAST_WORDS));
    let finish = async { while turns.join_next().await.is_some() {} };
    let finished = timeout_at(deadline.unwrap_or_else(Instant::now), finish).await.is_ok();
    runtime.name_abandoned(|_| true);
    if finished {
        return Ok(());
    }
    Err(format!("abandoned the work on {} objects", turns.len()).into())
}

async fn hand_out(runtime: &Arc<Runtime>, turns: &mut JoinSet<()>) -> Result<Infallible, BoxError> {
    let settings = &runtime.setup.settings;
    let workers = Arc::new(Semaphore::new(settings.workers));
    let slow_pool = Arc::new(Semaphore::new(settings.slow_workers));
    loop {
        // The worker comes first, so that the choice of object is made as late as can be.
        let permit = Arc::clone(&workers).acquire_owned().await?;
        let worker = loop {
            while turns.try_join_next().is_some() {}
            match Worker::next(runtime) {
                Ok(worker) => break worker,
                Err(alarm) => tokio::select! {
                    biased;
                    () = runtime.work.changed.notified() => {}
                    () = runtime.clock.sleep_until(alarm) => {}
                },
            }
        };
        let slow = Arc::clone(&worker.site).becomes_slow();
        let relieve = relieve(permit, Arc::clone(&slow_pool), slow);
        // Boxed, or tokio copies it several times over.
        turns.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = worker.run() => {}
                never = relieve => match never {},
            }
        }));
    }
}

/// Holds a worker, and after a while trades it for a place in the slow pool, so that hung calls
/// do not starve the rest. While that pool is full it keeps the worker.
async fn relieve(
    worker: OwnedSemaphorePermit,
    slow_pool: Arc<Semaphore>,
    slow: impl Future<Output = ()>,
) -> Infallible {
    slow.await;
    let _place = slow_pool.acquire().await;
    drop(worker);
    std::future::pending().await
}
