//! A plan: one disturbance, in terms that hold for every run of the same workload.

use std::ops::RangeInclusive;

use http::Method;
use sha2::{Digest as _, Sha256};

use super::{
    journal::{Journal, Step},
    key::{Key, Kind, Target},
};
use crate::files::hex;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// Its family and a digest, such as `crash-3fa9c1d0`. It is safe in a shell.
    pub(crate) id: String,
    pub(crate) sentence: String,
    pub(crate) disturbance: Disturbance,
}

#[derive(Clone, Debug)]
pub(crate) enum Disturbance {
    /// The operator is killed at one of its writes, and started again.
    Crash(Aim, Moment),
    /// The events of one kind arrive only after these steps.
    Held(Kind, RangeInclusive<Step>),
    /// After the last step, the operator restarts, and first reads the kind as of the first step.
    Older(Kind, RangeInclusive<Step>),
    /// The operator does not run during these steps.
    Down(RangeInclusive<Step>),
    /// The operator runs on and hears nothing of these steps. Its watches then expire.
    CutOff(RangeInclusive<Step>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    Before,
    /// The write lands, and its reply is lost.
    After,
}

/// One write of the operator. Writes to other objects may come in any order around it.
#[derive(Clone, Debug)]
pub(crate) struct Aim {
    pub(crate) step: Step,
    pub(crate) method: Method,
    /// Portable. It has no name if the request has none, or a generated one.
    pub(crate) key: Key,
    pub(crate) subresource: Option<String>,
    /// How many such writes have changed something in this step before it.
    pub(crate) earlier: usize,
}

impl Plan {
    pub(crate) fn new(disturbance: Disturbance, sentence: String) -> Self {
        let family = match disturbance {
            Disturbance::Crash(..) => "crash",
            Disturbance::Held(..) => "stale-watch",
            Disturbance::Older(..) => "stale-start",
            Disturbance::Down(_) | Disturbance::CutOff(_) => "missed",
        };
        let id = format!("{family}-{}", hex(&Sha256::digest(format!("{disturbance:?}"))[..4]));
        Self { id, sentence, disturbance }
    }

    /// Its place in the order that `seed` stands for. Other plans do not affect it.
    pub(crate) fn rank(&self, seed: u64) -> impl Ord + use<> {
        Sha256::new().chain_update(seed.to_be_bytes()).chain_update(&self.id).finalize().to_vec()
    }
}

impl Disturbance {
    pub(crate) fn steps(&self) -> RangeInclusive<Step> {
        match self {
            Self::Crash(aim, _) => aim.step..=aim.step,
            Self::Held(_, steps) | Self::Older(_, steps) => steps.clone(),
            Self::Down(steps) | Self::CutOff(steps) => steps.clone(),
        }
    }
}

impl Aim {
    pub(crate) fn matches(&self, method: &Method, target: &Target, home: &str) -> bool {
        let key = target.key.portable(home);
        (method, &target.subresource) == (&self.method, &self.subresource)
            && (key == self.key || key.named("") == self.key)
    }

    /// Whether a request that matches is the one, given the writes that `journal` has by now.
    pub(crate) fn is_due(&self, moment: Moment, journal: &Journal) -> bool {
        let done = journal.reactions(self.step);
        let done = done.filter(|write| self.matches(&write.method, &write.target, &journal.home));
        journal.step == self.step
            && done.count() == self.earlier + usize::from(moment == Moment::After)
    }
}
