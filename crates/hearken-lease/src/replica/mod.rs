//! One replica's decisions, with no I/O and with time as an argument.
//!
//! Three rules keep any object from having two workers:
//!
//! 1. Every write is conditional, and a held Lease is taken only after one version of it has been
//!    seen for a full duration.
//! 2. Work ends a renew deadline, which is shorter, after the last successful renewal was *sent*.
//! 3. Replicas with different layouts contend for different Leases. So work begins only once the
//!    watch has delivered the claim, and with it all earlier writes, and these show no such rival.

#[cfg(test)]
mod hand_over_tests;
mod plan;
mod precedence;
#[cfg(test)]
mod sim;
#[cfg(test)]
mod tests;
mod view;
mod writes;

use tokio::time::Instant;

pub(crate) use self::writes::{Failure, Op, Reply, Write};
use self::{precedence::Standing, view::View, writes::Writes};
use crate::{
    deafness::Deafness,
    format::{Holder, Record},
    names::Key,
};

/// What the watch on the operator's Leases has to tell.
#[derive(Clone, Debug)]
pub(crate) enum News {
    Applied { key: Key, record: Record, listed: bool },
    Deleted(Key),
    Synced,
    RolledBack,
}

#[derive(Debug)]
pub(crate) enum Action {
    Write(Box<Write>),
    Acquired(u32),
    Drain(u32),
    Lost(u32, Loss),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Drained,
    DrainTimedOut,
    NotRenewed,
    Taken,
}

#[derive(Debug)]
enum Phase {
    /// The Lease is ours, but the watch has yet to show that no rival came first.
    Claimed {
        version: String,
        sent: Instant,
    },
    Working,
    Draining {
        give_up: Instant,
    },
    Drained,
}

#[derive(Debug)]
struct Tenure {
    phase: Phase,
    until: Instant,
}

#[derive(Debug)]
struct Shard {
    tenure: Option<Tenure>,
    /// Cancelled work may be winding down until then, so the Lease is not released.
    cooling: Instant,
    /// How many tenures have cancelled work that may still run. Until none has, it is not released.
    unended: u32,
}

#[derive(Debug)]
pub(crate) struct Replica {
    me: Holder,
    view: View,
    writes: Writes,
    shards: Vec<Shard>,
    rng: fastrand::Rng,
    /// Whether the watch works. A replica that cannot see must not be given shards.
    following: bool,
    deafness: Deafness,
    standing: Standing,
    /// When it first knew all the Leases.
    arrived: Option<Instant>,
    asking_since: Option<Instant>,
    /// When the machine last woke from sleep. What was sent before is older than it looks.
    woken: Instant,
    no_claims_before: Instant,
    stopping: bool,
    /// When a stopping replica stops trying to release its Leases.
    leave_at: Option<Instant>,
    has_left: bool,
}

impl Replica {
    pub(crate) fn new(me: Holder, seed: u64, now: Instant) -> Self {
        let idle = |_| Shard { tenure: None, cooling: now, unended: 0 };
        Self {
            shards: (0..me.layout.shards).map(idle).collect(),
            standing: Standing::new(me.layout.shards),
            me,
            view: View::default(),
            writes: Writes::default(),
            rng: fastrand::Rng::with_seed(seed),
            following: true,
            deafness: Deafness::default(),
            arrived: None,
            asking_since: None,
            woken: now,
            no_claims_before: now,
            stopping: false,
            leave_at: None,
            has_left: false,
        }
    }

    /// Says that an earlier run in this process may have been cut short a moment ago.
    pub(crate) fn cool_down(&mut self, now: Instant) {
        self.shards.iter_mut().for_each(|shard| shard.cooling = now + self.me.timings.margin());
    }

    pub(crate) fn on_news(&mut self, news: News, now: Instant) {
        match news {
            News::Applied { key, record, listed } => self.view.on_watched(key, record, listed, now),
            News::Deleted(key) => self.view.forget(&key, now),
            News::Synced => {
                self.view.synced = true;
                self.arrived.get_or_insert(now);
            }
            News::RolledBack => {
                // A Lease that is free again in the restored state may still have a worker.
                self.view.roll_back();
                self.no_claims_before = now + self.me.timings.duration;
            }
        }
    }

    /// Takes in Leases that were read beside the watch.
    pub(crate) fn on_read(&mut self, leases: Vec<(Key, Record)>, now: Instant) {
        leases.into_iter().for_each(|(key, record)| self.view.learn(key, record, now));
    }

    /// Ends every tenure, since the clock may have stood still for any length of time.
    pub(crate) fn on_woken(&mut self, now: Instant) {
        self.woken = now;
        let tenures = self.shards.iter_mut().filter_map(|shard| shard.tenure.as_mut());
        tenures.for_each(|tenure| tenure.until = now);
    }

