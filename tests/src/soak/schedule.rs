//! Which faults strike, in what order and for how long. It depends on nothing but the seed.

use std::{fmt, time::Duration};

use fastrand::Rng;

/// Faults in a row, with no time to recover between them.
const ROUND: usize = 6;

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The open connections go silent for good.
    Freeze,
    /// The open connections are closed.
    Cut,
    /// Every request gets 401.
    Unauthorized,
    /// Every request gets 429.
    Throttle,
    /// Every request gets a 5xx.
    ServerError,
    /// Writes land, and their replies are lost.
    LostReply,
    /// The token is rejected, and then replaced.
    Rotation,
    /// Watches fall behind while objects are deleted, and then get 410.
    Expiry,
    /// The API server is killed and started.
    Restart,
    /// etcd goes back to a snapshot.
    Restore,
    /// An operator gets SIGKILL.
    Kill,
    /// One replica is cut off for longer than its Leases last.
    Partition,
    /// Each replica in turn is replaced, with SIGTERM.
    RollingRestart,
}

impl Kind {
    /// The kinds that a soak deals, with or without Leases.
    pub fn all(leases: bool) -> Vec<Self> {
        use Kind::*;
        let mut kinds = vec![Freeze, Cut, Unauthorized, Throttle, ServerError, LostReply];
        kinds.extend([Rotation, Expiry, Restart, Restore, Kill]);
        kinds.extend(if leases { &[Partition, RollingRestart][..] } else { &[] });
        kinds
    }

    /// How often it comes in each deck but the first. Starting a server costs seconds of CPU.
    fn copies(self) -> usize {
        match self {
            Self::Restart | Self::Restore | Self::Partition | Self::RollingRestart => 1,
            _ => 4,
        }
    }
}

/// One fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Strike {
    pub(super) kind: Kind,
    /// How long until the next.
    pub(super) hold: Duration,
    /// Picks the replica, and the variant of the fault.
    pub(super) dice: u8,
}

impl fmt::Display for Strike {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}#{} {:.1?}", self.kind, self.dice, self.hold)
    }
}

/// Rounds without end, dealt from shuffled decks that each hold every kind.
pub(super) fn decks(seed: u64, leases: bool) -> impl Iterator<Item = Vec<Vec<Strike>>> {
    let mut rng = Rng::with_seed(seed);
    (0..).map(move |deck| {
        let copies = |kind: Kind| vec![kind; if deck == 0 { 1 } else { kind.copies() }];
        let mut kinds = Vec::from_iter(Kind::all(leases).into_iter().flat_map(copies));
        kinds.retain(|kind| *kind != Kind::Restore);
        rng.shuffle(&mut kinds);
        // A kill makes an observer forget what it has missed, so one gap comes after every kill.
        if let Some(gap) = kinds.iter().position(|kind| *kind == Kind::Expiry) {
            kinds[gap..].rotate_left(1);
        }
        let mut rounds = Vec::from_iter(kinds.chunks(ROUND).map(<[Kind]>::to_vec));
        // A restore is only sure to be noticed by an operator that is well ahead of the snapshot.
        rounds.insert(rng.usize(1..=rounds.len()), vec![Kind::Restore]);
        let mut strike = |kind| {
            let least = match kind {
                Kind::Partition => 17_000,
                Kind::Restore => 3_000,
                _ => 500,
            };
            let hold = Duration::from_millis(least + rng.u64(..2_500));
            Strike { kind, hold, dice: rng.u8(..12) }
        };
        rounds.into_iter().map(|round| round.into_iter().map(&mut strike).collect()).collect()
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_seed_decides_the_schedule() {
        let deal = |seed| Vec::from_iter(decks(seed, false).take(3));
        assert_eq!(deal(1), deal(1));
        assert_ne!(deal(1), deal(2));
    }

    #[test]
    fn every_deck_has_every_kind_and_a_gap_that_no_kill_hides() {
        for (seed, leases) in (0..50).map(|seed| (seed, seed % 2 == 0)) {
            for deck in decks(seed, leases).take(3) {
                let mut kinds = Vec::from_iter(deck.concat().iter().map(|strike| strike.kind));
                assert_eq!(BTreeSet::from_iter(&kinds), BTreeSet::from_iter(&Kind::all(leases)));
                kinds.retain(|kind| *kind != Kind::Restore);
                assert_eq!(kinds.last(), Some(&Kind::Expiry));
                let mut shared = deck.iter().filter(|round| round.len() > 1).flatten();
                assert!(shared.all(|strike| strike.kind != Kind::Restore));
            }
        }
    }

    #[test]
    fn four_hundred_faults_leave_half_of_thirty_minutes_for_recovery() {
        let strikes = decks(7, false).flatten().flatten().take(400);
        assert!(strikes.map(|strike| strike.hold).sum::<Duration>() < Duration::from_mins(15));
    }
}
