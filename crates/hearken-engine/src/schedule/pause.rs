//! Holding back all work but that which has begun.
//!
//! News is filed as ever, and what becomes due is held. So a pause loses nothing that is known of an
//! object, and its end costs no list and repeats no call.

use jiff::Timestamp;

use super::Scheduler;
use crate::model::Class;

impl<X> Scheduler<X> {
    pub(crate) fn pause(&mut self, now: Timestamp) {
        self.paused = true;
        // These may have no news for as long as it lasts.
        let stirred = self
            .entries
            .iter()
            .filter(|(id, entry)| entry.state.must_wind_down() || self.stalls.has_failed(*id));
        for id in Vec::from_iter(stirred.map(|(id, _)| id)) {
            self.request_turn(id, Class::Backlog, now);
        }
    }

    /// How many objects that no worker has hold a result which has yet to be written.
    pub(crate) fn unwritten(&self) -> usize {
        self.entries.iter().filter(|(_, entry)| entry.state.is_unrecorded()).count()
    }

    /// The caller then [readmits](Self::readmit) what was held.
    pub(crate) fn resume(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.paused) {
            self.resumed = now;
        }
    }
}
