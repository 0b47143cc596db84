//! The vault against a real API server.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod connections;
mod kubeconfigs;
mod kubectl;
mod logins;
mod mocks;
mod oidc;
mod renewal;
mod routes;
mod support;
mod terminal;
mod untrusted;
