//! What an operator's streams share: the rate of renewals, reads of storage, retries in an outage,
//! and news of stalls.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::signal::{Listener, Signal};

/// From the end of a window until a stalled stream has been noticed and reopened.
pub(crate) const ALLOWANCE: Duration = Duration::from_secs(2);

/// The least time between the reads of storage that the streams share, unless the window is shorter.
/// They are made at renewals, which come at about whole seconds, so this gives one in 7 s.
const READ_SPACING: Duration = Duration::from_millis(6500);
/// After an outage, 50 streams a second begin their audits.
const AUDIT_SPACING: Duration = Duration::from_millis(20);

/// Spaces the shared retries of an outage. With the jitter they stay under 2 s apart.
const SHARED_RETRY: Duration = Duration::from_millis(1500);

/// Hedges cost a connection each, and a slow server makes every stream want one. A burst covers
/// three each for five streams, and a prompt answer allows another burst.
const HEDGE_BURST: u32 = 15;
const HEDGE_SPACING: Duration = Duration::from_secs(1);
/// How long a slow answer is taken as the server's pace.
const SLOWNESS_MEMORY: Duration = Duration::from_secs(30);

/// The rate of watch renewals that a set of streams may use together. Clones share it.
///
/// Each watch request lasts one *window*: the number of streams divided by the rate, rounded up to
/// whole seconds and kept between a minimum and a maximum. The default is 1 request/s, and windows
/// of 5 to 60 s.
#[derive(Clone, Debug)]
pub struct Budget {
    rate: f64,
    min_window: u64,
    max_window: u64,
    common: Arc<Common>,
}

#[derive(Debug, Default)]
struct Common {
    ledger: Mutex<Ledger>,
    stalled: Arc<Signal>,
    reachable: Arc<Signal>,
    storage_reads: Arc<Signal>,
}

#[derive(Debug, Default)]
struct Ledger {
    streams: usize,
    joined: u32,
    next_retry: Option<Instant>,
    next_sweep: Option<Instant>,
    next_read: Option<Instant>,
    storage_read: Option<Instant>,
    /// When the hedges so far will have been paid for.
    hedged_until: Option<Instant>,
    /// The longest that a watch has lately waited for its headers, and when.
    slowest: Option<(Duration, Instant)>,
}

impl Ledger {
    fn pace(&self, now: Instant) -> Duration {
        let recent = self.slowest.filter(|(_, at)| now < *at + SLOWNESS_MEMORY);
        recent.map_or(Duration::ZERO, |(waited, _)| waited)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(1.0)
    }
}

impl Budget {
    /// A budget of this many renewals per second. A rate that is not positive gives the longest
    /// window.
    pub fn new(requests_per_second: f64) -> Self {
        let rate = requests_per_second.max(f64::MIN_POSITIVE);
        Self { rate, min_window: 5, max_window: 60, common: Arc::default() }
    }

    /// Sets the shortest and longest window, for streams that start from now on.
    ///
    /// Both are rounded down to whole seconds and kept between 1 s and 1 h, and the longest is at
    /// least the shortest. The server sends no bookmarks in a window of 2 s or less.
    #[must_use]
    pub fn windows(self, min: Duration, max: Duration) -> Self {
        let min_window = min.as_secs().clamp(1, 3600);
        Self { min_window, max_window: max.as_secs().clamp(min_window, 3600), ..self }
    }

    /// How many streams share the budget now.
    pub fn streams(&self) -> usize {
        self.common.ledger.lock().streams
    }

    /// The current window.
    pub fn window(&self) -> Duration {
        let seconds = (self.streams() as f64 / self.rate).ceil() as u64;
        Duration::from_secs(seconds.clamp(self.min_window, self.max_window))
    }

    /// The longest that a stall of one stream alone can go unnoticed: the window plus 2 s.
    pub fn bound(&self) -> Duration {
        self.window() + ALLOWANCE
    }

