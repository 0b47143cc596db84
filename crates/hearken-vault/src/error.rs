use std::fmt::{Display, Write};

/// Any error, as a login function returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failed login or request. The message holds the whole cause, and never a credential.
///
/// Under a `kube::Client` it arrives inside `kube::Error::Service`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The phase that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A kubeconfig, or a file or value that it names, is missing or malformed.
    Config,
    /// A plugin, an OIDC issuer or a login function gave no credential.
    Login,
    /// The request was not sent, for want of a connection.
    Connect,
    /// A deadline passed. A write may have been applied.
    Timeout,
    /// The connection broke or was retired under the request. A write may have been applied.
    Interrupted,
}

impl Error {
    /// The phase that failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn login(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Login, message)
    }

    /// Says where the error arose.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message))
    }
}

/// An error and its causes on one line. hyper's outer errors say little by themselves.
pub(crate) fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}
