//! What must hold for any input to the parsers that we wrote. Each function is one fuzz target,
//! and panics at a find.
//!
//! The workspace's `tests` package lists this file too, so that rustfmt and clippy see it.

#![cfg(fuzzing)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a find is a panic")]

mod kubeconfig;
mod partial;
mod paths;
mod plain;
mod state;
mod watch;

pub use kubeconfig::kubeconfig;
pub use partial::partial;
pub use paths::paths;
pub use state::state;
pub use watch::{compact, lines, pages};
