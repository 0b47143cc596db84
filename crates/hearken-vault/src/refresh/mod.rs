//! When to log in, and at which source. No I/O and no clock: time is an argument.
//!
//! Sources are numbered by preference, from 0. Each successful login has a serial number, and a
//! request remembers the serial that it was sent under.

// A rejected credential is never banned, since the fault may be the server's.

mod renewal;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    time::{Duration, Instant},
};

use self::renewal::Timing;
use crate::limits::{
    COSTLY_LOGIN_GAP_CAP, FILE_LOGIN_GAP_CAP, HINT_GAP, LOGIN_GAP, LOGIN_START_WAIT, LOGIN_WAIT,
    LONGEST_WAIT, RENEWAL_PATIENCE, RETURN_GAP, RETURN_GAP_CAP,
};

/// A login that the driver must carry out, and report to [`Refresh::finish`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attempt {
    pub source: usize,
    /// Nothing speaks against a credential that a plugin or an issuer has given before.
    pub reuse: bool,
    /// A deadline that leaves time for another try before the credentials expire.
    pub patience: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Failed,
    LoggedIn {
        lifetime: Option<Duration>,
    },
    /// The credentials expire when those in use do.
    SameExpiry {
        lifetime: Duration,
    },
}

/// What a request that got a 401 does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Replay,
    /// Ask again at this time, or when a login ends.
    Wait(Instant),
    GiveUp,
}

#[derive(Clone, Debug, Default)]
struct Standing {
    /// Logins since the server last accepted this source's credentials.
    attempts: u32,
    last: Option<Instant>,
    /// The share of each pause to leave out, so that replicas drift apart.
    jitter: f64,
    costly: bool,
    failing: bool,
    /// It has had its second chance: the next 401 opens the way for other sources.
    suspect: bool,
    files_changed: bool,
    timing: Timing,
}

#[derive(Debug)]
pub(crate) struct Refresh {
    sources: Vec<Standing>,
    active: usize,
    serial: u64,
    /// A 401 has asked for a login. Unlike `rejected`, a straggling success does not undo that.
    wanted: bool,
    rejected: bool,
    hinted: bool,
    renew_at: Option<Instant>,
    expires_at: Option<Instant>,
    running_since: Option<Instant>,
    origin: Instant,
    rng: fastrand::Rng,
}

