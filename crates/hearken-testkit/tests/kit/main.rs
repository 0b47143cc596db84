//! The kit against real servers.
#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod access;
mod balancer;
mod deploy;
mod download;
mod install;
mod lifecycle;
mod mirror;
mod stand_in;
mod support;
mod tcp;
