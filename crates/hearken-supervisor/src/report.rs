//! How a child, or a whole tree, came to a stop.

use std::fmt;

/// How a child that was asked to stop ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ended {
    /// It returned `Ok` in time.
    Stopped,
    /// It returned this error, or panicked, in time.
    Failed(String),
    /// It did not finish in time, and its future was dropped.
    Aborted,
    /// It did not yield even to be aborted, and may still be blocking a thread.
    Abandoned,
    /// It had ended already, had not started, or was waiting to restart.
    NotRunning,
}

/// The children that did not stop cleanly in a shutdown, by path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Those that ignored the stop, and were dropped at an await point.
    pub aborted: Vec<String>,
    /// Those that could not even be aborted, and may still be blocking a thread.
    pub abandoned: Vec<String>,
    /// Those that failed while the tree was stopping.
    pub failed: Vec<FailedChild>,
}

/// A child that returned an error, or panicked, while the tree was stopping.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedChild {
    /// Its path, such as `app/workers/poller`.
    pub path: String,
    /// Its error, with the causes.
    pub error: String,
}

impl Report {
    /// Whether every child returned `Ok` in time.
    pub fn is_clean(&self) -> bool {
        self.aborted.is_empty() && self.abandoned.is_empty() && self.failed.is_empty()
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.aborted.extend(other.aborted);
        self.abandoned.extend(other.abandoned);
        self.failed.extend(other.failed);
    }
}

/// One line, with at most 20 names of each kind.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        if self.is_clean() {
            return f.write_str("every task stopped cleanly");
        }
        let quoted = |paths: &[String]| paths.iter().map(|path| format!("{path:?}")).collect();
        let failed =
            self.failed.iter().map(|child| format!("{:?} ({:?})", child.path, child.error));
        let kinds: [(_, Vec<_>); 3] = [
            ("abandoned", quoted(&self.abandoned)),
            ("aborted", quoted(&self.aborted)),
            ("failed", failed.collect()),
        ];
        let mut separator = "";
        for (kind, names) in kinds.iter().filter(|(_, names)| !names.is_empty()) {
            write!(f, "{separator}{kind} {}", names[..names.len().min(SHOWN)].join(", "))?;
            if names.len() > SHOWN {
                write!(f, " and {} more", names.len() - SHOWN)?;
            }
            separator = "; ";
        }
        Ok(())
    }
}
