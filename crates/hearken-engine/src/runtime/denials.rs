//! The calls that failed because the operator lacks a right on a related kind.
//!
//! No watch tells when a right arrives. So they share a line of retries, whatever their backoff.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    deps::{Reader, readers_of},
    model::{Key, elapsed},
    schedule::Lines,
};

/// Longer than for a failed request, since each retry runs the user's code.
const BETWEEN_RETRIES: Duration = Duration::from_secs(5);
/// Longer than the default backoff. A handler that has not failed again by then has stopped trying.
const LIFETIME: Duration = Duration::from_secs(360);

pub(super) struct Denials {
    /// What the server said to each, and when.
    calls: BTreeMap<Reader, (String, Timestamp)>,
    /// One line for all rights, in the order of the denials.
    retries: Lines<(), Reader>,
}

impl Default for Denials {
    fn default() -> Self {
        Self { calls: BTreeMap::new(), retries: Lines::every(BETWEEN_RETRIES) }
    }
}

impl Denials {
    pub(super) fn note(&mut self, call: Reader, message: &str, now: Timestamp) {
        self.retries.join(call.clone(), (), now, now);
        self.calls.insert(call, (message.to_owned(), now));
    }

    /// A call has ended without a denial. Gives those to retry now.
    pub(super) fn passed(&mut self, call: &Reader) -> Vec<Reader> {
        self.retries.leave(call);
        self.calls.remove(call).map(|_| self.retries.release(&())).unwrap_or_default()
    }

    /// The call to retry now, if it is time for one.
    pub(super) fn due(&mut self, now: Timestamp) -> Option<Reader> {
        for (call, _) in self.calls.extract_if(.., |_, (_, at)| elapsed(*at, now) >= LIFETIME) {
            self.retries.leave(&call);
        }
        self.retries.pop(now)
    }

    pub(super) fn forget(&mut self, object: &Key) {
        for (call, _) in self.calls.extract_if(readers_of(object), |_, _| true) {
            self.retries.leave(&call);
        }
    }

    /// How many calls are denied, and what the server said last.
    pub(super) fn problem(&self) -> Option<String> {
        let (message, _) = self.calls.values().max_by_key(|(_, at)| *at)?;
        Some(format!("a right is missing: {message} [objects that wait: {}]", self.calls.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{KindId, Name};

    fn at(seconds: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn call(name: &str) -> Reader {
        (Key { kind: KindId(0), name: Name::new(None, name) }, 0)
    }

    fn denied(names: &[&str]) -> Denials {
        let mut denials = Denials::default();
        names.iter().for_each(|name| denials.note(call(name), "forbidden", at(0)));
        denials
    }

    #[test]
    fn denied_calls_take_turns_at_one_retry_in_five_seconds() {
        let (mut denials, mut retries) = (denied(&["a", "b"]), Vec::new());
        for second in 1..=15 {
            if let Some(call) = denials.due(at(second)) {
                retries.push(format!("{} at {second}", call.0.name));
                denials.note(call, "forbidden", at(second));
            }
        }
        assert_eq!(retries, ["a at 5", "b at 10", "a at 15"]);
    }

    #[test]
    fn only_a_call_that_was_denied_releases_others() {
        let mut denials = denied(&["a", "b", "c", "d", "e"]);
        denials.forget(&call("b").0);
        assert!(denials.passed(&call("other")).is_empty());
        assert!(denials.passed(&call("a")) == [call("c"), call("d")]);
    }

    #[test]
    fn a_call_that_is_not_made_again_stops_counting() {
        let mut denials = denied(&["a"]);
        assert!(denials.due(at(5)) == Some(call("a")));
        assert!(denials.due(at(300)).is_none() && denials.problem().is_some());
        assert!(denials.due(at(400)).is_none() && denials.problem().is_none());
    }
}
