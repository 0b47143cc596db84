//! Work that an operator owes is done, or the operator says why not.

mod backlog;
mod cleanups;
mod dependencies;
mod events;
mod giving_up;
mod keys;
mod kinds;
mod loops;
mod namespaces;
mod refusals;
mod releases;
mod restores;
mod secrets;
mod states;
mod statuses;
mod updates;
mod upgrades;
mod wake_ups;
