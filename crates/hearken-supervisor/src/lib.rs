//! A tree of named tokio tasks with restart policies, health and bounded shutdown.
