//! The real API server calls these webhooks over TLS on loopback.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod certificates;
mod configurations;
mod handlers;
mod limits;
mod neighbours;
mod odd_json;
mod scope;
mod setup;
mod support;
