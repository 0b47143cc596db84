//! From what a replica knows to what it does next.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Action, Loss, Op, Phase, Replica, Write};
use crate::{assign::assign, names::Key};

impl Replica {
    /// What to do now. It must be called after each input.
    pub(crate) fn step(&mut self, now: Instant) -> Vec<Action> {
        let (mut actions, mut wanted) = (Vec::new(), BTreeMap::new());
        let active = self.following && self.view.synced && !self.stopping;
        let may_claim = active && self.view.rival(&self.me.layout, now).is_none();
        for (shard, ours) in (0..).zip(self.share(now)) {
            actions.extend(self.advance(shard, ours, now));
            let op = self.shard_write(shard, ours && may_claim, now);
            wanted.extend(op.map(|op| (Key::Shard(shard), op)));
        }
        if self.shards.len() > 1 {
            let key = Key::member(&self.me.identity);
            if active {
                wanted.insert(key, Op::Hold);
            } else if self.stopping && self.view.stored(&key).is_some() {
                wanted.insert(key, Op::Delete);
            }
        }
        if active && self.deadlines().next().flatten().is_some() {
            wanted.extend(self.litter(now));
        }
        if self.stopping && self.shards.iter().all(|shard| shard.tenure.is_none()) {
            // Time for a write that is under way, and then for the release.
            let leave_at = *self.leave_at.get_or_insert(now + 2 * self.me.timings.request());
            self.has_left = now >= leave_at || (wanted.is_empty() && self.writes.is_idle());
        }
        for (key, op) in self.writes.admit(wanted, now) {
            let base = self.view.stored(&key).cloned();
            actions.push(Action::Write(Write { key, op, base, sent: now }));
        }
        actions
    }

    /// For each shard, whether it should be ours.
    fn share(&self, now: Instant) -> Vec<bool> {
        if self.stopping || self.shards.len() == 1 {
            return vec![!self.stopping; self.shards.len()];
        }
        let members = self.members(now);
        let holder = |shard| members.binary_search(&self.view.holder(shard, now)?).ok();
        let holders: Vec<_> = (0..self.me.layout.shards).map(holder).collect();
        let plan = assign(&holders, members.len());
        plan.into_iter().map(|member| members[member] == self.me.identity).collect()
    }

    /// Moves our tenure of a shard, if we have one, to its next phase.
    fn advance(&mut self, index: u32, ours: bool, now: Instant) -> Option<Action> {
        let timings = self.me.timings;
        let named = self.view.leases.get(&Key::Shard(index)).and_then(|s| s.record.holder.as_ref());
        let taken = named != Some(&self.me.identity);
        let shard = self.shards.get_mut(index as usize)?;
        let tenure = shard.tenure.as_mut()?;
        let lapsed = now >= tenure.until;
        let loss = match &tenure.phase {
            Phase::Claimed { version, sent } => {
                // As of the sending: a rival alive then may since have renewed unseen.
                let rival = self.view.rival(&self.me.layout, *sent).is_some();
                let unseen = now >= *sent + timings.duration;
                if rival || unseen {
                    // At random, or two that stood down for each other would meet again.
                    let retry_at = now + timings.retry.mul_f32(self.rng.f32());
                    self.no_claims_before = self.no_claims_before.max(retry_at);
                }
                if rival || unseen || lapsed || taken || !ours {
                    shard.tenure = None;
                } else if self.view.has_caught_up_with(version) {
                    tenure.phase = Phase::Working;
                    shard.cooling = now;
                    return Some(Action::Acquired(index));
                }
                return None;
            }
            Phase::Drained => Loss::Drained,
            _ if lapsed => Loss::NotRenewed,
            _ if taken => Loss::Taken,
            Phase::Draining { give_up } if now >= *give_up => Loss::DrainTimedOut,
            Phase::Working if !ours => {
                tenure.phase = Phase::Draining { give_up: now + timings.drain };
                return Some(Action::Drain(index));
            }
            Phase::Working | Phase::Draining { .. } => return None,
        };
        shard.tenure = None;
        shard.cooling = if loss == Loss::Drained { now } else { now + timings.margin() };
        Some(Action::Lost(index, loss))
    }

    fn shard_write(&self, index: u32, wanted: bool, now: Instant) -> Option<Op> {
        let shard = self.shards.get(index as usize)?;
        let holder = self.view.holder(index, now);
        let names_us = holder == Some(&self.me.identity);
        let claim = wanted && now >= self.no_claims_before && (holder.is_none() || names_us);
        if shard.tenure.is_some() || claim {
            return Some(Op::Hold);
        }
        let stored = self.view.stored(&Key::Shard(index)).is_some();
        (names_us && stored && now >= shard.cooling).then_some(Op::Release)
    }

    /// What dead replicas left, for the holder of shard 0 to clear. Each new process would
    /// otherwise take it for alive until it had watched it expire.
    fn litter(&self, now: Instant) -> impl Iterator<Item = (Key, Op)> {
        let (shards, own) = (self.me.layout.shards, Key::member(&self.me.identity));
        let expired = self.view.leases.iter().filter(move |(_, s)| !s.deleted && now >= s.expires);
        expired.filter_map(move |(key, seen)| match key {
            Key::Shard(shard) if *shard >= shards && seen.record.holder.is_some() => {
                Some((key.clone(), Op::Release))
            }
            // With one shard there is no right to delete, and members do not matter.
            Key::Member(_) if shards > 1 && *key != own => Some((key.clone(), Op::Delete)),
            _ => None,
        })
    }
}
