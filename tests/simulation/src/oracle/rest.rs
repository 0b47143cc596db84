//! Whether anything still moves.

use super::{Case, LONGEST_RETRY_MS, WRITE_MS, cases};
use crate::{
    Fault, Operator, Style, Trouble,
    journal::{Author, Call, Outcome, Rest, Term},
    world::World,
};

const SLOWED_CALLS: usize = 5;
/// A replica that has taken over all shards shares them within this long of the other's return.
const REBALANCE_MS: u64 = 3000;

/// Something that has happened since `from_ms`, apart from what goes on for ever by design: timers,
/// daemons, the retries of a standing trouble, watches and Leases.
pub(crate) fn movement(operator: &Operator, world: &World, from_ms: u64) -> Option<String> {
    let journal = &world.journal;
    if journal.last_stir.ms > from_ms || journal.faults_between(from_ms, u64::MAX).next().is_some()
    {
        return Some("a child, a Secret or an owner changed".to_owned());
    }
    let is_new = |term: &Term| term.began.ms + REBALANCE_MS > from_ms;
    if operator.shards > Some(1) && journal.terms.iter().any(is_new) {
        return Some("a shard may yet change hands".to_owned());
    }
    let mut has_routine = false;
    for case in cases(operator, world) {
        let (name, calls) = (&case.life.name, &case.life.calls);
        let is_recent = |call: &Call| match call.ended {
            Some((ended, _)) => ended.ms > from_ms,
            None => call.began.ms > from_ms || case.style(call) != Style::Daemon,
        };

        let lately =
            |call: &Call| call.ended.is_none_or(|(ended, _)| ended.ms + WRITE_MS > from_ms);
        let is_routine = |position: usize| case.is_routine(&calls[position], &calls[..position]);
        let repeats =
            (0..calls.len()).any(|position| lately(&calls[position]) && is_routine(position));
        has_routine |= repeats;
        for (position, call) in calls.iter().enumerate().filter(|(_, call)| is_recent(call)) {
            // Each failure is stored, and that write is an event like any other.
            if !(is_routine(position) || (repeats && case.style(call) == Style::RawEvent)) {
                return Some(format!(
                    "{} was called for {name}",
                    case.handler(call.callee).title(call.callee)
                ));
            }
        }
        let written = case.life.versions.iter().rev().take_while(|version| version.at.ms > from_ms);
        let mut written =
            written.map(|version| repeats && version.changes_record && version.by != Author::User);
        if written.any(|is_retry| !is_retry)
            || case.life.gone.is_some_and(|(at, _)| at.ms > from_ms)
        {
            return Some(format!("{name} was written to"));
        }
    }
    (!has_routine && journal.last_request.ms > from_ms).then(|| "a request was sent".to_owned())
}

/// Notes that the operator has seen, and dealt with, each object as it is now.
pub(crate) fn note_rest(operator: &Operator, world: &mut World) {
    let at = world.moment();
    let rests = Vec::from_iter(cases(operator, world).map(|case| {
        let view = case.life.latest();
        let is_handled = case.life.gone.is_none()
            && !view.paused
            && !case.is_dying(view)
            && !case.is_behind_predecessor();
        is_handled.then(|| Rest { at, view: view.clone(), creating: case.is_creating() })
    }));
    world.journal.lives.iter_mut().zip(rests).for_each(|(life, rest)| life.rests.extend(rest));
}

impl Case<'_> {
    /// Whether a call is a tick or a retry that does what the one before it did.
    fn is_routine(self, call: &Call, earlier: &[Call]) -> bool {
        let previous = earlier.iter().rfind(|other| other.callee == call.callee);
        let previous = previous.filter(|other| {
            // Its failures are forgotten when the object leaves its filter.
            let mut between = self.life.views(other.view().version, call.view().version);
            other.term == call.term
                && (self.style(call) != Style::Reconcile
                    || between.all(|view| self.handler(call.callee).matches(view)))
                && (other.view().essence == call.view().essence || self.style(call) == Style::Timer)
        });
        let Some((ended, before)) = previous.and_then(|other| other.ended) else { return false };
        let recurs = match before {
            // It takes a few slowed calls before a loop is reported.
            Outcome::Troubled(Trouble::Spins) => {
                let mut calls = earlier.iter().rev().filter(|other| other.callee == call.callee);
                calls.nth(SLOWED_CALLS).is_some_and(|other| {
                    // Calls that take a second by themselves are not slowed.
                    let mut faults =
                        self.world.journal.faults_between(other.began.ms, call.began.ms);
                    other.term == call.term
                        && !faults.any(|fault| fault == Fault::Latency)
                        && other.outcome() == Some(before)
                        && other.began.ms + SLOWED_CALLS as u64 * 1000 < call.began.ms
                })
            }
            Outcome::Troubled(trouble) => trouble.recurs(),
            _ => before == Outcome::Succeeded && self.style(call) == Style::Timer,
        };
        let is_on_time = call.began.ms < ended.ms + LONGEST_RETRY_MS;
        recurs && is_on_time && call.outcome().is_none_or(|outcome| outcome == before)
    }
}
