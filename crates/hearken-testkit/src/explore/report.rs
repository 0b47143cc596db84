//! What an exploration tells: in summary, and of each failure.

use std::{fmt, time::Duration};

use super::{
    model::{
        fields::ALWAYS_MASKED,
        journal::{Author, Effect, Journal, Write},
        plan::Plan,
    },
    settings::PLAN_VARIABLE,
};

/// How many writes a failure shows before the disturbance, and how many lines in all.
const WRITES_BEFORE: usize = 6;
const MOST_LINES: usize = 30;

/// What an [`Exploration`](crate::Exploration) that found nothing has tried. Print it.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) planned: usize,
    pub(super) passed: Vec<Plan>,
    pub(super) not_carried_out: Vec<Plan>,
    pub(super) masked: Vec<String>,
    pub(super) elapsed: Duration,
    pub(super) one_at_a_time: bool,
}

impl Report {
    /// The ids of the plans that were carried out, and passed.
    pub fn passed(&self) -> Vec<&str> {
        self.passed.iter().map(|plan| plan.id.as_str()).collect()
    }

    /// The ids of the plans that could not be carried out: the write that they aim at did not come
    /// in that run, or the workload waited for an operator that was away.
    pub fn not_carried_out(&self) -> Vec<&str> {
        self.not_carried_out.iter().map(|plan| plan.id.as_str()).collect()
    }

    /// How long it all took, with the reference runs.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { planned, passed, not_carried_out, masked, elapsed, one_at_a_time } = self;
        let how = if *one_at_a_time { ", one at a time" } else { "" };
        writeln!(f, "{} of {planned} plans passed in {elapsed:.1?}{how}.", passed.len())?;
        for Plan { id, sentence, .. } in not_carried_out {
            writeln!(f, "Could not be carried out, {id}: {sentence}")?;
        }
        write!(f, "Masked: {ALWAYS_MASKED}")?;
        masked.iter().try_for_each(|field| write!(f, "\n  {field}"))
    }
}

/// A run that went wrong, with a plan or without one.
pub(super) struct Failure {
    pub(super) plan: Option<Plan>,
    pub(super) journal: Journal,
    pub(super) differences: Vec<String>,
}

impl Failure {
    pub(super) fn text(&self, test: Option<&str>) -> String {
        let undisturbed = "A run with no disturbance at all went wrong.";
        let sentence = self.plan.as_ref().map_or(undisturbed, |plan| &plan.sentence);
        let (writes, differences) = (list(timeline(&self.journal)), list(self.differences.clone()));
        let step = self.journal.step;
        let mut text = format!("{sentence}\n\n{writes}\nAfter step {step}:\n{differences}");
        if let Some(Plan { id, .. }) = &self.plan {
            let test = test.map(|test| format!(" {test}")).unwrap_or_default();
            text += &format!("\nReplay it with: {PLAN_VARIABLE}={id} cargo test{test}\n");
        }
        text
    }
}

/// Indented lines, of which a long list loses the middle.
pub(super) fn list(mut lines: Vec<String>) -> String {
    if lines.len() > MOST_LINES {
        let middle = MOST_LINES * 2 / 3..lines.len() - MOST_LINES / 3;
        let gap = format!("... and {} more", middle.len());
        lines.splice(middle, [gap]);
    }
    lines.iter().flat_map(|line| line.lines()).map(|line| format!("    {line}\n")).collect()
}

/// The writes from just before the disturbance on or, without one, those of the last step.
fn timeline(journal: &Journal) -> Vec<String> {
    let last_step = journal.writes.partition_point(|write| write.step < journal.step);
    let first = journal.notes.first().map_or(last_step, |(at, _)| at.saturating_sub(WRITES_BEFORE));
    let mut lines = Vec::new();
    for index in first..=journal.writes.len() {
        let notes = journal.notes.iter().filter(|(at, _)| *at == index);
        lines.extend(notes.map(|(_, note)| format!(">>> {note}")));
        lines.extend(journal.writes.get(index).map(|write| line(write, &journal.home)));
    }
    lines
}

fn line(write: &Write, home: &str) -> String {
    let author = match write.author {
        Author::Workload => format!("step {}", write.step),
        Author::Operator => "  operator".to_owned(),
        Author::Cluster => "  cluster".to_owned(),
    };
    let result = match write.effect() {
        None if write.status >= 300 => format!(" (refused, {})", write.status),
        None => " (no change)".to_owned(),
        Some(Effect::Deleted) if write.verb() != "delete" => " (it is gone)".to_owned(),
        Some(Effect::Changed) if write.verb() == "delete" => " (it is terminating)".to_owned(),
        Some(_) => String::new(),
    };
    format!("{author:<11} {} {}{result}", write.verb(), write.key().portable(home))
}
