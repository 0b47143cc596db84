//! Where a drill writes down what it does and how long things take.

use std::{
    fmt::{self, Display},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

/// A figure that a drill measured, and the most that it should be.
#[derive(Clone, Debug)]
pub struct Figure {
    /// What was measured.
    pub what: String,
    /// The measured value.
    pub measured: f64,
    /// The goal, if there is one.
    pub goal: Option<f64>,
    /// The unit of both.
    pub unit: &'static str,
}

impl Figure {
    /// Whether the goal is missed.
    pub fn is_miss(&self) -> bool {
        self.goal.is_some_and(|goal| self.measured > goal)
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, measured, goal, unit } = self;
        write!(f, "{what}: {measured:.2} {unit}")?;
        goal.map_or(Ok(()), |goal| write!(f, " (goal: {goal} {unit})"))
    }
}

/// A line of a drill's story.
#[derive(Clone, Debug)]
pub enum Entry {
    /// Something that the drill did or saw.
    Step(String),
    /// Something that it measured.
    Figure(Figure),
}

/// A drill's record. Clones share it, so it can be read while the drill runs.
#[derive(Clone, Debug, Default)]
pub struct Sheet {
    entries: Arc<Mutex<Vec<Entry>>>,
}

impl Sheet {
    /// Tells what happens now, for the demo.
    pub fn step(&self, text: impl Into<String>) {
        self.entries.lock().push(Entry::Step(text.into()));
    }

    /// Records the time between two instants, with its goal in seconds.
    pub fn time(&self, what: &str, from: Instant, to: Instant, goal: impl Into<Option<f64>>) {
        self.figure(what, to.saturating_duration_since(from).as_secs_f64(), goal, "s");
    }

    /// Records a figure in any unit.
    pub fn figure(
        &self,
        what: &str,
        measured: f64,
        goal: impl Into<Option<f64>>,
        unit: &'static str,
    ) {
        let figure = Figure { what: what.into(), measured, goal: goal.into(), unit };
        self.entries.lock().push(Entry::Figure(figure));
    }

    /// The story so far.
    pub fn entries(&self) -> Vec<Entry> {
        self.entries.lock().clone()
    }

    /// The figures so far.
    pub fn figures(&self) -> Vec<Figure> {
        let figure = |entry| match entry {
            Entry::Figure(figure) => Some(figure),
            Entry::Step(_) => None,
        };
        self.entries().into_iter().filter_map(figure).collect()
    }
}
