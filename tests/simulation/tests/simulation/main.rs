//! The simulation's share of the ordinary tests.

#![allow(clippy::unwrap_used, reason = "a failed unwrap fails the test")]

mod children;
mod hand_overs;
mod model;
mod scenarios;
mod seeds;

use std::sync::Arc;

use hearken_simulation::{Scenario, Violation, run};
use parking_lot::Mutex;

/// Runs a scenario, and gives its trace too.
fn traced(scenario: &Scenario) -> (Vec<Violation>, String) {
    let lines = Arc::new(Mutex::new(vec![scenario.operator.to_string()]));
    let sink = Arc::clone(&lines);
    let violations = run(scenario, Some(Arc::new(move |line| sink.lock().push(line.to_string()))));
    (violations, lines.lock().join("\n"))
}
