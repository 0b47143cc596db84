//! Hands objects to a bounded number of workers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hearken_supervisor::{BoxError, Stop};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::pass::Pass;
use crate::{StopReason, core::Core};

/// Kept back from the deadline, to say what is being abandoned.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub(crate) async fn dispatch(core: Arc<Core>, stop: Stop) -> Result<(), BoxError> {
    let mut passes = JoinSet::new();
    tokio::select! {
        () = stop.wait() => {}
        result = hand_out(&core, &mut passes) => match result? {},
    }

    let tenures = core.board.tenures();
    tenures.iter().for_each(|tenure| tenure.closing.raise(StopReason::Shutdown));
    let deadline = stop.deadline().and_then(|at| at.checked_sub(LAST_WORDS));
    let finish = async { while passes.join_next().await.is_some() {} };
    let finished = timeout_at(deadline.unwrap_or_else(Instant::now), finish).await.is_ok();
    core.board.name_abandoned(|_| true);
    if finished {
        return Ok(());
    }
    Err(format!("abandoned the work on {} objects", passes.len()).into())
}

async fn hand_out(core: &Arc<Core>, passes: &mut JoinSet<()>) -> Result<Infallible, BoxError> {
    let workers = Arc::new(Semaphore::new(core.settings.workers));
    let slow_pool = Arc::new(Semaphore::new(core.settings.slow_workers));
    loop {
        // The worker comes first, so that the choice of object is made as late as can be.
        let worker = Arc::clone(&workers).acquire_owned().await?;
        let (job, handling) = loop {
            while passes.try_join_next().is_some() {}
            match core.board.next(&core.plan) {
                Ok(next) => break next,
                Err(alarm) => tokio::select! {
                    () = core.board.changed.notified() => {}
                    () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
                },
            }
        };
        let pass = Pass::new(Arc::clone(core), job, handling);
        let relieve = relieve(worker, Arc::clone(&slow_pool), core.settings.slow_after);
        // Boxed, or tokio copies it several times over.
        passes.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = pass.run() => {}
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
    after: Duration,
) -> Infallible {
    sleep(after).await;
    let _place = slow_pool.acquire().await;
    drop(worker);
    std::future::pending().await
}
