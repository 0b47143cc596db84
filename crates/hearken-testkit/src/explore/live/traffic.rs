//! What one start of the operator has been seen to do. This is all that tells whether it is at rest.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::explore::model::key::Kind;

/// An operator that polls is at rest too, once it has not written for this many quiet periods.
const PERIODS_OF_READING: u32 = 4;

pub(super) struct Traffic {
    /// Nothing of its own reaches the API server any more.
    pub(super) is_dead: bool,
    pub(super) is_heard: bool,
    pub(super) watching: BTreeSet<Kind>,
    open_requests: usize,
    last_request: Instant,
    /// The last write of anybody's, the last new watch, or the end of a disturbance.
    last_activity: Instant,
}

/// A request that has no answer yet.
pub(super) struct Busy(Arc<Mutex<Traffic>>);

impl Traffic {
    pub(super) fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            is_dead: false,
            is_heard: false,
            watching: BTreeSet::new(),
            open_requests: 0,
            last_request: Instant::now(),
            last_activity: Instant::now(),
        }))
    }

    pub(super) fn note_activity(&mut self) {
        self.last_activity = Instant::now();
    }

    /// The renewal of a watch is no sign of work.
    pub(super) fn watch(&mut self, kind: Kind) {
        if self.watching.insert(kind) {
            self.is_heard = true;
            self.note_activity();
        }
    }

    pub(super) fn is_quiet_for(&self, period: Duration) -> bool {
        let reads_rest = self.last_request.elapsed() >= period
            || self.last_activity.elapsed() >= period * PERIODS_OF_READING;
        (self.is_dead || self.open_requests == 0)
            && self.last_activity.elapsed() >= period
            && reads_rest
    }
}

impl Busy {
    pub(super) fn new(shared: &Arc<Mutex<Traffic>>) -> Self {
        let mut traffic = shared.lock();
        traffic.open_requests += 1;
        if !std::mem::replace(&mut traffic.is_heard, true) {
            traffic.note_activity();
        }
        Self(Arc::clone(shared))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut traffic = self.0.lock();
        traffic.open_requests -= 1;
        traffic.last_request = Instant::now();
    }
}