    pub(crate) fn join(&self) -> Share {
        // Multiples of the golden ratio are spread evenly however many of them there are.
        const GOLDEN: f64 = 0.618_033_988_749_895;
        let mut ledger = self.common.ledger.lock();
        let phase = 1.0 - (f64::from(ledger.joined) * GOLDEN).fract();
        ledger.streams += 1;
        ledger.joined = ledger.joined.wrapping_add(1);
        Share { budget: self.clone(), phase }
    }
}

/// What the streams of a budget have in common.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Siblings {
    pub(crate) window: Duration,
    /// The time over which they spread their audits after an outage.
    pub(crate) audit_spread: Duration,
    /// When one of them last sent a read that reached storage.
    pub(crate) storage_read: Option<Instant>,
}

/// One stream's place in a [`Budget`], given up on drop.
#[derive(Debug)]
pub(crate) struct Share {
    budget: Budget,
    /// In (0, 1]: where in the window this stream renews.
    pub(crate) phase: f64,
}

impl Share {
    /// Streams that open together would renew together for ever, so a stream that is not simply
    /// continuing takes only a part of its first window, or of `at_most` if that is shorter.
    pub(crate) fn window(&self, stagger: bool, at_most: Duration) -> Duration {
        let at_most = (at_most.as_secs_f64().round() as u64).max(1);
        let full = self.budget.window().min(Duration::from_secs(at_most));
        if stagger && self.budget.streams() > 1 {
            Duration::from_secs(((full.as_secs_f64() * self.phase).ceil() as u64).max(1))
        } else {
            full
        }
    }

    pub(crate) fn siblings(&self) -> Siblings {
        let window = self.budget.window();
        let ledger = self.budget.common.ledger.lock();
        let audit_spread = AUDIT_SPACING.mul_f64(ledger.streams as f64);
        Siblings { window, audit_spread, storage_read: ledger.storage_read }
    }

    /// Takes the next read of storage for all streams, if it is due. There is one in every window.
    pub(crate) fn try_read(&self, now: Instant) -> bool {
        let pause = READ_SPACING.min(self.budget.window().mul_f64(0.9));
        claim(&mut self.budget.common.ledger.lock().next_read, now, pause).is_ok()
    }

    /// Tells the siblings that a read which was sent at this moment has reached storage.
    pub(crate) fn read_storage(&self, sent: Instant) {
        {
            let mut ledger = self.budget.common.ledger.lock();
            ledger.storage_read = ledger.storage_read.max(Some(sent));
        }
        self.budget.common.storage_reads.increment();
    }

    /// Changes whenever a stream has read storage.
    pub(crate) fn storage_reads(&self) -> Listener {
        Listener::new(&self.budget.common.storage_reads)
    }

    /// Changes whenever all streams should leave their connections.
    pub(crate) fn stalls(&self) -> Listener {
        Listener::new(&self.budget.common.stalled)
    }

    /// Renews the siblings, which may share the dead path. One stream that keeps stalling must not
    /// keep them all busy, so this acts at most once in a quarter window, or 5 s. Says whether it did.
    pub(crate) fn stalled(&self, now: Instant) -> bool {
        let pause = (self.budget.window() / 4).max(Duration::from_secs(5));
        let sweeps = claim(&mut self.budget.common.ledger.lock().next_sweep, now, pause).is_ok();
        if sweeps {
            self.budget.common.stalled.increment();
        }
        sweeps
    }

    /// Notes how long a watch that did get its headers waited for them.
    pub(crate) fn answered(&self, waited: Duration, now: Instant) {
        let mut ledger = self.budget.common.ledger.lock();
        if waited >= ledger.pace(now) {
            ledger.slowest = Some((waited, now));
        }
        if ledger.pace(now) < HEDGE_SPACING {
            ledger.hedged_until = None;
        }
    }

    /// Takes leave for a second try beside one that has `waited`. There is none while the server
    /// has lately been nearly that slow, or when the streams have used up their hedges.
    pub(crate) fn try_hedge(&self, waited: Duration, now: Instant) -> bool {
        let mut ledger = self.budget.common.ledger.lock();
        let until = ledger.hedged_until.map_or(now, |until| until.max(now)) + HEDGE_SPACING;
        let allowed = waited >= ledger.pace(now) * 2 && until <= now + HEDGE_SPACING * HEDGE_BURST;
        if allowed {
            ledger.hedged_until = Some(until);
        }
        allowed
    }

