//! The watch against a real API server, through a stock `kube::Client`.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "tests fail by panicking"
)]

mod connection;
mod lists;
mod scene;
mod stock;
mod truth;
