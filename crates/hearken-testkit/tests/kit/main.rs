//! The kit against real servers.
#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod access;
mod balancer;
mod install;
mod lifecycle;
mod support;
mod tcp;
