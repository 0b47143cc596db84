//! All that the user has said about an exploration.

use std::time::Duration;

use super::{Launcher, task::Function};
use crate::StandIn;

/// The variable that selects plans, in place of [`Exploration::only`](super::Exploration::only).
pub(super) const PLAN_VARIABLE: &str = "HEARKEN_PLAN";

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) operator: Launcher,
    pub(super) workload: Function,
    pub(super) checks: Vec<(String, Function)>,
    pub(super) stand_in: StandIn,
    pub(super) masks: Vec<String>,
    /// The plurals of what may outlive its owner.
    pub(super) kept: Vec<String>,
    pub(super) quiet: Duration,
    pub(super) patience: Duration,
    pub(super) only: String,
    pub(super) skipped: Vec<String>,
    pub(super) plans: Option<usize>,
    pub(super) time_budget: Option<Duration>,
    pub(super) seed: u64,
    pub(super) side_by_side: usize,
    /// The name of the test, for the line that replays a plan.
    pub(super) test: Option<String>,
}
