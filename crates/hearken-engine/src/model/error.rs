//! How a handler says that it did not finish.

use std::{any::Any, error::Error as StdError, fmt, time::Duration};

use hearken_registry::Outcome;

use super::{Failure, Unavailable};

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

/// What handlers return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a handler did not finish. `?` makes one of any error or string, and that means "retry".
///
/// Since it takes any error, it cannot be one itself. `?` turns it into a `Box<dyn Error>`. For
/// other types, use `.map_err(Error::into_source)`.
pub struct Error {
    source: BoxError,
    then: Then,
}

#[derive(Clone, Copy)]
enum Then {
    BackOff,
    RetryAfter(Duration),
    /// The operator lacks a right. It keeps the delay that was asked for.
    Denied(Option<Duration>),
    Wait(Duration),
    GiveUp,
}

impl Error {
    /// An error that retrying cannot cure. The handler runs again once the object is edited.
    pub fn permanent(error: impl Into<Self>) -> Self {
        Self { then: Then::GiveUp, ..error.into() }
    }

    /// An error to retry after `delay`, in place of the handler's backoff.
    pub fn retry_after(delay: Duration, error: impl Into<Self>) -> Self {
        Self { then: Then::RetryAfter(delay), ..error.into() }
    }

    /// Not a failure: the handler waits for something, and looks again after `delay`. This uses
    /// up no attempt and raises no warning.
    pub fn waiting(delay: Duration, reason: impl Into<String>) -> Self {
        Self { source: reason.into().into(), then: Then::Wait(delay) }
    }

    /// Whether the handler gives up.
    pub fn is_permanent(&self) -> bool {
        matches!(self.then, Then::GiveUp)
    }

    /// Whether the handler merely waits.
    pub fn is_waiting(&self) -> bool {
        matches!(self.then, Then::Wait(_))
    }

    /// The delay that was asked for, if any.
    pub fn delay(&self) -> Option<Duration> {
        match self.then {
            Then::RetryAfter(delay) | Then::Wait(delay) => Some(delay),
            Then::Denied(delay) => delay,
            Then::BackOff | Then::GiveUp => None,
        }
    }

    /// The HTTP status, if a request to the API server failed: one for a child or a read, or one
    /// through kube's client.
    pub fn status_code(&self) -> Option<u16> {
        causes(&*self.source).find_map(|cause| match cause.downcast_ref() {
            Some(kube_client::Error::Api(status)) => Some(status.code),
            _ => cause.downcast_ref::<Failure>()?.code,
        })
    }

    /// The underlying error.
    pub fn into_source(self) -> BoxError {
        self.source
    }

    /// What a caught panic said.
    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        format!("panicked: {}", text.unwrap_or("no message")).into()
    }

    /// Puts a failure that would be retried down to a right that the operator lacks.
    pub(crate) fn denied(self) -> Self {
        match self.then {
            Then::Wait(_) | Then::GiveUp => self,
            _ => Self { then: Then::Denied(self.delay()), ..self },
        }
    }

    /// The cluster that is among its causes, if one is.
    pub(crate) fn unavailable(&self) -> Option<&Unavailable> {
        causes(&*self.source).find_map(|cause| cause.downcast_ref())
    }

    /// Makes it a wait if a cluster is the cause, unless the handler has said what is to follow.
    pub(crate) fn wait_if_unavailable(self, delay: Duration) -> Self {
        match self.then {
            Then::BackOff if self.unavailable().is_some() => {
                Self { then: Then::Wait(delay), ..self }
            }
            _ => self,
        }
    }

    /// The same outcome, in other words.
    pub(crate) fn saying(self, message: &str) -> Self {
        Self { source: message.into(), ..self }
    }

    /// `message` is this error's text, made safe to show.
    pub(crate) fn outcome(&self, message: String) -> Outcome {
        // A delay of zero would spin.
        let floor = |delay: Duration| delay.max(Duration::from_millis(10));
        match self.then {
            Then::Wait(delay) => Outcome::Waiting { message, delay: floor(delay) },
            Then::GiveUp => Outcome::Permanent { message },
            Then::Denied(delay) => Outcome::Denied { message, delay: delay.map(floor) },
            _ => Outcome::Failed { message, delay: self.delay().map(floor) },
        }
    }
}

impl<E: Into<BoxError>> From<E> for Error {
    fn from(error: E) -> Self {
        Self { source: error.into(), then: Then::BackOff }
    }
}

/// For `?` in a test or in `main`. Elsewhere, use [`Error::into_source`].
impl From<Error> for Box<dyn StdError> {
    fn from(error: Error) -> Self {
        error.source
    }
}

/// The error and its causes, on one line.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_causes(&*self.source))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source()).take(16)
}

/// Many errors already quote their cause, so only news is added.
pub(crate) fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let mut text = String::new();
    for cause in causes(error) {
        let said = match cause.downcast_ref() {
            // Its own text dumps the whole status after the message.
            Some(kube_client::Error::Api(status)) => status.to_string(),
            _ => cause.to_string(),
        };
        if !text.contains(&said) {
            text.extend([if text.is_empty() { "" } else { ": " }, &said]);
        }
    }
    text
}

mod sealed {
    pub trait Sealed {}
    impl<T, E> Sealed for Result<T, E> {}
}

/// Says how the error in any `Result` should be retried.
pub trait ResultExt<T>: sealed::Sealed {
    /// See [`Error::permanent`].
    fn permanent(self) -> Result<T>;

    /// See [`Error::retry_after`].
    fn retry_after(self, delay: Duration) -> Result<T>;
}

impl<T, E: Into<Error>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> Result<T> {
        self.map_err(Error::permanent)
    }

    fn retry_after(self, delay: Duration) -> Result<T> {
        self.map_err(|error| Error::retry_after(delay, error))
    }
}

/// Runs the user's synchronous code, and turns a panic into an error.
pub(crate) fn guard<T>(work: impl FnOnce() -> T) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .map_err(|payload| Error::from_panic(&*payload))
}
