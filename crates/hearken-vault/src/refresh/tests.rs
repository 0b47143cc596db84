use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const OK: Outcome = Outcome::LoggedIn { lifetime: None };

fn lasting(seconds: u64) -> Outcome {
    Outcome::LoggedIn { lifetime: Some(Duration::from_secs(seconds)) }
}

struct World {
    core: Refresh,
    now: Instant,
    costly: bool,
}

impl World {
    /// Logged in at the first source, and accepted.
    fn new(sources: usize, costly: bool, first: Outcome) -> Self {
        let now = Instant::now();
        let mut core = Refresh::new(sources, 1, now);
        core.finish(0, first, costly, now);
        core.accepted(1);
        Self { core, now, costly }
    }

    fn reject(&mut self) {
        assert!(self.core.rejected(self.core.serial()));
    }

    /// Waits for the next login and carries it out.
    fn log_in(&mut self, outcome: Outcome) -> (Duration, Attempt) {
        let wait = self.core.next().unwrap().0.saturating_duration_since(self.now);
        self.now += wait;
        let attempt = self.core.start(self.now).unwrap();
        self.core.finish(attempt.source, outcome, self.costly, self.now);
        (wait, attempt)
    }
}

#[test]
fn many_rejections_share_one_login_and_a_late_one_causes_none() {
    let World { mut core, now, .. } = World::new(1, true, OK);
    let now = now + Duration::from_secs(1);
    core.rejected(1);
    assert!(!core.start(now).unwrap().reuse);
    for _ in 0..50 {
        core.rejected(1);
        assert_eq!(core.start(now), None);
        assert_eq!(core.verdict(1, now, now), Verdict::Wait(now + LOGIN_WAIT));
    }
    core.finish(0, OK, true, now);
    assert!(!core.rejected(1));
    assert_eq!((core.verdict(1, now, now), core.next()), (Verdict::Replay, None));
}

#[test]
fn a_rejected_credential_is_tried_again_at_a_growing_capped_pace() {
    for (costly, cap) in [(false, FILE_LOGIN_GAP_CAP), (true, COSTLY_LOGIN_GAP_CAP)] {
        let mut world = World::new(1, costly, OK);
        let mut waits = Vec::new();
        for _ in 0..40 {
            world.reject();
            waits.push(world.log_in(OK).0);
        }
        assert_eq!(waits[0], LOGIN_GAP);
        assert!(waits[8..].iter().all(|wait| (cap.mul_f64(0.79)..=cap).contains(wait)));
        world.reject();
        let verdict = world.core.verdict(world.core.serial(), world.now, world.now);
        assert_eq!(verdict, Verdict::GiveUp, "nobody waits out the backoff");
    }
}

#[test]
fn a_hung_login_holds_requests_only_at_first() {
    let World { mut core, now, .. } = World::new(1, true, OK);
    core.rejected(1);
    core.start(now + LOGIN_GAP).unwrap();
    let later = now + LOGIN_GAP + LOGIN_WAIT;
    assert_eq!(core.verdict(1, later, later), Verdict::GiveUp);
}

#[test]
fn renewal_leaves_time_for_a_second_try() {
    let mut world = World::new(1, true, lasting(60));
    let (wait, attempt) = world.log_in(Outcome::Failed);
    assert_eq!((wait.as_secs(), attempt.patience), (30, Some(Duration::from_secs(15))));
    let (wait, attempt) = world.log_in(lasting(60));
    assert!(wait < Duration::from_secs(1) && attempt.patience.is_none() && !attempt.reuse);
}

