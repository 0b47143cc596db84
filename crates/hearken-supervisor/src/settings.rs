//! How a supervisor treats its children.

use std::time::Duration;

use crate::{Backoff, Budget};

/// Which children restart when one of them does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Only that one.
    #[default]
    OneForOne,
    /// The others are stopped as in a shutdown, and all start again in their first order. Children
    /// that have finished, or that may not restart, are left as they are.
    OneForAll,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) strategy: Strategy,
    pub(crate) backoff: Backoff,
    pub(crate) budget: Budget,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) concurrent: bool,
}
