//! The Leases as this replica last saw them, and when by its own clock.

use std::{cmp::Ordering, collections::BTreeMap};

use hearken_watch::compare_versions;
use tokio::time::Instant;

use crate::{
    format::{Layout, Record},
    names::Key,
};

#[derive(Debug)]
pub(super) struct Seen {
    pub(super) record: Record,
    /// When this version was first seen, which is after its holder sent it.
    pub(super) at: Instant,
    /// A full duration after that.
    pub(super) expires: Instant,
    /// Deleting a Lease does not stop its holder, so a deleted one is remembered until it expires.
    pub(super) deleted: bool,
}

impl Seen {
    pub(super) fn holder(&self, now: Instant) -> Option<&str> {
        self.record.holder.as_deref().filter(|_| now < self.expires)
    }
}

#[derive(Debug, Default)]
pub(super) struct View {
    pub(super) leases: BTreeMap<Key, Seen>,
    /// The newest version that the watch has delivered.
    watched: String,
    /// False during a list, whose objects come in no order of time.
    pub(super) synced: bool,
}

impl View {
    pub(super) fn on_watched(&mut self, key: Key, record: Record, listed: bool, now: Instant) {
        self.synced &= !listed;
        if !reaches(&self.watched, &record.version) {
            self.watched.clone_from(&record.version);
        }
        self.learn(key, record, now);
    }

    /// Takes in a version, unless a newer one is known: responses overtake the watch.
    pub(super) fn learn(&mut self, key: Key, record: Record, now: Instant) {
        let is_old = |seen: &Seen| match seen.deleted {
            true => {
                !reaches(&record.version, &seen.record.version) && !seen.record.version.is_empty()
            }
            false => reaches(&seen.record.version, &record.version),
        };
        if !self.leases.get(&key).is_some_and(is_old) {
            self.replace(key, record, now);
        }
    }

    pub(super) fn replace(&mut self, key: Key, record: Record, now: Instant) {
        self.leases
            .insert(key, Seen { at: now, expires: now + record.duration, record, deleted: false });
    }

    pub(super) fn forget(&mut self, key: &Key, now: Instant) {
        if !matches!(key, Key::Shard(_)) {
            self.leases.remove(key);
        } else if let Some(seen) = self.leases.get_mut(key).filter(|seen| !seen.deleted) {
            seen.deleted = true;
            seen.expires = now + seen.record.duration;
        }
    }

    /// Makes every known version older than whatever the next list brings.
    pub(super) fn roll_back(&mut self) {
        self.synced = false;
        self.watched.clear();
        self.leases.values_mut().for_each(|seen| seen.record.version.clear());
    }

    /// Whether every write to any Lease, up to the one that made `version`, has been seen.
    pub(super) fn has_caught_up_with(&self, version: &str) -> bool {
        self.synced && reaches(&self.watched, version)
    }

    /// The Lease as it is stored, to make a conditional write against.
    pub(super) fn stored(&self, key: &Key) -> Option<&Record> {
        self.leases.get(key).filter(|seen| !seen.deleted).map(|seen| &seen.record)
    }

    pub(super) fn holder(&self, shard: u32, now: Instant) -> Option<&str> {
        self.holder_of(&Key::Shard(shard), now)
    }

    pub(super) fn holder_of(&self, key: &Key, now: Instant) -> Option<&str> {
        self.leases.get(key)?.holder(now)
    }

    /// A shard Lease that was live at `at`, or since, under another layout.
    pub(super) fn rival(&self, ours: &Layout, at: Instant) -> Option<&Record> {
        let shards = self.leases.iter().filter(|(key, _)| matches!(key, Key::Shard(_)));
        let live = shards.filter(|(_, seen)| seen.holder(at).is_some());
        live.map(|(_, seen)| &seen.record).find(|record| !record.stamp.agrees_with(ours))
    }

    pub(super) fn members(&self, ours: &Layout, now: Instant) -> impl Iterator<Item = &str> {
        let members = self.leases.iter().filter(|(key, _)| matches!(key, Key::Member(_)));
        let agreeing = members.filter(|(_, seen)| seen.record.stamp.agrees_with(ours));
        agreeing.filter_map(move |(_, seen)| seen.holder(now))
    }
}

/// Whether `a` is known to be `b` or later.
fn reaches(a: &str, b: &str) -> bool {
    compare_versions(a, b).is_some_and(Ordering::is_ge)
}
