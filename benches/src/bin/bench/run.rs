//! One invocation's bookkeeping: its progress, its samples and its failures.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context as _, Result};

use crate::{
    figure::{Case, Workload},
    results::{Results, Samples},
};

pub(crate) struct Run {
    pub(crate) results: Results,
    pub(crate) failures: usize,
    file: PathBuf,
    /// Whether earlier runs' samples stay beside the new ones.
    add: bool,
    begun: Vec<(Case, &'static str, Workload)>,
    began: Instant,
}

impl Run {
    pub(crate) fn load(file: &Path, add: bool) -> Result<Self> {
        let (results, file) = (Results::load(file)?, file.into());
        Ok(Self { results, failures: 0, file, add, begun: Vec::new(), began: Instant::now() })
    }

    /// Saves what `work` measures, or that it failed.
    pub(crate) async fn sample(
        &mut self,
        case: Case,
        who: &'static str,
        workload: Workload,
        work: impl Future<Output = Result<Samples>>,
    ) -> Result<()> {
        let name = format!("{}: {who}", workload.title(case));
        self.announce(&name);
        let outcome = work.await;
        if !self.add && !self.begun.contains(&(case, who, workload)) {
            self.begun.push((case, who, workload));
            self.results.forget(case, who, workload);
        }
        let series = self.results.entry(case, who, workload);
        series.failures += u32::from(outcome.is_err());
        let outcome = outcome.map(|samples| series.record(samples));
        self.save()?;
        outcome.context(name)
    }

    /// A run is long, so it goes on after a part that fails.
    pub(crate) fn carry_on(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            eprintln!("error: {error:#}");
            self.failures += 1;
        }
    }

    pub(crate) fn save(&self) -> Result<()> {
        self.results.save(&self.file)
    }

    pub(crate) fn announce(&self, what: &str) {
        eprintln!("[{:>4} s] {what}", self.began.elapsed().as_secs());
    }
}
