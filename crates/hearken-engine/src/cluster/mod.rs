//! Talking to the API server.

mod api;
mod failure;
mod layers;
mod patch;
mod writer;

pub(crate) use api::{Api, Found, send};
pub(crate) use failure::Failure;
pub(crate) use layers::{counted, fenced};
pub(crate) use writer::{Attempt, Version, Writer};
