//! From what a replica knows to what it does next.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Action, Loss, Op, Phase, Replica, Write};
use crate::{assign::assign, format::Notes, names::Key};

impl Replica {
    /// What to do now. It must be called after each input.
    pub(crate) fn step(&mut self, now: Instant) -> Vec<Action> {
        self.weigh(now);
        let (mut actions, mut wanted) = (Vec::new(), BTreeMap::new());
        let active = self.following && self.view.synced && !self.stopping;
        let may_claim =
            active && self.view.rival(&self.me.layout, now).is_none() && self.comes_first(now);
        for (shard, ours) in (0..).zip(self.share(now)) {
            actions.extend(self.advance(shard, ours, now));
            let op = self.shard_write(shard, ours && may_claim, now);
            wanted.extend(op.map(|op| (Key::Shard(shard), op)));
        }
        wanted.extend(self.membership(active, now));
        let asks = self.me.takes_over && self.arrived.is_some() && !self.stopping;
        wanted.extend(self.request(Key::TakeOver, asks, now));
        let offers = self.standing.offers && may_claim && !self.stands_by(now);
        wanted.extend(self.request(Key::Standby, offers, now));
        if active && self.deadlines().next().flatten().is_some() {
            // A request that this replica is about to take is no litter.
            let litter =
                Vec::from_iter(self.litter(now).filter(|(key, _)| !wanted.contains_key(key)));
            wanted.extend(litter);
        }
        if self.stopping && self.shards.iter().all(|shard| shard.tenure.is_none()) {
            self.has_left = self.may_leave(wanted.is_empty(), now);
        }
        for (key, op) in self.writes.admit(wanted, now) {
            let base = self.view.stored(&key).cloned();
            let notes = Notes { deaf: self.deafness.clone(), take_over: self.me.takes_over };
            actions.push(Action::Write(Write { key, op, base, notes, sent: now }.into()));
        }
        actions
    }

    /// For a stopping replica that works on no shard: whether it has released all that it can.
    fn may_leave(&mut self, wants_nothing: bool, now: Instant) -> bool {
        let timings = self.me.timings;
        let ours = (0..).zip(&self.shards).filter(|(index, _)| self.names_us(*index, now));
        let cooled = ours.map(|(_, shard)| shard.cooling).max().unwrap_or(now);
        // Time for cancelled work to end, for a write that is under way, and then for the release.
        let last = cooled.clamp(now, now + timings.last_margin()) + 2 * timings.request();
        now >= *self.leave_at.get_or_insert(last)
            || (now >= cooled && wants_nothing && self.writes.is_idle())
    }

    fn membership(&self, active: bool, now: Instant) -> Option<(Key, Op)> {
        let key = (self.shards.len() > 1).then(|| Key::member(&self.me.identity))?;
        match self.stands_by(now) {
            true => self.view.stored(&key).is_some().then_some((key, Op::Delete)),
            false => active.then_some((key, Op::Hold)),
        }
    }

    /// Holds or releases a Lease that only tells the others something. It is never deleted, since
    /// replicas with one shard have no right to.
    fn request(&self, key: Key, wanted: bool, now: Instant) -> Option<(Key, Op)> {
        let is_ours = self.view.holder_of(&key, now).map(|holder| holder == self.me.identity);
        match (wanted, is_ours) {
            (true, None | Some(true)) => Some((key, Op::Hold)),
            (false, Some(true)) => Some((key, Op::Release)),
            _ => None,
        }
    }

    /// For each shard, whether it should be ours.
    fn share(&self, now: Instant) -> Vec<bool> {
        let stands_by = self.stands_by(now);
        if stands_by || self.shards.len() == 1 {
            return vec![!stands_by; self.shards.len()];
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
        if loss != Loss::Drained {
            let margin = if self.stopping { timings.last_margin() } else { timings.margin() };
            (shard.cooling, shard.unended) = (now + margin, shard.unended + 1);
        }
        Some(Action::Lost(index, loss))
    }

    fn names_us(&self, shard: u32, now: Instant) -> bool {
        self.view.holder(shard, now) == Some(&self.me.identity)
    }

    fn shard_write(&self, index: u32, wanted: bool, now: Instant) -> Option<Op> {
        let shard = self.shards.get(index as usize)?;
        let (names_us, is_cooling) = (self.names_us(index, now), now < shard.cooling);
        let is_free = self.view.holder(index, now).is_none()
            && self.head_start_ends(index).is_none_or(|at| now >= at);
        let claim = wanted && (is_free || names_us);
        // Work that ignores its cancellation gets a Lease that outlasts a stopping process.
        let prolong = names_us && is_cooling && shard.unended > 0;
        if shard.tenure.is_some() || ((claim || prolong) && now >= self.no_claims_before) {
            return Some(Op::Hold);
        }
        let stored = self.view.stored(&Key::Shard(index)).is_some();
        (names_us && stored && !is_cooling && shard.unended == 0).then_some(Op::Release)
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
            Key::TakeOver | Key::Standby if seen.record.holder.is_some() => {
                Some((key.clone(), Op::Release))
            }
            // With one shard there is no right to delete, and members do not matter.
            Key::Member(_) if shards > 1 && *key != own => Some((key.clone(), Op::Delete)),
            _ => None,
        })
    }
}
