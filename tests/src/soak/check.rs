//! Holds an operator's calls against the cluster. It reads no clock and allows no margin of time.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use super::{
    Style,
    evidence::{Call, Evidence, Handler, How, Restore, Stored},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Breach {
    MissedVersion,
    MissedDeletion,
    StuckFinalizer,
    FalseDeletion,
    Repeat,
    Overlap,
}

impl Breach {
    /// Whether more time cannot mend it.
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Repeat | Self::Overlap)
    }
}

#[derive(Debug)]
pub(super) struct Finding {
    pub(super) breach: Breach,
    story: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.breach {
            Breach::MissedVersion => "the final version was not handled",
            Breach::MissedDeletion => "the deletion was not handled",
            Breach::StuckFinalizer => "the finalizer is stuck",
            Breach::FalseDeletion => "it was cleaned up, yet nobody deleted it",
            Breach::Repeat => "a call was repeated with no excuse",
            Breach::Overlap => "two replicas handled it at once",
        };
        write!(f, "{what}: {}", self.story)
    }
}

/// Every broken promise, given that the cluster now holds `objects` and nobody is editing them.
pub(super) fn check(evidence: &Evidence, objects: &[Stored]) -> Vec<Finding> {
    let mut lives = BTreeMap::new();
    let blank = || Life { evidence, calls: Vec::new(), history: Vec::new(), now: None };
    for call in &evidence.calls {
        lives.entry(&call.uid).or_insert_with(blank).calls.push(call);
    }
    for stored in &evidence.history {
        lives.entry(&stored.uid).or_insert_with(blank).history.push(stored);
    }
    for stored in objects {
        lives.entry(&stored.uid).or_insert_with(blank).now = Some(stored);
    }
    let mut findings = Vec::new();
    for (uid, life) in lives {
        let breaches = [life.outcome(uid), life.repeat(), life.overlap()].into_iter().flatten();
        findings.extend(breaches.map(|breach| Finding { breach, story: life.story(uid) }));
    }
    findings
}

/// All about one uid.
struct Life<'a> {
    evidence: &'a Evidence,
    calls: Vec<&'a Call>,
    history: Vec<&'a Stored>,
    now: Option<&'a Stored>,
}

