//! One run against the API server: the operator, the workload, and the kit between them.

mod cluster;
mod disturb;
mod environment;
mod older;
mod operator;
mod proxy;
mod traffic;
mod trial;

use std::sync::Arc;

use super::{
    model::{journal::Step, key::Key, plan::Disturbance, reference::Reference},
    settings::Settings,
};
use crate::Error;

pub(super) use self::trial::run;

/// What one run is to do.
#[derive(Clone)]
pub(super) struct RunSpec<'a> {
    pub(super) settings: &'a Settings,
    /// Whether the run is kept to its namespace, so that others can run beside it.
    pub(super) confined: bool,
    pub(super) purpose: Purpose,
    /// Whether an operator's process prints where the test does.
    pub(super) shows_output: bool,
}

#[derive(Clone)]
pub(super) enum Purpose {
    /// Runs both rounds undisturbed, and waits for quiet after each step.
    Learn,
    Disturb(Arc<Reference>, Disturbance),
    /// Runs undisturbed up to a step, and sees whether the reference still holds after a long wait.
    Control(Arc<Reference>, Step, std::time::Duration),
}

/// Why a run ended before its last step.
#[derive(Clone, Debug)]
pub(super) enum Halt {
    /// The kit could not do its own work.
    Broken(Error),
    /// A confined run wrote outside its namespace.
    Outside(Key),
    /// The disturbance could not be made as planned.
    NotCarriedOut,
    /// The operator changed something after it had seemed at rest, so this run is no reference.
    Premature,
    /// A control run has seen all that it was for.
    Confirmed,
    /// The operator went wrong in these ways.
    Failed(Vec<String>),
}

impl Halt {
    fn failed(what: impl Into<String>) -> Self {
        Self::Failed(vec![what.into()])
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}
