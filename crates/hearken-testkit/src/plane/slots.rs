//! Bounds the runs that all explorations together have on one control plane.

use std::{num::NonZero, thread::available_parallelism};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Context as _, Result};

pub(crate) struct Slots {
    free: Semaphore,
    count: u32,
}

impl Slots {
    pub(super) fn new() -> Self {
        // A run waits for about three quarters of its time. Past 32, the API server is the limit.
        let count = 4 * available_parallelism().map_or(1, NonZero::get).min(8);
        Self { free: Semaphore::new(count), count: count as u32 }
    }

    pub(crate) fn count(&self) -> usize {
        self.count as usize
    }

    /// Waits for a turn beside other runs or, if `alone`, for the end of them all.
    pub(crate) async fn take(&self, alone: bool) -> Result<SemaphorePermit<'_>> {
        self.free.acquire_many(if alone { self.count } else { 1 }).await.cannot("wait for a turn")
    }
}
