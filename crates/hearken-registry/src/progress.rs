//! A handler's unfinished work.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Outcome, Verdict,
    schedule::{after, elapsed},
};

/// Enough to recognise an error; the log has all of it.
const ERROR_CHARS: usize = 256;

/// Exists from a cycle's first failure, wait or finished step until the handler succeeds.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Progress {
    /// The fingerprint of the version that the attempts ran on.
    pub(crate) on: String,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) failures: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) retry_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) message: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) gave_up: bool,
    /// The last attempt only waited, though earlier ones failed.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) waiting: bool,
    /// Finished steps and what they returned.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) steps: BTreeMap<String, Value>,
    /// Finished steps whose results must not be stored.
    #[serde(skip)]
    pub(crate) private_steps: BTreeMap<String, Value>,
    /// Some finished step saw an earlier version than the present one.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) outdated: bool,
    #[serde(flatten)]
    pub(crate) unknown: Map<String, Value>,
}

impl Progress {
    /// An edit deserves a fresh start, even after giving up. Finished steps stay finished.
    pub(crate) fn notice(&mut self, fingerprint: &str) {
        if self.on != fingerprint {
            self.on = fingerprint.to_owned();
            self.outdate();
            (self.since, self.failures, self.retry_at, self.gave_up) = (None, 0, None, false);
        }
    }

    /// Notes that what the finished steps saw has changed since.
    pub(crate) fn outdate(&mut self) {
        self.outdated |= !(self.steps.is_empty() && self.private_steps.is_empty());
    }

    /// Whether the handler waits for something, as opposed to backing off after a failure.
    pub(crate) fn is_waiting(&self) -> bool {
        self.retry_at.is_some() && (self.waiting || self.failures == 0)
    }

    pub(crate) fn spent(&self, now: Timestamp) -> Duration {
        self.since.map_or(Duration::ZERO, |since| elapsed(since, now))
    }

    /// Notes an attempt that did not succeed.
    pub(crate) fn set_back(&mut self, outcome: &Outcome, verdict: Verdict, now: Timestamp) {
        let failures = self.failures.saturating_add(outcome.uses_attempt().into());
        // With no failure on record, a denied call would read as one that waits.
        self.failures = failures.max(outcome.is_failure().into());
        self.waiting = !outcome.is_failure() && self.failures > 0;
        self.message = outcome.message().map(abridged);
        self.gave_up = verdict == Verdict::GiveUp;
        self.retry_at = match verdict {
            Verdict::RetryIn(delay) => Some(after(now, delay)),
            _ => None,
        };
    }
}

pub(crate) fn abridged(message: &str) -> String {
    message.chars().take(ERROR_CHARS).collect()
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
