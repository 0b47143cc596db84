//! Talking to the API server.

mod api;
mod failure;
mod gate;
mod patch;
mod writer;

pub(crate) use api::{Api, Found, send};
pub(crate) use failure::Failure;
pub(crate) use gate::{Fence, Gate, Transport};
pub(crate) use writer::{Attempt, Version, Writer};
