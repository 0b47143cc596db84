//! The programming model as a user meets it, with operators that run inside the test.

mod caches;
mod changes;
mod children;
mod daemons;
mod edits;
mod errors;
mod lifecycle;
mod observers;
mod reconcilers;
mod scope;
mod steps;
mod timers;