    /// Releases every stream that waits for its [`turn`](Self::turn).
    pub(crate) fn reachable(&self) {
        self.budget.common.reachable.increment();
    }

    /// Changes whenever any stream gets an answer.
    pub(crate) fn answers(&self) -> Listener {
        Listener::new(&self.budget.common.reachable)
    }

    /// Takes the next shared retry if it is due, or else says when it will be.
    pub(crate) fn try_turn(&self, now: Instant) -> Result<(), Instant> {
        claim(&mut self.budget.common.ledger.lock().next_retry, now, SHARED_RETRY)
    }

    /// Waits until this stream may retry for them all, or a sibling has got through.
    pub(crate) async fn turn(&self, earliest: Instant) {
        let mut reachable = self.answers();
        sleep_until(earliest).await;
        while let Err(next) = self.try_turn(Instant::now()) {
            // The jitter passes the turn around, in case the fault is one stream's alone.
            let next = next + Duration::from_millis(fastrand::u64(..250));
            tokio::select! {
                biased;
                () = reachable.changed() => return,
                () = sleep_until(next) => {}
            }
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.common.ledger.lock().streams -= 1;
    }
}

fn claim(next: &mut Option<Instant>, now: Instant, pause: Duration) -> Result<(), Instant> {
    match *next {
        Some(next) if now < next => Err(next),
        _ => {
            *next = Some(now + pause);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streams(budget: &Budget, count: usize) -> Vec<Share> {
        (0..count).map(|_| budget.join()).collect()
    }

    #[test]
    fn the_window_is_streams_over_rate_within_its_limits() {
        let cases = [(1.0, 1, 5), (1.0, 5, 5), (1.0, 20, 20), (1.0, 500, 60), (3.0, 20, 7)];
        let absurd = [(0.0, 1, 60), (-1.0, 1, 60), (f64::NAN, 1, 60), (f64::INFINITY, 500, 5)];
        for (rate, count, window) in cases.into_iter().chain(absurd) {
            let budget = Budget::new(rate);
            let shares = streams(&budget, count);
            assert_eq!(budget.window().as_secs(), window, "{count} streams at {rate}/s");
            assert_eq!(budget.bound().as_secs(), window + 2);
            drop(shares);
            assert_eq!(budget.streams(), 0);
        }
        assert_eq!(Budget::default().windows(Duration::ZERO, Duration::ZERO).window().as_secs(), 1);
    }

    #[test]
    fn first_windows_are_spread_over_the_whole_window() {
        let mut per_second = [0; 60];
        for share in &streams(&Budget::default(), 500) {
            per_second[share.window(true, Duration::MAX).as_secs() as usize - 1] += 1;
        }
        assert!(per_second.iter().all(|count| (7..=10).contains(count)), "{per_second:?}");
    }

    #[test]
    fn a_slow_server_is_not_buried_in_hedges() {
        let (share, now) = (Budget::default().join(), Instant::now());
        let seconds = Duration::from_secs;
        let hedges = |waited, at| {
            (0..500).filter(|_| share.try_hedge(seconds(waited), now + seconds(at))).count()
        };
        assert_eq!([hedges(1, 0), hedges(2, 1), hedges(4, 3)], [15, 1, 2]);

        share.answered(seconds(3), now + seconds(20));
        assert_eq!([hedges(4, 21), hedges(8, 21), hedges(1, 51)], [0, 15, 15]);
    }

    #[test]
    fn siblings_are_renewed_once_for_a_burst_of_stalls() {
        let (share, now) = (Budget::default().join(), Instant::now());
        let mut stalls = share.stalls();
        let renewed = [0, 1, 4, 5].map(|second| {
            share.stalled(now + Duration::from_secs(second));
            stalls.take_change()
        });
        assert_eq!(renewed, [true, false, false, true]);
    }
}
