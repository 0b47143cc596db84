//! How children and trees fail.

use std::{error::Error as StdError, fmt};

use crate::Report;

/// Any error that a child can return.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// A failure that no restart cures: it ends the whole tree, and [`Error::downcast`] gives it back.
///
/// It must be the child's error itself, boxed or not. Wrapped in another error, it is an ordinary
/// failure.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Fatal(pub(crate) BoxError);

impl Fatal {
    /// Marks `error` as fatal.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into())
    }
}

/// A child was not added, because its supervisor has ended or was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot add a task: its supervisor has ended")]
#[non_exhaustive]
pub struct Closed;

/// The failure that ended a tree. Its source is the child's own error.
#[derive(Debug)]
pub struct Error(pub(crate) Box<Escalation>);

#[derive(Debug)]
pub(crate) struct Escalation {
    pub(crate) path: String,
    pub(crate) restarts: u64,
    pub(crate) cause: BoxError,
    pub(crate) report: Report,
}

impl Error {
    /// The path of the child that failed first, such as `app/workers/poller`.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// How the shutdown that followed went.
    pub fn report(&self) -> &Report {
        &self.0.report
    }

    /// The child's error, without any [`Fatal`] around it.
    pub fn into_cause(self) -> BoxError {
        self.0.cause
    }

    /// The child's error, if it is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.0.cause.downcast_ref()
    }

    /// Takes the child's error, if it is an `E`.
    pub fn downcast<E: StdError + 'static>(self) -> Result<E, Self> {
        let escalation = *self.0;
        match escalation.cause.downcast() {
            Ok(cause) => Ok(*cause),
            Err(cause) => Err(Self(Box::new(Escalation { cause, ..escalation }))),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {:?} failed", self.0.path)?;
        match self.0.restarts {
            0 => Ok(()),
            1 => f.write_str(" after 1 restart"),
            n => write!(f, " after {n} restarts"),
        }
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0.cause)
    }
}

/// An error and its sources as one text, leaving out those that a wrapper already quotes.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |&e| e.source()).take(16) {
        let source = source.to_string();
        if !text.ends_with(&source) {
            text = format!("{text}: {source}");
        }
    }
    text
}