    pub(crate) fn on_reply(&mut self, write: Write, reply: Reply, now: Instant) {
        self.writes.settle(&write, &reply, &self.me.timings, now);
        let (record, done) = match reply {
            Reply::Done(record) => (record, true),
            Reply::Conflict(record) => (record, false),
            Reply::Failed(_) => return,
        };
        let Some(record) = record else { return self.view.forget(&write.key, now) };
        if let (Key::Shard(shard), Op::Hold, true) = (&write.key, write.op, done)
            && write.sent >= self.woken
        {
            self.on_held(*shard, &record.version, write.sent, now);
        }
        // After a restore of storage, what replaces a version may have a lower number.
        let base = write.base.as_ref().map(|base| &base.version);
        if base != Some(&record.version) && self.view.stored(&write.key).map(|r| &r.version) == base
        {
            self.view.replace(write.key, record, now);
        } else {
            self.view.learn(write.key, record, now);
        }
    }

    fn on_held(&mut self, shard: u32, version: &str, sent: Instant, now: Instant) {
        let until = sent + self.me.timings.renew_deadline;
        let Some(shard) = self.shards.get_mut(shard as usize) else { return };
        match &mut shard.tenure {
            // A tenure that has lapsed is over, whatever a late reply says.
            Some(tenure) if tenure.until <= now => {}
            Some(tenure) => tenure.until = until,
            None => {
                let phase = Phase::Claimed { version: version.to_owned(), sent };
                shard.tenure = Some(Tenure { phase, until });
            }
        }
    }

    pub(crate) fn on_drained(&mut self, shard: u32) {
        let tenure = self.shards.get_mut(shard as usize).and_then(|shard| shard.tenure.as_mut());
        if let Some(tenure) = tenure.filter(|t| matches!(t.phase, Phase::Draining { .. })) {
            tenure.phase = Phase::Drained;
        }
    }

    /// Says that the work which one loss of this shard cancelled can no longer run.
    pub(crate) fn on_ended(&mut self, shard: u32) {
        if let Some(shard) = self.shards.get_mut(shard as usize) {
            shard.unended = shard.unended.saturating_sub(1);
        }
    }

    pub(crate) fn set_deafness(&mut self, deafness: Deafness) {
        self.deafness = deafness;
    }

    pub(crate) fn set_following(&mut self, following: bool) {
        self.following = following;
    }

    pub(crate) fn stop(&mut self) {
        self.stopping = true;
    }

    /// Whether a stop is complete: no work goes on, and what could be released has been.
    pub(crate) fn has_left(&self) -> bool {
        self.has_left
    }

    /// For each shard, until when work on it is allowed.
    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Option<Instant>> {
        self.shards.iter().map(|shard| {
            let tenure = shard.tenure.as_ref()?;
            (!matches!(tenure.phase, Phase::Claimed { .. })).then_some(tenure.until)
        })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.deadlines().all(|deadline| deadline.is_none())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.view.synced
    }

    /// The Lease of the pause if there is one, once that is known.
    pub(crate) fn pause(&self) -> Option<Option<&Record>> {
        self.arrived.map(|_| self.view.stored(&Key::Pause))
    }

    pub(crate) fn holders(&self, now: Instant) -> impl Iterator<Item = Option<&str>> {
        (0..).take(self.shards.len()).map(move |shard| self.view.holder(shard, now))
    }

    /// The replicas that are known to be alive, sorted. With one shard that is the leader alone.
    pub(crate) fn members(&self, now: Instant) -> Vec<&str> {
        if self.shards.len() == 1 {
            return self.view.holder(0, now).into_iter().collect();
        }
        let me = self.me.identity.as_str();
        let mut members: Vec<_> = self.view.members(&self.me.layout, now).chain([me]).collect();
        members.sort_unstable();
        members.dedup();
        members
    }

    /// The Lease of a replica with another layout, if it keeps this one from all work. In a
    /// take-over the layouts need not agree.
    pub(crate) fn rival(&self, now: Instant) -> Option<&Record> {
        let is_take_over = self.me.takes_over || self.taken_over_by(now).is_some();
        self.view.rival(&self.me.layout, now).filter(|_| self.is_idle() && !is_take_over)
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.writes.failure()
    }

    /// When [`step`](Self::step) is next due if nothing happens meanwhile.
    pub(crate) fn next_alarm(&self, now: Instant) -> Option<Instant> {
        let shards = (0..).zip(&self.shards).flat_map(|(index, shard)| {
            let phase = match shard.tenure.as_ref().map(|tenure| &tenure.phase) {
                Some(Phase::Claimed { sent, .. }) => Some(*sent + self.me.timings.duration),
                Some(Phase::Draining { give_up }) => Some(*give_up),
                _ => None,
            };
            let until = shard.tenure.as_ref().map(|tenure| tenure.until);
            [phase, until, Some(shard.cooling), self.head_start_ends(index)]
        });
        let own = shards
            .chain([self.leave_at, Some(self.no_claims_before), self.standing.joins_at])
            .flatten();
        let expiries = self.view.leases.values().map(|seen| seen.expires);
        own.chain(expiries).chain(self.writes.alarms()).filter(|&at| at > now).min()
    }
}
