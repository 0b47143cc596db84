//! The calls that failed because the operator lacks a right on a related kind.
//!
//! No watch tells when a right arrives. So one of them is retried every few seconds, whatever its
//! backoff, and each that gets through lets two more go.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    deps::{Reader, readers_of},
    model::{Key, after, elapsed},
};

const BETWEEN_RETRIES: Duration = Duration::from_secs(5);
const RELEASED_BY_A_SUCCESS: usize = 2;
/// Longer than the default backoff. A handler that has not failed again by then has stopped trying.
const LIFETIME: Duration = Duration::from_secs(360);

#[derive(Default)]
pub(super) struct Denials {
    /// What the server said to each, and when.
    calls: BTreeMap<Reader, (String, Timestamp)>,
    last_retry: Timestamp,
}

impl Denials {
    pub(super) fn note(&mut self, call: Reader, message: &str, now: Timestamp) {
        self.calls.insert(call, (message.to_owned(), now));
    }

    /// A call has ended without a denial. Gives those to retry now.
    pub(super) fn passed(&mut self, call: &Reader) -> Vec<Reader> {
        if self.calls.remove(call).is_none() {
            return Vec::new();
        }
        (0..RELEASED_BY_A_SUCCESS).filter_map(|_| self.take_oldest()).collect()
    }

    /// The call to retry now, if it is time for one.
    pub(super) fn due(&mut self, now: Timestamp) -> Option<Reader> {
        self.calls.retain(|_, (_, at)| elapsed(*at, now) < LIFETIME);
        if elapsed(self.last_retry, now) < BETWEEN_RETRIES {
            return None;
        }
        self.last_retry = now;
        self.take_oldest()
    }

    /// Gives the one that has waited longest, and puts it last.
    fn take_oldest(&mut self) -> Option<Reader> {
        let newest = self.calls.values().map(|(_, at)| *at).max()?;
        let (call, (_, at)) = self.calls.iter_mut().min_by_key(|(_, (_, at))| *at)?;
        *at = after(newest, Duration::from_nanos(1));
        Some(call.clone())
    }

    pub(super) fn forget(&mut self, object: &Key) {
        self.calls.extract_if(readers_of(object), |_, _| true).for_each(drop);
    }

    /// How many calls are denied, and what the server said last.
    pub(super) fn problem(&self) -> Option<String> {
        let (message, _) = self.calls.values().max_by_key(|(_, at)| *at)?;
        Some(format!("a right is missing: {message} [objects that wait: {}]", self.calls.len()))
    }
}
