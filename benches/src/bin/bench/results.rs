//! Every sample that has been taken, as it is saved between runs.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use hearken_testkit::replace_file;
use serde::{Deserialize, Serialize};

/// The readers of the replayed stream.
pub(crate) const READERS: [&str; 3] = ["hearken", "hearken-decoding", "kube-rs"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    Backlog,
    Edits,
    Idle,
    Restart,
    Relists,
    Replay,
    Faults,
}

impl Workload {
    /// Those that need a cluster full of objects.
    pub(crate) const ON_OBJECTS: [Self; 5] =
        [Self::Backlog, Self::Edits, Self::Idle, Self::Restart, Self::Relists];
}

macro_rules! figures {
    ($($figure:ident, $workload:ident, $title:literal, $unit:literal;)*) => {
        #[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum Figure { $($figure),* }

        impl Figure {
            pub(crate) const ALL: &[Self] = &[$(Self::$figure),*];

            pub(crate) fn workload(self) -> Workload {
                [$(Workload::$workload),*][self as usize]
            }

            pub(crate) fn title(self) -> &'static str {
                [$($title),*][self as usize]
            }

            pub(crate) fn unit(self) -> &'static str {
                [$($unit),*][self as usize]
            }
        }
    };
}

figures! {
    BacklogCpu, Backlog, "Backlog: CPU per object", "ms";
    BacklogRss, Backlog, "Backlog: peak RSS", "MiB";
    Writes, Backlog, "Backlog: writes per object", "";
    Drain, Backlog, "Backlog: time to drain", "s";
    BacklogRepeats, Backlog, "Backlog: repeated calls", "";
    Restart, Restart, "Restart: time to the new object", "s";
    RestartCpu, Restart, "Restart: CPU per object", "ms";
    RestartRss, Restart, "Restart: peak RSS", "MiB";
    RestartRepeats, Restart, "Restart: repeated calls", "";
    EditP50, Edits, "Edit to handler: p50", "ms";
    EditP99, Edits, "Edit to handler: p99", "ms";
    EditRepeats, Edits, "Edits: repeated calls", "";
    RelistCpu, Relists, "Relist: CPU per object", "ms";
    RelistRss, Relists, "Five relists: peak RSS", "MiB";
    RelistRepeats, Relists, "Five relists: repeated calls", "";
    IdleCpu, Idle, "Idle: share of a core", "%";
    ReplayCpu, Replay, "Replay: CPU per object", "µs";
    ReplayRss, Replay, "Replay: peak RSS", "MiB";
}

impl Figure {
    pub(crate) const REPEATS: [Self; 4] =
        [Self::BacklogRepeats, Self::RestartRepeats, Self::EditRepeats, Self::RelistRepeats];
}

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scenario {
    TokenFile,
    Kubeconfig,
    FrozenTcp,
    FrozenUpstream,
    Unauthorized,
    RightsRemoved,
}

impl Scenario {
    pub(crate) const ALL: [Self; 6] = [
        Self::TokenFile,
        Self::Kubeconfig,
        Self::FrozenTcp,
        Self::FrozenUpstream,
        Self::Unauthorized,
        Self::RightsRemoved,
    ];

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::TokenFile => "Token file replaced",
            Self::Kubeconfig => "Token in the kubeconfig replaced",
            Self::FrozenTcp => "TCP connections frozen",
            Self::FrozenUpstream => "Balancer's upstream frozen",
            Self::Unauthorized => "After 10 s of 401",
            Self::RightsRemoved => "RoleBinding removed for good",
        }
    }
}

/// What came first after a fault.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    Handled {
        seconds: f64,
    },
    Exited {
        seconds: f64,
        code: Option<i32>,
    },
    /// The wait reached its cap.
    Nothing {
        seconds: f64,
    },
}

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Results {
    pub(crate) environment: BTreeMap<String, String>,
    /// By number of objects, and then by operator.
    samples: BTreeMap<u32, BTreeMap<String, Samples>>,
    pub(crate) faults: BTreeMap<Scenario, BTreeMap<String, Outcome>>,
}

type Samples = BTreeMap<Figure, Vec<f64>>;

impl Results {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let loaded = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)),
        };
        loaded.with_context(|| format!("cannot read {}; delete it to start anew", path.display()))
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        Ok(replace_file(path, serde_json::to_string_pretty(self)?)?)
    }

    pub(crate) fn record(&mut self, size: u32, who: &str, figure: Figure, value: f64) {
        let samples = self.samples.entry(size).or_default().entry(who.into()).or_default();
        samples.entry(figure).or_default().push(value);
    }

    pub(crate) fn forget(&mut self, size: u32, who: &str, workloads: &[Workload]) {
        if let Some(samples) = self.samples.get_mut(&size).and_then(|all| all.get_mut(who)) {
            samples.retain(|figure, _| !workloads.contains(&figure.workload()));
        }
    }

    /// From the smallest to the largest.
    pub(crate) fn sizes(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.samples.keys().copied()
    }

    pub(crate) fn samples(&self, size: u32, who: &str, figure: Figure) -> &[f64] {
        let samples = self.samples.get(&size).and_then(|all| all.get(who)?.get(&figure));
        samples.map_or(&[], Vec::as_slice)
    }

    /// The median. For repeated calls it is the total, since a median would hide a rare one.
    pub(crate) fn value(&self, size: u32, who: &str, figure: Figure) -> Option<f64> {
        let samples = self.samples(size, who, figure);
        if Figure::REPEATS.contains(&figure) {
            return samples.iter().copied().reduce(|sum, count| sum + count);
        }
        quantile(samples, 0.5)
    }

    pub(crate) fn ratio(&self, size: u32, [ours, peer]: [&str; 2], figure: Figure) -> Option<f64> {
        let peer = self.value(size, peer, figure).filter(|value| *value > 0.0)?;
        Some(self.value(size, ours, figure)? / peer)
    }
}

/// Interpolates between the two nearest samples.
pub(crate) fn quantile(samples: &[f64], share: f64) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}
