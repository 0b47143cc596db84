//! The reconcilers that one cluster has turned away, and which of them to wake.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{
    deps::Reader,
    model::{Key, Obstacle},
};

/// A reconciler that waits looks again after this long, even if nothing has woken it.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// What each was told last, and when.
#[derive(Default)]
pub(super) struct Waiters(BTreeMap<Reader, (Obstacle, Instant)>);

impl Waiters {
    pub(super) fn note(&mut self, reader: &Reader, told: Obstacle, now: Instant) {
        self.0.insert(reader.clone(), (told, now));
    }

    /// Takes out the `count` that have waited longest.
    pub(super) fn oldest(&mut self, count: usize) -> Vec<Reader> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|(_, (_, since))| *since);
        let oldest = Vec::from_iter(all.into_iter().take(count).map(|(reader, _)| reader.clone()));
        for reader in &oldest {
            self.0.remove(reader);
        }
        oldest
    }

    /// Takes out those that were told of another obstacle, so that their objects name the true one.
    pub(super) fn misinformed(&mut self, obstacle: Obstacle) -> Vec<Reader> {
        self.0.extract_if(.., |_, (told, _)| *told != obstacle).map(|(reader, _)| reader).collect()
    }

    /// Forgets those that have gone or no longer ask, and says whether any are left.
    pub(super) fn remain(&mut self, exists: impl Fn(&Key) -> bool, now: Instant) -> bool {
        self.0.retain(|(key, _), (_, since)| now < *since + LONGEST_WAIT * 2 && exists(key));
        !self.0.is_empty()
    }
}
