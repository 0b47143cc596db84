//! Replicas in one process, against a real API server.
#![allow(clippy::unwrap_used, reason = "a failed unwrap fails the test")]

mod format_1;
mod pause;
mod precedence;
mod replica;
mod rights;
mod seeded;
mod sharing;
mod takeover;
