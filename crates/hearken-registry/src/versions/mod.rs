//! The versions of one custom kind, and the conversions between them.

mod builder;
mod conversions;
mod convert;
mod round_trip;
mod sample;
mod schema;
mod version;

pub use builder::Versions;
pub use conversions::{ConversionError, Conversions};
pub use round_trip::RoundTripError;