impl Refresh {
    /// The driver reports the first logins to `finish` without asking `start`.
    pub(crate) fn new(sources: usize, seed: u64, now: Instant) -> Self {
        Self {
            sources: vec![Standing::default(); sources],
            active: 0,
            serial: 0,
            wanted: false,
            rejected: false,
            hinted: false,
            renew_at: None,
            expires_at: None,
            running_since: None,
            origin: now,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub(crate) fn active(&self) -> usize {
        self.active
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }

    pub(crate) fn is_rejected(&self) -> bool {
        self.rejected
    }

    /// Notes a 401. Returns whether it concerns the latest login.
    pub(crate) fn rejected(&mut self, serial: u64) -> bool {
        // A late 401 for the previous token must not evict its replacement.
        let current = serial == self.serial;
        self.wanted |= current;
        self.rejected |= current;
        current
    }

    /// Notes that the server knew who we are. Returns whether the next login may have moved.
    pub(crate) fn accepted(&mut self, serial: u64) -> bool {
        if serial != self.serial {
            return false;
        }
        let mut news = std::mem::take(&mut self.rejected);
        let active = &mut self.sources[self.active];
        active.suspect = false;
        // That the old credentials still work is no reason to hurry a failing plugin.
        if !active.failing {
            news |= std::mem::take(&mut active.attempts) > 0;
        }
        news
    }

    pub(crate) fn hint(&mut self) {
        self.hinted = true;
    }

    pub(crate) fn files_changed(&mut self, source: usize) {
        self.sources[source].files_changed = true;
    }

    /// The next login, and its source. The one that has waited longest goes first, so that
    /// sources take turns while none of them works.
    pub(crate) fn next(&self) -> Option<(Instant, usize)> {
        (0..self.sources.len()).filter_map(|source| Some((self.due(source)?, source))).min()
    }

    fn due(&self, source: usize) -> Option<Instant> {
        let (standing, active) = (&self.sources[source], &self.sources[self.active]);
        // A failing plugin that touches the kubeconfig must not set itself off again.
        if standing.files_changed && !(standing.costly && standing.failing) {
            return Some(standing.last.unwrap_or(self.origin));
        }
        let cap = if standing.costly { COSTLY_LOGIN_GAP_CAP } else { FILE_LOGIN_GAP_CAP };
        let rested = self.after_pause(standing, LOGIN_GAP, cap);
        let as_stand_in = if self.rejected && active.suspect {
            Some(rested)
        } else {
            self.expires_at.filter(|_| active.failing).map(|expiry| expiry.max(rested))
        };
        match source.cmp(&self.active) {
            Ordering::Less => {
                let back = self.after_pause(standing, RETURN_GAP, RETURN_GAP_CAP);
                Some(as_stand_in.map_or(back, |at| at.min(back)))
            }
            Ordering::Equal if self.wanted || active.failing => Some(rested),
            Ordering::Equal => {
                let hint = active.last.filter(|_| self.hinted).map(|at| rested.max(at + HINT_GAP));
                hint.into_iter().chain(self.renew_at).min()
            }
            Ordering::Greater => as_stand_in,
        }
    }

    fn after_pause(&self, standing: &Standing, base: Duration, cap: Duration) -> Instant {
        let pause = base.saturating_mul(1 << standing.attempts.min(16)).min(cap);
        let pause = pause.mul_f64(1.0 - standing.jitter).max(base);
        standing.last.map_or(self.origin, |last| last + pause)
    }

    /// Begins the login that is due, unless one is under way.
    pub(crate) fn start(&mut self, now: Instant) -> Option<Attempt> {
        let (_, source) =
            self.next().filter(|&(at, _)| at <= now && self.running_since.is_none())?;
        self.running_since = Some(now);
        let standing = &self.sources[source];
        let in_use = source == self.active && !standing.failing;
        let renewal = self.renew_at.is_some_and(|at| at <= now);
        let left = self.expires_at.and_then(|expiry| expiry.checked_duration_since(now));
        Some(Attempt {
            source,
            reuse: standing.last.is_none() || (in_use && !(self.wanted || self.hinted || renewal)),
            // A late renewal has no time for a second try, so the first gets all there is.
            patience: left
                .filter(|_| in_use && standing.timing == Timing::Halfway)
                .map(|left| (left / 2).max(RENEWAL_PATIENCE)),
        })
    }

    pub(crate) fn finish(&mut self, source: usize, outcome: Outcome, costly: bool, now: Instant) {
        let began = self.running_since.take();
        let was_renewal = began.zip(self.renew_at).is_some_and(|(began, due)| due <= began);
        let standing = &mut self.sources[source];
        *standing = Standing {
            attempts: standing.attempts.saturating_add(1),
            last: Some(now),
            jitter: self.rng.f64() * 0.2,
            costly,
            failing: matches!(outcome, Outcome::Failed),
            suspect: standing.suspect || self.rejected,
            files_changed: false,
            timing: standing.timing,
        };
        // Reading a file again costs nothing, so it is never put off.
        let cached = costly && source == self.active;
        let (lifetime, timing) = match outcome {
            Outcome::Failed => return,
            Outcome::LoggedIn { lifetime } => (lifetime, standing.timing.afresh()),
            Outcome::SameExpiry { lifetime } if cached && was_renewal => {
                (Some(lifetime), standing.timing.later())
            }
            Outcome::SameExpiry { lifetime } => (Some(lifetime), standing.timing),
        };
        standing.timing = timing;
        self.active = source;
        self.serial += 1;
        (self.wanted, self.rejected, self.hinted) = (false, false, false);
        let lifetime = lifetime.map(|lifetime| lifetime.min(LONGEST_WAIT * 365));
        self.expires_at = lifetime.map(|lifetime| now + lifetime);
        self.renew_at = lifetime.map(|lifetime| now + timing.delay(lifetime));
    }

    /// For a request that was sent under `serial` and got its 401 at `since`.
    pub(crate) fn verdict(&self, serial: u64, since: Instant, now: Instant) -> Verdict {
        if serial != self.serial {
            return Verdict::Replay;
        }
        let until = match (self.running_since, self.next()) {
            (Some(started), _) => started.min(since) + LOGIN_WAIT,
            (None, Some((at, _))) if at <= since + LOGIN_START_WAIT => since + LOGIN_WAIT,
            (None, _) => return Verdict::GiveUp,
        };
        if now < until { Verdict::Wait(until) } else { Verdict::GiveUp }
    }
}
