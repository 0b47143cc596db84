//! Children, tracked reads, stages and the owner's conditions.

mod cleanups;
mod conditions;
mod costs;
mod drift;
mod elsewhere;
mod fields;
mod garbage;
mod generated;
mod jobs;
mod objects;
mod owner;
mod ownership;
mod pruning;
mod read_sources;
mod reads;
mod refusals;
mod replacing;
mod rolling;
mod skipping;
mod stages;
mod upgrades;

use self::{objects::*, owner::*};
