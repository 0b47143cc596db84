//! The handling cycle, on virtual time.
#![allow(clippy::unwrap_used, clippy::panic, reason = "tests fail by panicking")]

mod changes;
mod cleanups;
mod format_1;
mod in_status;
mod random;
mod recurring;
mod state;
mod versions;
mod world;
