//! What it takes for an operator to count as alarmed.

use std::{collections::HashMap, time::Instant};

use anyhow::{Result, ensure};

use crate::{Answer, Metrics, Process, eventually, process::contains_all};

/// An alarm: `/readyz` passes before the fault and after it, and in between it fails and names the
/// cause, as do a metric and one log line.
pub struct Alarm<'a> {
    operator: &'a Process,
    cause: &'a str,
    words: &'a [&'a str],
    metrics_before: Metrics,
    log_before: usize,
}

impl<'a> Alarm<'a> {
    /// Call this before the fault. `cause` is the metric's label value, and `words` are what the
    /// failed check and the log line must contain.
    pub async fn arm(operator: &'a Process, cause: &'a str, words: &'a [&'a str]) -> Result<Self> {
        operator.ready().await?;
        let metrics_before = operator.probes().metrics().await?;
        Ok(Self { operator, cause, words, metrics_before, log_before: operator.log().len() })
    }

    /// For a fault that is there from the start, so that nothing has passed before it.
    pub fn from_start(operator: &'a Process, cause: &'a str, words: &'a [&'a str]) -> Self {
        let metrics_before = Metrics { text: String::new() };
        Self { operator, cause, words, metrics_before, log_before: 0 }
    }

    /// Waits for all three signs, and returns the first answer of `/readyz` that named the cause.
    pub async fn raised(&self) -> Result<Answer> {
        let answer = self.operator.unready(self.words).await?;
        let label = format!("=\"{}\"", self.cause);
        let before: HashMap<_, _> = self.metrics_before.samples().collect();
        eventually(format!("a metric with a label{label} rises"), || async {
            let metrics = self.operator.probes().metrics().await?;
            let mut named = metrics.samples().filter(|(series, _)| series.contains(&label));
            let rose = named.any(|(series, value)| value > *before.get(series).unwrap_or(&0.0));
            Ok(rose.then_some(()))
        })
        .await?;
        let what = format!("the log warns of {:?}", self.words);
        crate::until(what, || !self.warnings().is_empty()).await?;
        Ok(answer)
    }

    /// Waits until `/readyz` passes again, and checks that the log told of the fault only once.
    pub async fn cleared(self) -> Result<Instant> {
        let answer = self.operator.ready().await?;
        let warnings = self.warnings();
        ensure!(
            warnings.len() == 1,
            "one fault was logged {} times: {warnings:#?}",
            warnings.len()
        );
        Ok(answer.at)
    }

    fn warnings(&self) -> Vec<String> {
        let mut lines = self.operator.warnings_since(self.log_before);
        lines.retain(|line| contains_all(line, self.words));
        lines
    }
}
