//! What only the running process knows about one object.

use hearken_registry::{HandlerSet, Tracker};
use hearken_watch::RawObject;

use super::{
    Notice,
    slot::{Slot, State},
};
use crate::{Callback, cluster::Version};

/// A copy, so that explaining holds no lock and changes nothing.
#[derive(Default)]
pub(crate) struct Glance {
    /// Whether it is queued, running or held.
    pub(crate) activity: String,
    /// Why writes to it keep failing.
    pub(crate) failing: Option<String>,
    /// The version last worked on, unless there is news or a worker has it.
    pub(crate) object: Option<RawObject>,
    /// The tracker, and the version that it rested on.
    tracker: Option<(Tracker, Option<RawObject>)>,
}

impl Glance {
    pub(super) fn of(slot: &Slot) -> Self {
        let State::Resting(handling) = &slot.state else { return Self::default() };
        let object = match &slot.inbox.notice {
            Some(Notice::Version { raw, .. }) if raw.uid() == handling.object.uid() => raw,
            None if handling.watched => &handling.object,
            _ => return Self::default(),
        };
        let tracker = Some((handling.tracker.clone(), handling.rested_on.clone()));
        Self { object: Some(object.clone()), tracker, ..Self::default() }
    }

    /// The tracker, ready to decide.
    pub(crate) fn take_tracker(&mut self, set: &HandlerSet<Callback>) -> Option<Tracker> {
        let (mut tracker, rested_on) = self.tracker.take()?;
        if let Some(raw) = rested_on {
            tracker.recall(set, &Version::parse(raw).ok()?.object);
        }
        Some(tracker)
    }
}
