//! End-to-end tests. Each module is a suite: `cargo xtask test <module>`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "these are tests")]

mod beside_replicas;
mod between_leaders;
mod chart;
mod children;
mod clusters;
mod commands;
mod deploying;
mod discovery;
mod drills;
mod examples;
mod explore;
mod field_selectors;
mod finalizers;
mod interface;
mod isolation;
mod load;
mod lost_work;
mod manifests;
mod metrics;
mod model;
mod observability;
mod obstacles;
mod odd_json;
mod odd_objects;
mod owed;
mod pausing;
mod rig;
mod shared_watches;
mod soak;
mod startup;
mod state_in_status;
mod status;
mod stored_state;
mod support;
mod swaps;
mod takeover;
mod test_context;
mod traces;
mod versions;
mod without_facade;
mod write_failures;
mod writes;
