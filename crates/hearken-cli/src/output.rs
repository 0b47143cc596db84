//! What the commands print.

use std::{fmt::Display, io::Write as _};

use hearken_supervisor::BoxError;
use serde::Serialize;

pub(crate) type Result<T = ()> = std::result::Result<T, BoxError>;

pub(crate) fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// `print!` would panic on a closed pipe.
pub(crate) fn print(text: impl Display) -> Result {
    write!(std::io::stdout(), "{text}").map_err(|error| format!("cannot print: {error}").into())
}
