//! When to make a certificate, and when to start serving it. No I/O, and no clock.
//!
//! A renewal has two steps, so that trust always comes first: the next certificate is staged, and
//! is promoted once its CA has been published for the overlap.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::{
    SelfSigned,
    identity::{BACKDATE, Facts},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Keep,
    /// Nothing can be served, so a certificate for these names is current at once.
    Issue(BTreeSet<String>),
    Stage(BTreeSet<String>),
    Promote,
}

pub(super) struct Situation<'a> {
    pub(super) current: Option<&'a Facts>,
    pub(super) next: Option<&'a Facts>,
    /// For how long this replica has seen the next certificate's CA published.
    pub(super) next_trusted_for: Option<Duration>,
    pub(super) wanted: &'a BTreeSet<String>,
}

pub(super) fn decide(situation: &Situation<'_>, policy: &SelfSigned, now: Timestamp) -> Step {
    let &Situation { current, next, next_trusted_for, wanted } = situation;
    // Names are only added, or two versions with different names would renew in turns for ever.
    let stored = current.into_iter().chain(next).flat_map(|facts| &facts.names);
    let names = || stored.chain(wanted).cloned().collect();
    let valid = |facts: &&Facts| now < facts.not_after;
    let fits = |facts: &Facts| facts.names.is_superset(wanted);
    match (current.filter(valid), next.filter(valid)) {
        (None, Some(next)) if fits(next) => Step::Promote,
        (None, _) => Step::Issue(names()),
        (Some(_), Some(next)) if !fits(next) => Step::Stage(names()),
        (Some(_), Some(_)) if next_trusted_for >= Some(policy.overlap) => Step::Promote,
        (Some(current), None) if !fits(current) || is_due(current, policy, now) => {
            Step::Stage(names())
        }
        (Some(_), _) => Step::Keep,
    }
}

/// This goes by the certificate's own lifetime, which another version may have chosen.
fn is_due(facts: &Facts, policy: &SelfSigned, now: Timestamp) -> bool {
    let since_issue = |at: Timestamp| at.duration_since(facts.not_before) - BACKDATE;
    let age = since_issue(now);
    let limit = policy.renew_after.and_then(|limit| SignedDuration::try_from(limit).ok());
    age >= since_issue(facts.not_after) / 3 * 2 || limit.is_some_and(|limit| age >= limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn names(names: &[&str]) -> BTreeSet<String> {
        names.iter().map(|&name| name.into()).collect()
    }

    fn made(second: i64, names: BTreeSet<String>) -> Facts {
        Facts { not_before: at(second) - BACKDATE, not_after: at(second + 900), names }
    }

    fn step(current: Option<i64>, next: Option<i64>, trusted: Option<u64>, now: i64) -> Step {
        let [current, next] = [current, next].map(|at| at.map(|at| made(at, names(&["a"]))));
        let situation = Situation {
            current: current.as_ref(),
            next: next.as_ref(),
            next_trusted_for: trusted.map(Duration::from_secs),
            wanted: &names(&["a"]),
        };
        decide(&situation, &SelfSigned::new("tls"), at(now))
    }

    #[test]
    fn renewal_starts_at_two_thirds_of_the_lifetime() {
        assert_eq!(step(Some(0), None, None, 599), Step::Keep);
        assert_eq!(step(Some(0), None, None, 600), Step::Stage(names(&["a"])));
    }

    #[test]
    fn promotion_waits_for_trust_and_then_for_the_overlap() {
        assert_eq!(step(Some(0), Some(600), None, 899), Step::Keep);
        assert_eq!(step(Some(0), Some(600), Some(59), 700), Step::Keep);
        assert_eq!(step(Some(0), Some(600), Some(60), 700), Step::Promote);
    }

    #[test]
    fn with_nothing_to_serve_nothing_is_waited_for() {
        assert_eq!(step(None, None, None, 0), Step::Issue(names(&["a"])));
        assert_eq!(step(Some(0), Some(600), None, 900), Step::Promote);
        assert_eq!(step(Some(0), Some(600), None, 1500), Step::Issue(names(&["a"])));
    }

    #[test]
    fn versions_with_different_names_and_clocks_neither_fight_nor_let_it_expire() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let replicas = [(names(&["a"]), 0), (names(&["b"]), rng.i64(-60..60))];
            let (mut current, mut next) = (made(0, names(&["a"])), None::<(Facts, i64)>);
            let (mut now, mut staged) = (0, 0);
            while now < 6000 {
                now += rng.i64(1..10);
                assert!(at(now) < current.not_after, "seed {seed}");
                let (wanted, skew) = &replicas[rng.usize(..2)];
                let situation = Situation {
                    current: Some(&current),
                    next: next.as_ref().map(|(facts, _)| facts),
                    next_trusted_for: next
                        .as_ref()
                        .map(|n| Duration::from_secs((now - n.1) as u64)),
                    wanted,
                };
                match decide(&situation, &SelfSigned::new("tls"), at(now + skew)) {
                    Step::Keep => {}
                    Step::Issue(_) => panic!("seed {seed}: a certificate skipped the overlap"),
                    Step::Stage(names) => {
                        (next, staged) = (Some((made(now + skew, names), now)), staged + 1);
                    }
                    Step::Promote => current = next.take().unwrap().0,
                }
            }
            assert_eq!(current.names, names(&["a", "b"]), "seed {seed}");
            assert!(staged <= 12, "seed {seed}: {staged} renewals");
        }
    }
}
