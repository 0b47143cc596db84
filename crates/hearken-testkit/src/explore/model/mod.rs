//! What runs record, and what follows from the records. Nothing here waits or sends a request.

pub(super) mod collector;
pub(super) mod fields;
pub(super) mod journal;
pub(super) mod key;
pub(super) mod object;
pub(super) mod plan;
pub(super) mod planner;
pub(super) mod reference;
pub(super) mod state;
#[cfg(test)]
mod tests;
