//! Random scenarios.

use hearken_simulation::{Scenario, run};

use crate::traced;

#[test]
fn the_first_seeds_keep_every_promise() {
    let outcomes = (0..300).map(|seed| (seed, run(&Scenario::random(seed), None)));
    let failures = Vec::from_iter(outcomes.filter(|(_, violations)| !violations.is_empty()));
    assert!(failures.is_empty(), "replay with `cargo xtask simulate --seed S`: {failures:#?}");
}

#[test]
fn one_seed_gives_one_trace() {
    for seed in 0..50 {
        let [first, second] = [(); 2].map(|()| traced(&Scenario::random(seed)).1);
        assert!(first.lines().count() > 10, "seed {seed} traced next to nothing:\n{first}");
        let difference = first.lines().zip(second.lines()).find(|(one, other)| one != other);
        assert!(first == second, "seed {seed} ran in two ways: {difference:#?}");
    }
}
