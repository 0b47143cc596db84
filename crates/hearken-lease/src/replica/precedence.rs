//! When a replica leaves the work to another: to one that takes over, or to one that hears more.
//!
//! All of this is advice. It decides who wants a shard, and never whether work on one is safe. So a
//! replica that knows nothing of it, such as one of an earlier release, can only cause a wait.

use tokio::time::Instant;

use super::{Replica, view::Seen};
use crate::{deafness::Deafness, format::Record, names::Key};

/// What a replica has concluded from comparing its deafness with that of the others.
#[derive(Debug)]
pub(super) struct Standing {
    /// It wants no shard. With several shards it is no member meanwhile, which replicas of every
    /// release understand.
    pub(super) yields: bool,
    /// It is a standby, and tells the leader that it hears more. Members see that in each other.
    pub(super) offers: bool,
    /// Since when it has seen a difference that would move work.
    uneven_since: Option<Instant>,
    /// When it becomes a member, unless one that hears more shows up first.
    pub(super) joins_at: Option<Instant>,
}

impl Standing {
    /// A newcomer may turn out to be deaf, so it does not ask for a share at once.
    pub(super) fn new(shards: u32) -> Self {
        Self { yields: shards > 1, offers: false, uneven_since: None, joins_at: None }
    }
}

impl Replica {
    /// The other process that has asked for all the work, or still has it.
    pub(crate) fn taken_over_by(&self, now: Instant) -> Option<&str> {
        // A release that does not know these marks waits for the holder too, but may be unready.
        let leader = self.view.leases.get(&Key::Shard(0)).filter(|s| s.record.notes.take_over);
        let holder = self.view.holder_of(&Key::TakeOver, now).or_else(|| leader?.holder(now));
        holder.filter(|holder| *holder != self.me.identity)
    }

    /// The Lease of a replica that has yet to hand over to this one.
    pub(crate) fn awaited(&self, now: Instant) -> Option<&Record> {
        let shards = self.view.leases.iter().filter(|(key, _)| matches!(key, Key::Shard(_)));
        let is_anothers = |seen: &&Seen| seen.holder(now).is_some_and(|h| h != self.me.identity);
        shards.map(|(_, seen)| seen).find(is_anothers).map(|seen| &seen.record)
    }

    /// Since when this replica has been asking for all the work without having it.
    pub(crate) fn asking_since(&self) -> Option<Instant> {
        self.asking_since
    }

    /// What it cannot hear, if that is why it leaves the work to others.
    pub(crate) fn yields_for(&self) -> Option<&Deafness> {
        self.standing.yields.then_some(&self.deafness)
    }

    /// Whether it leaves all shards to others.
    pub(super) fn stands_by(&self, now: Instant) -> bool {
        self.stopping || self.standing.yields || self.taken_over_by(now).is_some()
    }

    /// Whether no other replica has a better claim to a shard that is free.
    pub(super) fn comes_first(&self, now: Instant) -> bool {
        match self.me.takes_over {
            true => self.view.holder_of(&Key::TakeOver, now) == Some(&self.me.identity),
            false => self.better_peer(now).is_none(),
        }
    }

    /// A healthy standby writes nothing, so a deaf replica gives any that there is a head start. A
    /// Lease that was free before this replica came has been passed over already.
    pub(super) fn head_start_ends(&self, shard: u32) -> Option<Instant> {
        let seen = self.view.leases.get(&Key::Shard(shard))?;
        let freed = if seen.record.holder.is_some() { seen.expires } else { seen.at };
        let applies = !self.deafness.is_none() && !self.me.takes_over && freed > self.arrived?;
        applies.then(|| freed + self.me.timings.retry)
    }

    /// Brings the [`Standing`] up to date.
    pub(super) fn weigh(&mut self, now: Instant) {
        let idle = self.is_idle();
        if self.me.takes_over {
            let asks = idle && !self.stopping && self.arrived.is_some();
            let is_next = self.taken_over_by(now).is_none();
            self.asking_since = asks.then(|| self.asking_since.filter(|_| is_next).unwrap_or(now));
            return;
        }
        if !self.view.synced {
            return;
        }
        let better = self.better_peer(now);
        if self.shards.len() == 1 {
            // The standby has been patient already.
            self.standing.yields = better.is_some();
            self.standing.offers = self.has_lasted(self.worse_leader(), now);
        } else if self.has_lasted(better, now) || (better.is_some() && idle) {
            (self.standing.yields, self.standing.joins_at) = (true, None);
        } else if better.is_some() {
            self.standing.joins_at = None;
        } else if self.standing.yields {
            let joins_at = *self.standing.joins_at.get_or_insert(now + self.me.timings.retry);
            self.standing.yields = now < joins_at && self.peers(now).next().is_some();
        }
    }

    /// Replicas notice the same fault, and its end, at different times. So a difference counts only
    /// once the other replica, last `heard` then, has confirmed it a while after it began.
    fn has_lasted(&mut self, heard: Option<Instant>, now: Instant) -> bool {
        let since = &mut self.standing.uneven_since;
        *since = heard.map(|_| since.unwrap_or(now));
        heard.zip(*since).is_some_and(|(heard, since)| heard >= since + self.me.timings.patience())
    }

    /// The other replicas that are known to want shards.
    fn peers(&self, now: Instant) -> impl Iterator<Item = &Seen> {
        let peers = self.view.leases.iter().filter(|(key, _)| match self.shards.len() {
            1 => matches!(key, Key::Standby),
            _ => matches!(key, Key::Member(_)),
        });
        peers.map(|(_, seen)| seen).filter(move |seen| {
            seen.holder(now).is_some_and(|holder| holder != self.me.identity)
                && seen.record.stamp.agrees_with(&self.me.layout)
        })
    }

    /// When a peer that hears more was last heard from.
    fn better_peer(&self, now: Instant) -> Option<Instant> {
        // A member of a release that stores no deafness counts as healthy.
        let better = self.peers(now).filter(|s| self.deafness.is_worse_than(&s.record.notes.deaf));
        better.map(|seen| seen.at).max()
    }

    /// When the leader was last heard from, if it hears less. It still counts once it has released
    /// the Lease, so that the offer keeps it from taking that back.
    fn worse_leader(&self) -> Option<Instant> {
        let Seen { record, at, .. } = self.view.leases.get(&Key::Shard(0))?;
        let is_anothers = record.holder.as_ref() != Some(&self.me.identity);
        (is_anothers && record.notes.deaf.is_worse_than(&self.deafness)).then_some(*at)
    }
}
