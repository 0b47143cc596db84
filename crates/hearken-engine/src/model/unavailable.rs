//! Why another cluster is of no use for now.

/// What keeps calls from a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// The Secret is missing, or what it holds is refused.
    Invalid,
    Unreachable,
    Unauthorized,
    /// It has its whole share of the calls.
    Busy,
}

/// A call that ends with this among its error's causes has waited, and has not failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Unavailable {
    pub(crate) obstacle: Obstacle,
    pub(crate) message: String,
}
