//! Which Events are worth posting. It is told the time.

use std::{
    collections::HashMap,
    hash::{BuildHasher as _, Hash, RandomState},
    time::Duration,
};

use tokio::time::Instant;

/// The same Event about the same object is posted once in this long. An object also earns one more
/// Event of each type in this long, after a burst. Both figures are client-go's.
const PERIOD: Duration = Duration::from_secs(300);
const BURST: u32 = 25;
/// Past this many objects and Events that are all still quiet, further Events are dropped.
const REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(super) struct Limiter {
    hasher: RandomState,
    /// For an Event, when it may be posted again. For an object, when it has its whole burst again.
    until: HashMap<u64, Instant>,
    swept: Option<Instant>,
}

impl Limiter {
    /// `source` is the object and the type, and `text` is the rest of the Event.
    pub(super) fn allows(&mut self, source: impl Hash, text: impl Hash, now: Instant) -> bool {
        if self.swept.is_none_or(|at| now >= at + PERIOD / 10) {
            self.until.retain(|_, until| *until > now);
            self.until.shrink_to_fit();
            self.swept = Some(now);
        }
        let owed = |key| self.until.get(&key).map_or(Duration::ZERO, |until| *until - now);
        self.until.len() < REMEMBERED
            && owed(self.hasher.hash_one((&source, text))).is_zero()
            && owed(self.hasher.hash_one(&source)) <= PERIOD * (BURST - 1)
    }

    pub(super) fn posted(&mut self, source: impl Hash, text: impl Hash, now: Instant) {
        for key in [self.hasher.hash_one((&source, text)), self.hasher.hash_one(&source)] {
            let until = self.until.entry(key).or_insert(now);
            *until = now.max(*until) + PERIOD;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(limiter: &mut Limiter, source: u32, text: u32, now: Instant) -> bool {
        limiter.allows(source, text, now).then(|| limiter.posted(source, text, now)).is_some()
    }

    #[test]
    fn an_object_gets_a_burst_and_then_one_event_in_each_period() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        assert_eq!((0..100).filter(|text| post(&mut limiter, 1, *text, now)).count(), 25);
        assert_eq!((100..200).filter(|text| post(&mut limiter, 1, *text, now + PERIOD)).count(), 1);
        assert!(post(&mut limiter, 2, 0, now + PERIOD));
    }

    #[test]
    fn no_repeat_is_posted_however_many_objects_have_trouble() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let mut round = |at| (0..5000).filter(|source| post(&mut limiter, *source, 0, at)).count();
        assert_eq!([round(now), round(now + PERIOD / 2), round(now + PERIOD)], [5000, 0, 5000]);
    }
}
