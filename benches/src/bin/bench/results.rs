//! Every sample that has been taken, as it is saved between runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    path::Path,
};

use anyhow::{Context as _, Result};
use hearken_testkit::replace_file;
use serde::{Deserialize, Serialize};

use crate::figure::{Case, Figure, Workload};

/// What one run of a workload measured.
pub(crate) type Samples = Vec<(Figure, f64)>;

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

/// One operator in one workload.
#[derive(Deserialize, Serialize)]
pub(crate) struct Series {
    pub(crate) case: Case,
    pub(crate) who: String,
    pub(crate) workload: Workload,
    /// Runs that lost a call or broke down. They have no samples.
    pub(crate) failures: u32,
    pub(crate) samples: BTreeMap<Figure, Vec<f64>>,
}

impl Series {
    pub(crate) fn record(&mut self, samples: Samples) {
        for (figure, value) in samples {
            self.samples.entry(figure).or_default().push(value);
        }
    }

    fn is(&self, case: Case, who: &str, workload: Workload) -> bool {
        self.case == case && self.who == who && self.workload == workload
    }
}

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Results {
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) series: Vec<Series>,
    pub(crate) faults: BTreeMap<Scenario, BTreeMap<String, Outcome>>,
}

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

    pub(crate) fn entry(&mut self, case: Case, who: &str, workload: Workload) -> &mut Series {
        let known = self.series.iter().position(|series| series.is(case, who, workload));
        let index = known.unwrap_or_else(|| {
            let (who, samples) = (who.into(), BTreeMap::new());
            self.series.push(Series { case, who, workload, failures: 0, samples });
            self.series.len() - 1
        });
        &mut self.series[index]
    }

    pub(crate) fn forget(&mut self, case: Case, who: &str, workload: Workload) {
        self.series.retain(|series| !series.is(case, who, workload));
    }

    /// By kind, and then from the smallest to the largest.
    pub(crate) fn cases(&self) -> BTreeSet<Case> {
        self.series.iter().map(|series| series.case).collect()
    }

    pub(crate) fn samples(&self, case: Case, who: &str, figure: Figure) -> &[f64] {
        let series = self.series.iter().find(|series| series.is(case, who, figure.workload()));
        series.and_then(|series| series.samples.get(&figure)).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn median(&self, case: Case, who: &str, figure: Figure) -> Option<f64> {
        quantile(self.samples(case, who, figure), 0.5)
    }

    /// For what must never happen, since a median would hide a rare case.
    pub(crate) fn total(&self, case: Case, who: &str, figure: Figure) -> Option<f64> {
        self.samples(case, who, figure).iter().copied().reduce(|sum, value| sum + value)
    }

    pub(crate) fn ratio(&self, case: Case, [ours, peer]: [&str; 2], figure: Figure) -> Option<f64> {
        let peer = self.median(case, peer, figure).filter(|value| *value > 0.0)?;
        Some(self.median(case, ours, figure)? / peer)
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
