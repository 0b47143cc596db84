use std::{error::Error, fmt};

use crate::error::chain;

/// A refusal, whose message the author of the request sees.
///
/// `?` turns any error into one, with its causes and the code 500.
///
/// A panic or a timeout also gives 500, and an object that does not fit the handler's type gives
/// 400. All of these deny the request, even under `FailurePolicy::Ignore`. The message is not
/// logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    message: String,
    code: u16,
}

impl Denial {
    /// A refusal with the code 400.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), code: 400 }
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(message).with_code(500)
    }

    /// Sets the HTTP status that the API server answers with. Outside 400 to 599 it becomes 400.
    #[must_use]
    pub fn with_code(mut self, code: u16) -> Self {
        self.code = if (400..600).contains(&code) { code } else { 400 };
        self
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The HTTP status.
    pub fn code(&self) -> u16 {
        self.code
    }
}

// This conversion is why `Denial` cannot implement `Error` itself.
impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Denial {
    fn from(error: E) -> Self {
        Self::internal(chain(&*error.into()))
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
