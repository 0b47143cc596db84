//! Keeps a runtime's timers firing while one of its workers is blocked.
//!
//! On a quiet multi-threaded runtime, one parked worker waits on timers and I/O while the rest
//! sleep. If it wakes to run a task that blocks, no other takes over, and no deadline ever passes.
//! A task spawned from outside wakes a sleeping worker, which then resumes that duty.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use tokio::runtime::{Handle, RuntimeFlavor};

/// The most that a blocked worker makes a timer late.
const PERIOD: Duration = Duration::from_millis(500);

/// The thread ends when this is dropped.
pub(crate) struct Nudge {
    _alive: mpsc::Sender<()>,
}

impl Nudge {
    pub(crate) fn start() -> Option<Self> {
        let runtime = Handle::current();
        if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            return None;
        }
        let (alive, dropped) = mpsc::channel();
        thread::Builder::new()
            .name("hearken-nudge".into())
            .spawn(move || {
                while dropped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                    runtime.spawn(async {});
                }
            })
            .inspect_err(|error| {
                tracing::warn!(%error, "cannot start a thread; a blocked task may delay shutdown");
            })
            .ok()?;
        Some(Self { _alive: alive })
    }
}
