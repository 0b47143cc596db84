//! End-to-end tests. Each module is a suite: `cargo xtask test <module>`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "these are tests")]

mod drills;
mod observability;
mod soak;
mod startup;
mod swaps;
mod writes;
