//! Why an operator ended without being asked to.

use hearken_engine::{AccessError, SetupError};
use hearken_supervisor::BoxError;

/// Why an operator could not start, or could not go on. Its text holds the whole cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The set-up has mistakes. No request was made.
    #[error(transparent)]
    Setup(#[from] SetupError),
    /// There are no credentials to start with.
    #[error(transparent)]
    Login(#[from] hearken_vault::Error),
    /// A port could not be taken.
    #[error("{error}")]
    #[non_exhaustive]
    Listen {
        /// Which one, and why.
        error: BoxError,
    },
    /// It would run beside other replicas: it is standalone while one leads, or it is to take over
    /// and cannot tell where their Leases are.
    #[error("{error}")]
    #[non_exhaustive]
    Replicas {
        /// Which ones, and what to do.
        error: BoxError,
    },
    /// A startup handler failed for good.
    #[error("startup handler {id:?} failed: {error}")]
    #[non_exhaustive]
    Startup {
        /// The handler's id.
        id: String,
        /// Its error.
        error: hearken_engine::Error,
    },
    /// The API server kept refusing the credentials, or a right that is required.
    #[error(transparent)]
    Access(AccessError),
    /// A task failed more often than its supervisor allows.
    #[error("task {path:?} failed: {error}")]
    #[non_exhaustive]
    Task {
        /// Its place in the tree of tasks.
        path: String,
        /// Its last error.
        error: hearken_engine::Error,
    },
}

impl From<hearken_supervisor::Error> for RunError {
    fn from(error: hearken_supervisor::Error) -> Self {
        error.downcast().or_else(|error| error.downcast().map(Self::Access)).unwrap_or_else(
            |error| Self::Task { path: error.path().to_owned(), error: error.into_cause().into() },
        )
    }
}
