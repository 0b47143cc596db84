use std::{io, net::SocketAddr};

/// Why the server cannot start, or its configurations cannot be removed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The set-up is wrong.
    #[error("the webhooks are set up wrongly:\n  {}", .mistakes.join("\n  "))]
    #[non_exhaustive]
    Setup {
        /// All of its [mistakes](crate::Webhooks::mistakes).
        mistakes: Vec<String>,
    },
    /// The port could not be taken.
    #[error("cannot serve webhooks on {address}")]
    #[non_exhaustive]
    Bind {
        /// The address that was asked for.
        address: SocketAddr,
        /// The system's reason.
        source: io::Error,
    },
    /// A conversion webhook cannot be removed yet.
    #[error("{crd} may have objects stored in an old version, which only its webhook can convert")]
    #[non_exhaustive]
    Unmigrated {
        /// The CRD's name.
        crd: String,
    },
    /// A request to the API server failed.
    #[error("{message}")]
    #[non_exhaustive]
    Api {
        /// What failed, and why.
        message: String,
    },
}

/// An error with its causes, on one line.
pub(crate) fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        // Many errors already quote their source.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
