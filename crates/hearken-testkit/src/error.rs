use std::fmt::{self, Write as _};

/// The result of an operation of the kit.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the kit failed to do, and why.
///
/// `Debug` prints the plain message, so that a server's log is readable after an `unwrap`.
#[derive(Clone)]
pub struct Error {
    message: String,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T> {
    /// Turns a failure into "cannot `action`: cause: its cause".
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let mut message = format!("cannot {action}: {error}");
            for cause in std::iter::successors(error.source(), |cause| cause.source()) {
                // Many errors already print their source.
                if !message.contains(&cause.to_string()) {
                    let _ = write!(message, ": {cause}");
                }
            }
            Error::new(message)
        })
    }
}
