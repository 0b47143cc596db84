use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::shape::Form;
use crate::{Error, ErrorKind, error::chain, limits::GRACE, transport::Lease};

type Step = Option<Result<Frame<Bytes>, Error>>;

/// The body of a response from the [`Vault`](crate::Vault).
///
/// A watch's body ends early, without an error, when its credentials or its connection are
/// retired. Any other body fails when it has been silent for too long.
pub struct ResponseBody(Option<Open>);

struct Open {
    inner: Incoming,
    lease: Lease,
    form: Form,
    patience: Duration,
    /// `None` once the connection has been retired.
    retirement: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    /// Runs only while the reader waits, so a slow reader is not taken for a silent server.
    silence: Option<Pin<Box<Sleep>>>,
    mid_line: bool,
}

impl ResponseBody {
    pub(super) fn new(inner: Incoming, lease: Lease, form: Form, patience: Duration) -> Self {
        let signal = if form == Form::Watch { lease.moved() } else { lease.condemned() };
        let retirement = Some(Box::pin(signal.clone().cancelled_owned()));
        Self(Some(Open {
            inner,
            lease,
            form,
            patience,
            retirement,
            silence: None,
            mid_line: false,
        }))
    }
}

impl Open {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        if self.retirement.as_mut().is_some_and(|signal| signal.as_mut().poll(cx).is_ready()) {
            (self.retirement, self.silence) = (None, None);
        }
        let retired = self.retirement.is_none();
        // A watch that is leaving first finishes the event that it has begun, if it can.
        let leaving = retired && self.form == Form::Watch;
        if leaving && !self.mid_line {
            return Poll::Ready(None);
        }
        if let Poll::Ready(step) = Pin::new(&mut self.inner).poll_frame(cx) {
            self.silence = None;
            return Poll::Ready(match step {
                Some(Ok(frame)) => Some(Ok(frame.map_data(|data| self.pass(data, leaving)))),
                Some(Err(error)) if !leaving => {
                    let message = format!("the response broke off: {}", chain(&error));
                    Some(Err(Error::new(ErrorKind::Interrupted, message)))
                }
                _ => None,
            });
        }
        let limit = match self.form {
            _ if leaving && self.lease.condemned().is_cancelled() => return Poll::Ready(None),
            _ if retired => GRACE,
            Form::Single | Form::Collection => self.patience,
            Form::Watch | Form::Stream | Form::Upgrade => return Poll::Pending,
        };
        ready!(self.silence.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(cx));
        self.lease.abandon();
        let error = if retired {
            Error::new(ErrorKind::Interrupted, "the response broke off: the connection was retired")
        } else {
            Error::new(ErrorKind::Timeout, format!("the response's body timed out after {limit:?}"))
        };
        Poll::Ready((!leaving).then_some(Err(error)))
    }

    fn pass(&mut self, mut data: Bytes, leaving: bool) -> Bytes {
        if leaving && let Some(end) = data.iter().position(|&byte| byte == b'\n') {
            data.truncate(end + 1);
        }
        if let Some(&last) = data.last() {
            self.mid_line = last != b'\n';
        }
        data
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Step> {
        let Some(open) = &mut self.0 else { return Poll::Ready(None) };
        let step = ready!(open.poll(cx));
        if !matches!(step, Some(Ok(_))) {
            // Frees the stream now, however long the caller keeps the body.
            self.0 = None;
        }
        Poll::Ready(step)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|open| open.inner.is_end_stream())
    }
}

impl fmt::Debug for ResponseBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