/// Renews a day of tokens that last an hour, from a source that keeps each until `margin` is left.
/// Returns the logins that brought nothing, and the least time left at one that did.
fn renew_from_a_cache(margin: u64) -> (usize, Duration) {
    let mut world = World::new(1, true, lasting(3600));
    let mut expiry = world.now + Duration::from_secs(3600);
    let (mut tokens, mut useless, mut least) = (0, 0, Duration::MAX);
    while tokens < 24 {
        let due = world.core.next().unwrap().0;
        let lifetime = expiry.checked_duration_since(due).unwrap();
        if lifetime > Duration::from_secs(margin) {
            world.log_in(Outcome::SameExpiry { lifetime });
            useless += 1;
        } else {
            assert_eq!(world.log_in(lasting(3600)).1.patience, None);
            expiry = due + Duration::from_secs(3600);
            (tokens, least) = (tokens + 1, least.min(lifetime));
        }
    }
    (useless, least)
}

#[test]
fn a_source_with_a_cache_is_asked_late_and_given_all_its_time() {
    assert_eq!(renew_from_a_cache(10), (1, crate::limits::LATE_RENEWAL));
    assert_eq!(renew_from_a_cache(0), (1 + 24, Duration::ZERO));
}

#[test]
fn only_a_renewal_shows_that_a_source_has_a_cache() {
    let mut world = World::new(1, true, lasting(3602));
    world.core.hint();
    world.log_in(Outcome::SameExpiry { lifetime: Duration::from_secs(3600) });
    assert_eq!(world.log_in(lasting(3600)).0.as_secs(), 1800);
}

#[test]
fn a_source_is_read_again_before_the_next_takes_over_and_is_returned_to() {
    let mut world = World::new(2, false, OK);
    for expected in [0, 1] {
        world.reject();
        assert_eq!(world.log_in(OK).1.source, expected);
    }
    world.core.accepted(world.core.serial());
    assert_eq!(world.log_in(OK).1.source, 0);
    world.core.accepted(world.core.serial());
    assert_eq!(world.core.next(), None);
}

#[test]
fn a_failing_source_gives_way_only_once_its_credentials_expire() {
    let mut world = World::new(2, true, lasting(60));
    let expiry = world.now + Duration::from_secs(60);
    let gave_way = (0..20).any(|_| world.log_in(Outcome::Failed).1.source == 1);
    assert!(gave_way);
    assert_eq!(world.now, expiry);
}

#[test]
fn a_changed_file_skips_the_backoff_and_a_hint_does_not() {
    let mut world = World::new(1, false, OK);
    world.core.hint();
    assert_eq!(world.log_in(Outcome::Failed).0, HINT_GAP);
    world.core.files_changed(0);
    assert_eq!(world.log_in(OK).0, Duration::ZERO);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn after_any_history_no_source_ran_hot_and_a_working_one_is_found(
        sources in 1..4_usize,
        costly: bool,
        good: prop::sample::Index,
        others_fail: bool,
        history in prop::collection::vec((0..6_u8, 0..4_u64, 0..1500_u64), 0..200),
    ) {
        let mut world = World::new(sources, costly, OK);
        let mut last = vec![None; sources];
        for (event, number, millis) in history {
            world.now += Duration::from_millis(millis);
            let World { core, now, .. } = &mut world;
            let serial = core.serial().saturating_sub(number / 2);
            let before = core.next();
            match event {
                0 => drop(core.rejected(serial)),
                1 => drop(core.accepted(serial)),
                2 => core.hint(),
                _ => if let Some(Attempt { source, .. }) = core.start(*now) {
                    let previous = last[source].replace(*now);
                    prop_assert!(previous.is_none_or(|at| *now - at >= LOGIN_GAP));
                    let outcome = [OK, Outcome::Failed, lasting(number)][usize::from(event - 3)];
                    core.finish(source, outcome, costly, *now);
                },
            }
            if event < 2 && serial != core.serial() {
                prop_assert_eq!(core.next(), before, "a late answer changed the plan");
            }
        }
        let good = good.index(sources);
        world.reject();
        let found = (0..8 * sources).any(|_| {
            let (_, source) = world.core.next().unwrap();
            let fails = others_fail && source != good;
            let (wait, _) = world.log_in(if fails { Outcome::Failed } else { OK });
            assert!(wait <= COSTLY_LOGIN_GAP_CAP);
            world.reject();
            source == good
        });
        prop_assert!(found);
    }
}
