//! The conversion webhook: what it answers, and its entry in a CRD.

pub(crate) mod definition;
mod registration;
mod removal;
mod review;

pub(crate) use registration::Registration;
pub(crate) use review::Converter;
