//! The uids that were seen being deleted, which tells a re-created object that carries its
//! predecessor's state from a restored backup.

use std::{
    collections::HashSet,
    hash::{BuildHasher as _, RandomState},
};

/// The last 16,384 deletions are always remembered, in under half a megabyte. A manifest that is
/// applied again later than that counts as a backup, as it would after a restart.
const GENERATION: usize = 16_384;

#[derive(Default)]
pub(super) struct Graveyard {
    hasher: RandomState,
    recent: HashSet<u64>,
    older: HashSet<u64>,
}

impl Graveyard {
    pub(super) fn bury(&mut self, uid: &str) {
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(self.hasher.hash_one(uid));
    }

    pub(super) fn holds(&self, uid: &str) -> bool {
        let hash = self.hasher.hash_one(uid);
        self.recent.contains(&hash) || self.older.contains(&hash)
    }
}