impl Life<'_> {
    /// The calls that succeeded. Resumes come with each new owner, and promise nothing here.
    fn done(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls.iter().copied().filter(|call| call.ok && call.handler != Handler::Resume)
    }

    fn outcome(&self, uid: &str) -> Option<Breach> {
        if self.evidence.style == Style::Observe {
            return self.observed_outcome();
        }
        let deletion = self.done().rfind(|call| call.handler == Handler::Delete);
        let Some(now) = self.now else { return self.missed_deletion(uid, deletion) };
        let size = Some(now.size);
        if now.deleting {
            Some(Breach::StuckFinalizer)
        } else if deletion.is_some_and(|call| self.restores_after(call).next().is_none()) {
            Some(Breach::FalseDeletion)
        } else {
            // A living process takes its handlers back to a restored version. A reconciler that
            // finds its status right says nothing, and a replica that lost its Lease has forgotten.
            let goes_back = self.evidence.style == Style::Handlers && !self.evidence.leases;
            let last = self.done().next_back().filter(|call| call.handler != Handler::Delete);
            let called = match last.filter(|_| goes_back) {
                Some(last) => last.size == now.size,
                None => self.done().any(|call| call.size == now.size),
            };
            (!called || now.status != size || now.recorded != size).then_some(Breach::MissedVersion)
        }
    }

    /// An observer stores nothing, so it answers only for what the living process has seen.
    fn observed_outcome(&self) -> Option<Breach> {
        let last = self.done().rfind(|call| call.pid == self.evidence.newest);
        let believed = last.filter(|call| call.handler != Handler::Delete).map(|call| call.size);
        match self.now {
            Some(now) => (believed != Some(now.size)).then_some(Breach::MissedVersion),
            None => believed.map(|_| Breach::MissedDeletion),
        }
    }

    fn missed_deletion(&self, uid: &str, deletion: Option<&Call>) -> Option<Breach> {
        let Evidence { restores, leases, .. } = self.evidence;
        let held = self.history.iter().any(|stored| stored.deleting);
        // It came and went before the operator had met it.
        if self.calls.is_empty() && !held {
            return None;
        }
        // No finalizer holds what a restore erases, and an owner that loses its Lease forgets.
        let last_seen = self.history.last().map(|stored| stored.seen);
        let erased = |call: &&Call| {
            self.restores_after(call).next().is_some_and(|restore| last_seen < Some(restore.at))
        };
        if *leases && self.calls.first().is_some_and(erased) {
            return None;
        }
        let revived = restores.iter().rfind(|restore| {
            restore.objects.iter().any(|stored| stored.uid == uid && !stored.deleting)
        });
        let since = revived.map_or(Timestamp::MIN, |restore| restore.at);
        deletion.is_none_or(|call| call.start < since).then_some(Breach::MissedDeletion)
    }

    fn repeat(&self) -> Option<Breach> {
        let done = Vec::from_iter(self.done());
        let unexcused = done.iter().enumerate().any(|(position, again)| {
            let earlier = &done[..position];
            let first = earlier.iter().rposition(|first| is_same_work(first, again));
            !self.goes_back(earlier, again)
                && first.is_some_and(|at| !self.is_excused(earlier[at], &earlier[at + 1..], again))
        });
        unexcused.then_some(Breach::Repeat)
    }

    /// An update from a version that a restore has undone is new work, whatever ran meanwhile.
    fn goes_back(&self, earlier: &[&Call], call: &Call) -> bool {
        let last = earlier.iter().rfind(|last| last.handler == Handler::Update);
        let undone = last.filter(|last| call.handler == Handler::Update && last.size > call.size);
        undone.is_some_and(|last| self.restores_after(last).any(|it| it.at <= call.start))
    }

    fn is_excused(&self, first: &Call, between: &[&Call], again: &Call) -> bool {
        let Evidence { style, leases, breaks, .. } = self.evidence;
        let mut restores = self.restores_after(first).filter(|restore| restore.at <= again.start);
        let undone = !between.is_empty();
        if *style == Style::Observe {
            return first.pid != again.pid || (undone && restores.next().is_some());
        }
        let records = |stored: &Stored| stored.uid == first.uid && stored.records(first);
        if restores.any(|restore| undone || !restore.objects.iter().any(records)) {
            return true;
        }
        let is_unrecorded = |at: Timestamp| {
            let mut stored = self.history.iter();
            !stored.any(|stored| (first.start..at).contains(&stored.seen) && records(stored))
        };
        let mut breaks = breaks.iter().filter(|it| it.pid == first.pid);
        // A replica may have to hand a shard over while its writes are failing.
        let handed_over = *leases && first.pid != again.pid && is_unrecorded(again.start);
        handed_over
            || breaks.any(|it| (first.start..=again.start).contains(&it.at) && is_unrecorded(it.at))
    }

    /// The restores since `call`, or since the version that it ran on was last seen: an operator
    /// works on from its cache until it notices.
    fn restores_after(&self, call: &Call) -> impl Iterator<Item = &Restore> {
        let version = self.history.iter().rfind(|stored| stored.version == call.version);
        let since = version.map_or(call.start, |stored| stored.seen.min(call.start));
        self.evidence.restores.iter().filter(move |restore| restore.at > since)
    }

    fn overlap(&self) -> Option<Breach> {
        let end = |call: &Call| {
            let mut breaks = self.evidence.breaks.iter();
            let mut kill = || breaks.find(|it| it.pid == call.pid && it.how == How::Killed);
            call.end.or_else(|| Some(kill()?.at)).unwrap_or(Timestamp::MAX)
        };
        let overlaps = self.calls.iter().enumerate().any(|(position, later)| {
            let mut earlier = self.calls[..position].iter();
            earlier.any(|call| call.pid != later.pid && end(call) > later.start)
        });
        overlaps.then_some(Breach::Overlap)
    }

    fn story(&self, uid: &str) -> String {
        let mut lines = Vec::new();
        for Call { handler, size, version, pid, start, end, ok, .. } in &self.calls {
            let ending = end.map(|end| format!(", ok={ok} at {}", end.strftime("%T%.3f")));
            let ending = ending.unwrap_or_default();
            lines.push((*start, format!("{pid} calls {handler:?} {size} on v{version}{ending}")));
        }
        for Stored { seen, version, size, status, recorded, deleting, cleaned, .. } in &self.history
        {
            let state = format!("status {status:?}, recorded {recorded:?}");
            let end = format!("deleting={deleting} cleaned={cleaned}");
            lines.push((*seen, format!("stored v{version}: size {size}, {state}, {end}")));
        }
        let birth = lines.iter().map(|(at, _)| *at).min();
        let Evidence { breaks, restores, .. } = self.evidence;
        lines.extend(breaks.iter().map(|it| (it.at, format!("{} {:?}", it.pid, it.how))));
        lines.extend(restores.iter().map(|restore| (restore.at, "etcd is restored".into())));
        lines.retain(|(at, _)| Some(*at) >= birth);
        lines.sort();
        let names = self.calls.iter().map(|call| &call.name);
        let name = names.chain(self.history.iter().map(|stored| &stored.name)).next();
        let lines = lines.iter().map(|(at, line)| format!("\n  {} {line}", at.strftime("%T%.3f")));
        format!("{} ({uid}){}", name.map_or("", |name| name), String::from_iter(lines))
    }
}

fn is_same_work(first: &Call, again: &Call) -> bool {
    match (first.handler, again.handler) {
        (Handler::Delete, Handler::Delete) | (Handler::Create, Handler::Create) => true,
        (Handler::Delete, _) | (_, Handler::Delete) => false,
        _ => first.size == again.size,
    }
}
